#ifndef EVS_GPU_KERNELS_PREPARE_CUH
#define EVS_GPU_KERNELS_PREPARE_CUH

#include "gpu/gpu.h"
#include "math/step/prepare.h"

/* The time is all latency, so the work is spread over many multiprocessors. */
enum { PREPARE_THREADS = 32 };

/* One thread for each parameter, and one in a block of its own for the totals. */
static __global__ void __launch_bounds__(PREPARE_THREADS)
    prepare_kernel(EVS_ARGUMENT evs_prepare_task task) {
    let_next_start();
    const int64_t param = (int64_t{blockIdx.x} - 1) * PREPARE_THREADS + threadIdx.x;
    const bool has_param = param >= 0 && param < task.num_params;
    evs_param_desc desc;
    if (has_param)
        desc = task.descs[param];
    wait_for_previous();
    const bool bad_lr =
        task.groups_to_check && __syncthreads_or(has_bad_lr(&task, threadIdx.x, PREPARE_THREADS));
    if (has_param)
        prepare_param(&task, decide_step(&task, bad_lr), param, &desc);
    else if (param == -1)
        record_step(&task, decide_step(&task, bad_lr));
}

evs_status evs_gpu_prepare(evs_context *context, const evs_prepare_task *task) {
    const int64_t blocks = 1 + blocks_for(task->num_params, PREPARE_THREADS);
    return launch(context, prepare_kernel, {blocks, PREPARE_THREADS, true}, *task);
}

#endif
