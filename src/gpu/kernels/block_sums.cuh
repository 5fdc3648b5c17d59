#ifndef EVS_GPU_KERNELS_BLOCK_SUMS_CUH
#define EVS_GPU_KERNELS_BLOCK_SUMS_CUH

#include "gpu/kernels/pairs.cuh"
#include "math/step/reduce.h"

/* Every thread of a block that holds one row calls it. Thread i gets the total of sum i. */
EVS_INLINE real add_across_block(const evs_sums &sums, int count) {
    constexpr int WARPS = EVS_SUM_COLUMNS / LANES / WARP_THREADS;
    __shared__ real of_warps[EVS_MAX_SUMS][WARPS];
    __syncthreads();
    EVS_UNROLL
    for (int i = 0; i < count; i++) {
        const real sum = add_across_warp(sums.values[i]);
        if (threadIdx.x % WARP_THREADS == 0)
            of_warps[i][threadIdx.x / WARP_THREADS] = sum;
    }
    __syncthreads();
    return threadIdx.x < unsigned(count) ? add_in_pairs<WARPS>(of_warps[threadIdx.x]) : 0;
}

#endif
