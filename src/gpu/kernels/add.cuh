#ifndef EVS_GPU_KERNELS_ADD_CUH
#define EVS_GPU_KERNELS_ADD_CUH

#include "gpu/gpu.h"
#include "math/step/add.h"

static __global__ void add_kernel(EVS_ARGUMENT evs_add_task task) {
    const int64_t index =
        task.begin + int64_t{blockIdx.x} * EVS_BLOCK_ELEMENTS + threadIdx.x * LANES;
    if (index < task.to.count)
        add_at(&task, index);
}

static evs_status launch_add(evs_context *context, const evs_add_task *task) {
    return launch(context, add_kernel,
                  {blocks_for(task->to.count - task->begin, EVS_BLOCK_ELEMENTS)}, *task);
}

#endif
