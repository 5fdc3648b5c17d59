#ifndef EVS_GPU_KERNELS_FILL_CUH
#define EVS_GPU_KERNELS_FILL_CUH

#include "gpu/gpu.h"
#include "math/primitives/fill.h"

enum { FILL_PIECES = 2, FILL_BLOCK_BYTES = FILL_PIECES * EVS_BLOCK_THREADS * EVS_PATTERN_BYTES };

static __global__ void fill_dense_kernel(EVS_ARGUMENT evs_fill_task task) {
    const evs_fill_parts parts = split_dense(&task, EVS_PATTERN_BYTES);
    uint8_t *to =
        parts.body + int64_t{blockIdx.x} * FILL_BLOCK_BYTES + threadIdx.x * EVS_PATTERN_BYTES;
    EVS_UNROLL
    for (int i = 0; i < FILL_PIECES; i++, to += FILL_BLOCK_BYTES / FILL_PIECES)
        if (to < parts.tail)
            *reinterpret_cast<uint4 *>(to) = *reinterpret_cast<const uint4 *>(task.pattern);
    if (blockIdx.x == 0 && threadIdx.x == 0)
        fill_ends(&task, parts);
}

static __global__ void fill_strided_kernel(EVS_ARGUMENT evs_fill_task task) {
    const int64_t index = int64_t{blockIdx.x} * EVS_BLOCK_THREADS + threadIdx.x;
    if (index < task.out.count)
        fill_strided(&task, index, index + 1);
}

/* One AMD card holds more bytes than one of its launches can fill. */
static evs_status fill_in_parts(evs_context *context, evs_fill_task part) {
    const int64_t most = most_blocks(EVS_BLOCK_THREADS) * FILL_BLOCK_BYTES / part.element_size;
    for (int64_t left = part.out.count; left > 0; left -= most) {
        part.out.count = left < most ? left : most;
        const int64_t bytes = part.out.count * part.element_size;
        EVS_TRY(launch(context, fill_dense_kernel, {blocks_for(bytes, FILL_BLOCK_BYTES)}, part));
        part.out.data = static_cast<char *>(part.out.data) + bytes;
    }
    return EVS_OK;
}

evs_status evs_gpu_fill(evs_context *context, const evs_fill_task *task) {
    if (task->out.layout.ndim)
        return launch(context, fill_strided_kernel,
                      {blocks_for(task->out.count, EVS_BLOCK_THREADS)}, *task);
    return fill_in_parts(context, *task);
}

#endif
