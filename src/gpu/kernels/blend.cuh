#ifndef EVS_GPU_KERNELS_BLEND_CUH
#define EVS_GPU_KERNELS_BLEND_CUH

#include "gpu/gpu.h"
#include "math/storage/blend.h"

static __global__ void blend_kernel(EVS_ARGUMENT evs_blend_task task) {
    const int64_t index = int64_t{blockIdx.x} * EVS_BLOCK_ELEMENTS + threadIdx.x * LANES;
    if (index < task.toward.count)
        blend_at(&task, index);
}

static evs_status launch_blend(evs_context *context, const evs_blend_task *task) {
    return launch(context, blend_kernel, {blocks_for(task->toward.count, EVS_BLOCK_ELEMENTS)},
                  *task);
}

#endif
