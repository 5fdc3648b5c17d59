/* A correctly rounded f64 square root. ROCm's refines an estimate, which can end a step off where
 * the root lies very near the middle of two numbers. It is plain C, so that a CPU can test it. */
#ifndef EVS_SIMD_GPU_ROUNDED_SQRT_H
#define EVS_SIMD_GPU_ROUNDED_SQRT_H

#include "base/portable.h"

EVS_INLINE double adjacent_double(double x, int direction) {
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &x, sizeof bits);
    bits += (uint64_t)direction;
    __builtin_memcpy(&x, &bits, sizeof x);
    return x;
}

/* Tuckerman's test: r is the nearest root if r below < x <= r above. An fma gives the exact sign,
 * once a tiny x is lifted. For zero, infinity and NaN, neither comparison holds. */
EVS_INLINE double rounded_sqrt(double x) {
    const bool tiny = x < 0x1p-700;
    const double lifted = tiny ? x * 0x1p400 : x;
    const double root = sqrt(lifted);
    const double below = adjacent_double(root, -1);
    const double above = adjacent_double(root, 1);
    const double nearest = fma(root, below, -lifted) >= 0  ? below
                           : fma(root, above, -lifted) < 0 ? above
                                                           : root;
    return tiny ? nearest * 0x1p-200 : nearest;
}

#endif
