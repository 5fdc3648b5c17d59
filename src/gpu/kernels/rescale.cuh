#ifndef EVS_GPU_KERNELS_RESCALE_CUH
#define EVS_GPU_KERNELS_RESCALE_CUH

#include "gpu/gpu.h"
#include "math/step/rescale.h"

/* Several vectors a thread keep enough f16 loads in flight, and share the work in f64. */
enum { RESCALE_VECTORS = 4, RESCALE_TILE = RESCALE_VECTORS * EVS_BLOCK_ELEMENTS };

template <evs_dtype FROM>
static __global__ void __launch_bounds__(EVS_BLOCK_THREADS)
    rescale_kernel(EVS_ARGUMENT evs_rescale_task task) {
    const unsigned tiles = divide_up(task.count, RESCALE_TILE);
    const int64_t matrix = blockIdx.x / tiles;
    const int64_t first = int64_t{blockIdx.x % tiles} * RESCALE_TILE + threadIdx.x * LANES;
    const evs_operand from = make_operand(batch_member(task.from, matrix).data, nullptr, FROM);
    vreal x[RESCALE_VECTORS];
    EVS_UNROLL
    for (int k = 0; k < RESCALE_VECTORS; k++)
        if (const int64_t index = first + k * EVS_BLOCK_ELEMENTS; index < task.count)
            x[k] = load(from, plain_place(index));
    float factors[2];
    find_factors(&task, matrix, first == 0, factors);
    EVS_UNROLL
    for (int k = 0; k < RESCALE_VECTORS; k++)
        if (const int64_t index = first + k * EVS_BLOCK_ELEMENTS; index < task.count)
            store(batch_member(task.to, matrix), plain_place(index),
                  rescaled(&task, x[k], index, factors));
}

evs_status evs_gpu_rescale(evs_context *context, const evs_rescale_task *task) {
    return launch(context,
                  task->from.dtype == EVS_F16 ? rescale_kernel<EVS_F16> : rescale_kernel<EVS_F32>,
                  {task->matrices * blocks_for(task->count, RESCALE_TILE)}, *task);
}

#endif
