/* Means of squares that come near the smallest numbers of their type.
 *
 * An idle moment would decay into the subnormals, stay there, and slow a CPU down, so it is flushed
 * to 0. But an update is divided by the root of a mean of squares, plus eps, and only eps hides
 * that loss. */
#ifndef EVS_MATH_STORAGE_UNDERFLOW_H
#define EVS_MATH_STORAGE_UNDERFLOW_H

#include "base/portable.h"

typedef struct evs_underflow {
    double least_square; /* that is stored */
    double eps;
} evs_underflow;

/* If every term below x is lost, the mean lacks up to x / (1 - beta2). */
EVS_INLINE evs_underflow handle_underflow(double eps, double beta2, bool f64, bool bf16_moments) {
    evs_underflow result = {f64 ? DBL_MIN : FLT_MIN, eps};
    if (eps * eps * (1 - beta2) >= 0x1p24 * result.least_square)
        return result; /* the flush changes no update by more than about 2^-24 lr */
    result.least_square = f64 ? 0x1p-1074 : 0x1p-149;
    /* Even the subnormals end. Without this, what lies below them would be divided by 0. */
    const double least_root = (f64 ? 0x1p-537 : 0x1p-74) / sqrt(1 - beta2);
    result.eps = fmax(eps, fmax(least_root, bf16_moments ? 0x1p-66 : 0));
    return result;
}

#endif
