/* Which instruction set to run. */
#include <stdlib.h>

#include "base/error.h"
#include "cpu/cpu.h"

static bool always(void) {
    return true;
}

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx2(void) {
    unsigned r[4] = {0};
    const bool f16c = __get_cpuid(1, &r[0], &r[1], &r[2], &r[3]) && (r[2] & bit_F16C);
    return f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

static bool has_avx512(void) {
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
#endif

/* The best comes first. One without kernels is known, but not of this architecture. */
static const evs_isa ISAS[] = {
#ifdef __x86_64__
    {"avx512", has_avx512, &evs_avx512_f32, &evs_avx512_f64},
    {"avx2", has_avx2, &evs_avx2_f32, &evs_avx2_f64},
#else
    {"avx512", NULL, NULL, NULL},
    {"avx2", NULL, NULL, NULL},
#endif
#ifdef __aarch64__
    {"neon", always, &evs_neon_f32, &evs_neon_f64}, /* Linux's calling convention requires it */
#else
    {"neon", NULL, NULL, NULL},
#endif
    {"scalar", always, &evs_scalar_f32, &evs_scalar_f64},
};

evs_status evs_choose_isa(const char *name, const evs_isa **isa) {
    const char *source = name ? "options.isa" : "EVENSTEP_ISA";
    if (!name)
        name = getenv("EVENSTEP_ISA");
    const bool forced = name && name[0];
    for (size_t i = 0; i < sizeof ISAS / sizeof *ISAS; i++) {
        if (forced && strcmp(name, ISAS[i].name) != 0)
            continue;
        *isa = &ISAS[i];
        if (ISAS[i].supported && ISAS[i].supported())
            return EVS_OK;
        if (forced)
            return EVS_FAIL(EVS_UNAVAILABLE, "%s: this processor lacks %s", source, name);
    }
    return EVS_REFUSE(
        "%s: \"%.50s\" is an unknown instruction set; use scalar, avx2, avx512 or neon", source,
        name);
}
