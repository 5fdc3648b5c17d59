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
    const int64_t n = (int64_t{blockIdx.x} - 1) * PREPARE_THREADS + threadIdx.x;
    const bool has_param = n >= 0 && n < task.params.total;
    const int64_t param = has_param ? nth_in(&task.params, n) : 0;
    evs_param_desc desc;
    if (has_param)
        desc = task.descs[param];
    wait_for_previous();
    const bool bad_lr = task.decides && task.groups_to_check &&
                        __syncthreads_or(has_bad_lr(&task, threadIdx.x, PREPARE_THREADS));
    const evs_decision decision = task.decides ? decide_step(&task, bad_lr) : *task.decision;
    if (has_param)
        prepare_param(&task, decision, param, &desc);
    else if (n == -1 && task.decides)
        record_step(&task, decision);
}

evs_status evs_gpu_prepare(evs_context *context, const evs_prepare_task *task) {
    const int64_t blocks = 1 + blocks_for(task->params.total, PREPARE_THREADS);
    return launch(context, prepare_kernel, {blocks, PREPARE_THREADS, true}, *task);
}

#endif
