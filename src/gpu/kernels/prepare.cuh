#ifndef EVS_GPU_KERNELS_PREPARE_CUH
#define EVS_GPU_KERNELS_PREPARE_CUH

#include "gpu/gpu.h"
#include "math/prepare.h"

enum { PREPARE_THREADS = 512 };

/* One block, since the verdict reads the loss scale and then changes it. */
static __global__ void __launch_bounds__(PREPARE_THREADS)
    prepare_kernel(EVS_ARGUMENT evs_prepare_task task) {
    __shared__ evs_verdict verdict;
    if (threadIdx.x == 0)
        verdict = decide_step(&task);
    __syncthreads();
    for (int64_t param = threadIdx.x; param < task.num_params; param += PREPARE_THREADS)
        prepare_turn(&task, verdict, param);
}

evs_status evs_gpu_prepare(evs_context *context, const evs_prepare_task *task) {
    return launch(context, prepare_kernel, 1, *task, PREPARE_THREADS);
}

#endif
