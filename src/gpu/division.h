/* Correctly rounded division and square root of a thread's lanes. */
#ifndef EVS_GPU_DIVISION_H
#define EVS_GPU_DIVISION_H

#include "gpu/vendor.h"
#include "math/portable.h"

template <typename T, int N>
EVS_INLINE void divide_each(T (&quotient)[N], const T (&a)[N], const T (&b)[N]) {
    EVS_UNROLL
    for (int i = 0; i < N; i++)
        quotient[i] = a[i] / b[i];
}

template <typename T, int N>
EVS_INLINE void root_each(T (&root)[N], const T (&x)[N]) {
    EVS_UNROLL
    for (int i = 0; i < N; i++)
        root[i] = sqrt(x[i]);
}

template <typename T, int N>
EVS_INLINE void divide_all(T (&quotient)[N], const T (&a)[N], const T (&b)[N]) {
    divide_each(quotient, a, b);
}

template <typename T, int N>
EVS_INLINE void root_all(T (&root)[N], const T (&x)[N]) {
    root_each(root, x);
}

#ifdef XFAST
/* In f32, NVIDIA's compiler refines an estimate by Newton's method, and branches for each lane on
 * whether that could leave the exponent's range. The same steps behind one branch for all lanes
 * take fewer instructions, and overlap. They give the same bits. */

/* Below 240 << 23 if the magnitude lies in [2^-60, 2^60). */
EVS_INLINE uint32_t above_least_operand(float x) {
    return 2 * __float_as_uint(x) - (67U << 24);
}

template <int N>
EVS_INLINE void divide_all(float (&quotient)[N], const float (&a)[N], const float (&b)[N]) {
    uint32_t worst = 0;
    EVS_UNROLL
    for (int i = 0; i < N; i++)
        worst = max(worst, max(above_least_operand(a[i]), above_least_operand(b[i])));
    if (__builtin_expect(worst >= 120U << 24, false))
        return divide_each(quotient, a, b);
    EVS_UNROLL
    for (int i = 0; i < N; i++) {
        float estimate;
        asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(b[i]));
        const float inverse = fmaf(estimate, fmaf(-b[i], estimate, 1), estimate);
        const float first = a[i] * inverse;
        quotient[i] = fmaf(inverse, fmaf(-b[i], first, a[i]), first);
    }
}

template <int N>
EVS_INLINE void root_all(float (&root)[N], const float (&x)[N]) {
    const uint32_t least = 0x0d000000U; /* 2^-101 */
    uint32_t worst = 0;
    EVS_UNROLL
    for (int i = 0; i < N; i++)
        worst = max(worst, __float_as_uint(x[i]) - least);
    if (__builtin_expect(worst >= 0x7f800000U - least, false))
        return root_each(root, x);
    EVS_UNROLL
    for (int i = 0; i < N; i++) {
        float inverse;
        asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x[i]));
        const float first = x[i] * inverse;
        root[i] = fmaf(fmaf(-first, first, x[i]), inverse / 2, first);
    }
}
#endif

#endif
