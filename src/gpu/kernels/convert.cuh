#ifndef EVS_GPU_KERNELS_CONVERT_CUH
#define EVS_GPU_KERNELS_CONVERT_CUH

#include "gpu/gpu.h"
#include "math/storage/convert.h"

static __global__ void convert_kernel(EVS_ARGUMENT evs_convert_task task) {
    const int64_t index = int64_t{blockIdx.x} * EVS_BLOCK_ELEMENTS + threadIdx.x * LANES;
    if (index < task.to.values.count)
        convert_at(&task, index);
}

evs_status evs_gpu_convert(evs_context *context, const evs_convert_task *task) {
    return launch(context, convert_kernel, {blocks_for(task->to.values.count, EVS_BLOCK_ELEMENTS)},
                  *task);
}

#endif
