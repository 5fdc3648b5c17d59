/* Adding in pairs, as tasks/reduce_order.h has it. */
#ifndef EVS_GPU_KERNELS_PAIRS_CUH
#define EVS_GPU_KERNELS_PAIRS_CUH

#include "gpu/gpu.h"
#include "simd/simd.h"

/* Where a warp is wider, each of its halves counts as one. */
enum { WARP_THREADS = 32 };

EVS_INLINE float exchange(float x, int bit) {
    return __uint_as_float(warp_exchange(__float_as_uint(x), bit));
}

EVS_INLINE double exchange(double x, int bit) {
    return __hiloint2double(warp_exchange(__double2hiint(x), bit),
                            warp_exchange(__double2loint(x), bit));
}

template <int COUNT>
EVS_INLINE real add_in_pairs(const real *numbers) {
    if constexpr (COUNT == 1)
        return *numbers;
    else
        return add_in_pairs<COUNT / 2>(numbers) + add_in_pairs<COUNT / 2>(numbers + COUNT / 2);
}

/* All of a warp calls it, and gets the sum of its vectors. */
EVS_INLINE real add_across_warp(vreal x) {
    real sum = add_in_pairs<LANES>(x.lane);
    EVS_UNROLL
    for (int bit = 1; bit < WARP_THREADS; bit *= 2)
        sum += exchange(sum, bit);
    return sum;
}

#endif
