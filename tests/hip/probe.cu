/* Each operation alone, through the kernels' own vector type and with their flags, so that
 * assembly.awk can tell what the compiler makes of it. Never run. */
#define EVS_REAL_BITS 32
#define EVS_SIMD_HEADER "simd/gpu.h"

#include "simd/simd.h"

#define PROBE(name, type, expression)                                                              \
    extern "C" __global__ void probe_##name(type *x) {                                             \
        x[0] = (expression);                                                                       \
    }

PROBE(multiply_add_f32, vreal, x[1] * x[2] + x[3])
PROBE(multiply_add_f64, double, x[1] * x[2] + x[3])
PROBE(divide_f32, vreal, x[1] / x[2])
PROBE(divide_f64, double, x[1] / x[2])
PROBE(sqrt_f32, vreal, vsqrt(x[1]))
PROBE(sqrt_f64, double, sqrt(x[1]))
