#ifndef EVS_GPU_KERNELS_CHECKSUM_CUH
#define EVS_GPU_KERNELS_CHECKSUM_CUH

#include "gpu/kernels/pairs.cuh"
#include "math/primitives/checksum.h"

static __global__ void checksum_kernel(EVS_ARGUMENT evs_checksum_task task) {
    const evs_tile tile = find_tile(&task.tiling, blockIdx.x);
    unsigned long long sum = add_checksum_terms(&task, tile, threadIdx.x, EVS_BLOCK_THREADS);
    for (int bit = 1; bit < WARP_THREADS; bit *= 2)
        sum += uint64_t{warp_exchange(sum >> 32, bit)} << 32 | warp_exchange(sum, bit);
    if (threadIdx.x % WARP_THREADS == 0)
        atomicAdd(reinterpret_cast<unsigned long long *>(task.sums + tile.item), sum);
}

evs_status evs_gpu_checksum(evs_context *context, const evs_checksum_task *task) {
    return launch(context, checksum_kernel, {task->tiling.tiles}, *task);
}

#endif
