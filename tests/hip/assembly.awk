# Checks the arithmetic in gfx90a assembly: probe.cu's, and that of all kernels.
function require(holds, problem) {
    if (!holds) {
        print "HIP assembly: " problem
        failed = 1
    }
}

function count(probe, pattern,    key, parts, sum) {
    for (key in seen) {
        split(key, parts, SUBSEP)
        if (parts[1] == "probe_" probe && parts[2] ~ pattern)
            sum += seen[key] * (parts[2] ~ /^v_pk_/ ? 2 : 1)
    }
    return sum + 0
}

function check_probes(type, lanes, root_fmas,    fma) {
    fma = "_fmac?_" type
    require(count("multiply_add_" type, "_mul_" type) == lanes &&
            count("multiply_add_" type, "_add_" type) == lanes, type ": a b + c is contracted")
    require(count("divide_" type, "div_fmas_" type) == lanes &&
            count("divide_" type, "div_fixup_" type) == lanes, type ": divide is approximate")
    require(count("sqrt_" type, fma) >= root_fmas * lanes, type ": square root is approximate")
}

/^[A-Za-z_][A-Za-z_0-9]*:/ { kernel = substr($1, 1, length($1) - 1) }
$1 ~ /^v_/ { seen[kernel, $1]++ }
$1 ~ /^v_(rsq|sqrt)_f64/ { unrounded_roots[kernel]++ }
/; rounded_sqrt$/ { unrounded_roots[kernel]-- }

$1 ~ /^\.amdhsa_float_denorm_mode/ { modes++; require($2 == 3, kernel " flushes subnormals") }
$1 ~ /^\.amdhsa_float_round_mode/ { require($2 == 0, kernel " does not round to nearest") }
$1 == ".amdhsa_kernarg_size" { sizes++; require($2 <= 4096, kernel " has over 4 KB of arguments") }
$1 ~ /^v_(fma|mad)_mix(lo|hi)|^v_cvt_pkrtz/ { require(0, kernel " rounds to f16 with " $1) }

END {
    require(sizes > 0 && modes == 2 * sizes, "not every kernel states its modes and arguments")
    # The instructions for a root are inexact. In f32 the residuals of the result's two neighbours
    # correct it; in f64 seven fmas bring it within a step, and rounded_sqrt.h's two do the same.
    check_probes("f32", 4, 2)
    check_probes("f64", 1, 9)
    for (kernel in unrounded_roots)
        require(unrounded_roots[kernel] <= 0, kernel " has an f64 root without rounded_sqrt")
    if (!failed)
        print "HIP assembly: " sizes " kernels checked"
    exit failed
}
