#ifndef EVS_GPU_KERNELS_WIDEN_CUH
#define EVS_GPU_KERNELS_WIDEN_CUH

#include "gpu/gpu.h"
#include "math/access.h"

static __global__ void widen_kernel(EVS_ARGUMENT evs_widen_task task) {
    const int64_t index = int64_t{blockIdx.x} * EVS_BLOCK_ELEMENTS + threadIdx.x * LANES;
    if (index >= task.from.count)
        return;
    const evs_place at = edge_place(index, task.from.count);
    store(make_operand(task.to, nullptr, EVS_F32), at, load(view_operand(&task.from), at));
}

evs_status evs_gpu_widen(evs_context *context, const evs_widen_task *task) {
    return launch(context, widen_kernel, {blocks_for(task->from.count, EVS_BLOCK_ELEMENTS)}, *task);
}

#endif
