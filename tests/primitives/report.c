#include "report.h"

#include <float.h>
#include <math.h>
#include <string.h>

_Static_assert(LDBL_MANT_DIG >= 64 && LDBL_MAX_EXP > 4 * DBL_MAX_EXP, "long double is too narrow");

typedef struct number {
    long double real, imag;
} number;

static number load(evs_dtype dtype, const void *packed, int64_t index) {
    if (is_complex(dtype))
        return (number){load_number(part_type(dtype), packed, 2 * index),
                        load_number(part_type(dtype), packed, 2 * index + 1)};
    if (dtype == EVS_I64)
        return (number){(long double)((const int64_t *)packed)[index], 0};
    if (dtype == EVS_U64)
        return (number){(long double)((const uint64_t *)packed)[index], 0};
    return (number){load_number(dtype, packed, index), 0};
}

static bool is_nan(number x) {
    return isnan(x.real) || isnan(x.imag);
}

static bool is_finite(number x) {
    return isfinite(x.real) && isfinite(x.imag);
}

static long double modulus(number x) {
    return x.imag == 0 ? fabsl(x.real) : sqrtl(x.real * x.real + x.imag * x.imag);
}

static long double distance(number a, number b) {
    return modulus((number){a.real - b.real, a.imag - b.imag});
}

static bool passes(number a, number b, const evs_compare_options *options) {
    if (is_nan(a) || is_nan(b))
        return options->equal_nan && is_nan(a) && is_nan(b);
    if (!is_finite(a) || !is_finite(b))
        return a.real == b.real && a.imag == b.imag;
    return distance(a, b) <= options->atol + options->rtol * modulus(b);
}

static evs_dtype with_fewer_digits(evs_dtype a, evs_dtype b) {
    return epsilon_of(part_type(a)) > epsilon_of(part_type(b)) ? part_type(a) : part_type(b);
}

static long double spacing(evs_dtype dtype, long double at) {
    if (is_integer(dtype))
        return 1;
    return ldexpl(epsilon_of(dtype), ilogbl(fmaxl(at, smallest_normal_of(dtype))));
}

static evs_element value_of(number x, evs_dtype dtype) {
    evs_element value = {(double)x.real, (double)x.imag, 0};
    if (is_integer(dtype))
        value.integer = x.real < 0 ? (int64_t)x.real : (int64_t)(uint64_t)x.real;
    return value;
}

static void keep_largest(evs_max_error *largest, long double error, int64_t index) {
    if ((double)error > largest->error)
        *largest = (evs_max_error){(double)error, index};
}

static evs_compare_report reference_report(evs_tensor actual, evs_tensor expected,
                                           const evs_compare_options *options, bool *mask) {
    const void *left = read_bytes(actual);
    const void *right = read_bytes(expected);
    const evs_dtype coarser = with_fewer_digits(actual.dtype, expected.dtype);
    evs_compare_report r = EVS_COMPARE_REPORT_INIT;
    r.count = count_elements(actual);
    long double sum_squares = 0;
    long double magnitude = 0;
    for (int64_t i = 0; i < r.count; i++) {
        number a = load(actual.dtype, left, i);
        number b = load(expected.dtype, right, i);
        mask[i] = passes(a, b, options);
        if (!mask[i] && r.mismatches++ == 0) {
            r.first_index = i;
            r.first_actual = value_of(a, actual.dtype);
            r.first_expected = value_of(b, expected.dtype);
        }
        r.actual_nans += is_nan(a);
        r.expected_nans += is_nan(b);
        r.actual_infs += !is_nan(a) && !is_finite(a);
        r.expected_infs += !is_nan(b) && !is_finite(b);
        if (!is_finite(a) || !is_finite(b))
            continue;
        magnitude = fmaxl(magnitude, fmaxl(modulus(a), modulus(b)));
        long double error = distance(a, b);
        if (error == 0)
            continue;
        sum_squares += error * error;
        keep_largest(&r.max_abs, error, i);
        keep_largest(&r.max_rel, error / modulus(b), i);
        keep_largest(&r.max_ulp, error / spacing(coarser, modulus(b)), i);
    }
    r.ok = r.mismatches == 0;
    r.rms = sum_squares > 0 ? (double)(sqrtl(sum_squares / r.count) / magnitude) : 0;
    return r;
}

static bool agrees(double found, double exact, double relative) {
    if (isnan(exact))
        return isnan(found);
    double tolerance = relative * fmax(fabs(exact), DBL_MIN);
    return found == exact || (isfinite(exact) && fabs(found - exact) <= tolerance);
}

#define assert_same_count(field) assert_int_equal(found->field, exact->field)
#define assert_agrees(field, relative)                                                             \
    expect(agrees(found->field, exact->field, relative), #field " is %.17g, expected %.17g",       \
           found->field, exact->field)

static void check_report(const evs_compare_report *found, const evs_compare_report *exact,
                         bool integers) {
    assert_same_count(ok);
    assert_same_count(count);
    assert_same_count(mismatches);
    assert_same_count(first_index);
    assert_agrees(first_actual.real, 0);
    assert_agrees(first_actual.imag, 0);
    assert_agrees(first_expected.real, 0);
    assert_agrees(first_expected.imag, 0);
    if (integers) {
        assert_same_count(first_actual.integer);
        assert_same_count(first_expected.integer);
    }
    assert_agrees(max_abs.error, 4 * DBL_EPSILON);
    assert_agrees(max_rel.error, 4 * DBL_EPSILON);
    assert_agrees(max_ulp.error, 4 * DBL_EPSILON);
    assert_same_count(max_abs.index);
    assert_same_count(max_rel.index);
    assert_same_count(max_ulp.index);
    assert_agrees(rms, 1e-12);
    assert_same_count(actual_nans);
    assert_same_count(expected_nans);
    assert_same_count(actual_infs);
    assert_same_count(expected_infs);
}

evs_compare_options tolerances(double rtol, double atol) {
    evs_compare_options options = EVS_COMPARE_OPTIONS_INIT;
    options.rtol = rtol;
    options.atol = atol;
    return options;
}

evs_compare_report report_of(evs_tensor actual, evs_tensor expected, evs_compare_options options) {
    evs_compare_report report;
    memset(&report, 0x3c, sizeof report); /* every field must be written */
    report.struct_size = sizeof report;
    assert_ok(evs_compare(test_context(), &actual, &expected, &options, &report));
    return report;
}

evs_compare_report checked_report(evs_tensor actual, evs_tensor expected,
                                  evs_compare_options options) {
    scope temporaries = begin_scope();
    bool *exact_mask = scratch_array(bool, count_elements(actual));
    const evs_compare_report exact = reference_report(actual, expected, &options, exact_mask);
    evs_tensor mask = options.mask ? *options.mask : new_tensor(EVS_BOOL, shape_of(actual));
    options.mask = NULL;
    const evs_compare_report found = report_of(actual, expected, options);
    check_report(&found, &exact, is_integer(actual.dtype));

    options.mask = &mask;
    const evs_compare_report with_mask = report_of(actual, expected, options);
    assert_int_equal(hash_report(&with_mask), hash_report(&found));
    const uint8_t *bytes = read_bytes(mask);
    for (int64_t i = 0; i < exact.count; i++)
        expect(bytes[i] == exact_mask[i], "mask[%lld] is %d", (long long)i, bytes[i]);
    end_scope(temporaries);
    return found;
}

uint64_t hash_report(const evs_compare_report *r) {
    const double numbers[] = {
        r->first_actual.real, r->first_actual.imag, r->first_expected.real, r->first_expected.imag,
        r->max_abs.error,     r->max_rel.error,     r->max_ulp.error,       r->rms};
    const int64_t integers[] = {r->ok,
                                r->count,
                                r->mismatches,
                                r->first_index,
                                r->first_actual.integer,
                                r->first_expected.integer,
                                r->max_abs.index,
                                r->max_rel.index,
                                r->max_ulp.index,
                                r->actual_nans,
                                r->expected_nans,
                                r->actual_infs,
                                r->expected_infs};
    uint64_t hash = hash_numbers(0, EVS_F64, numbers, COUNT_OF(numbers));
    for (int i = 0; i < COUNT_OF(integers); i++)
        hash = scramble(hash ^ (uint64_t)integers[i]);
    return hash;
}

/* Any bit patterns, a quarter of them with their lowest bits changed in `actual`. */
static void write_integer_pair(const pair *p) {
    size_t size = evs_dtype_size(p->actual.dtype);
    size_t bytes = size * (size_t)count_elements(p->actual);
    uint8_t allowed = p->actual.dtype == EVS_BOOL ? 1 : UINT8_MAX;
    uint8_t *packed = scratch(bytes);
    for (size_t i = 0; i < bytes; i++)
        packed[i] = (uint8_t)random_bits(1, (int64_t)i) & allowed;
    write_bytes(p->expected, packed);
    for (size_t i = 0; i < bytes; i += size) {
        uint64_t bits = random_bits(2, (int64_t)i);
        packed[i] ^= bits >> 62 ? 0 : (uint8_t)bits & 7 & allowed;
    }
    write_bytes(p->actual, packed);
}

/* Relative errors of up to four times rtol, in three quarters of the parts. */
static void write_floating_pair(const pair *p, double amplitude) {
    write_random(parts_of(p->expected), 1, amplitude);
    double *values = read_values(parts_of(p->expected));
    for (int64_t i = 0, count = count_elements(parts_of(p->actual)); i < count; i++) {
        /* Whole numbers and powers of two: exact, with contraction or without. */
        double steps = random_bits(2, i) % 4 ? trunc(1024 * random_number(3, i)) : 0;
        values[i] *= 1 + steps * (p->options.rtol / 256);
    }
    write_values(parts_of(p->actual), values);
}

pair new_pair(evs_dtype actual_type, evs_dtype expected_type, dims shape, double amplitude) {
    pair p = {new_tensor(actual_type, shape), new_tensor(expected_type, shape), tolerances(0, 2)};
    scope temporaries = begin_scope();
    if (is_integer(actual_type)) {
        p.options.atol = actual_type == EVS_BOOL ? 0 : 2;
        write_integer_pair(&p);
    } else {
        double rtol = 8 * epsilon_of(with_fewer_digits(actual_type, expected_type));
        rtol = fmax(rtol, 0x1p-30);
        p.options = tolerances(rtol, rtol * amplitude / 8);
        write_floating_pair(&p, amplitude);
    }
    end_scope(temporaries);
    return p;
}
