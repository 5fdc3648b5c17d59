#ifndef EVS_GPU_KERNELS_PREPARE_CUH
#define EVS_GPU_KERNELS_PREPARE_CUH

#include "gpu/kernels/fold.cuh"
#include "math/step/conclude.h"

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

/* A block for each parameter, and perhaps one more for the totals. */
static __global__ void __launch_bounds__(EVS_BLOCK_THREADS)
    conclude_kernel(EVS_ARGUMENT evs_prepare_task task) {
    __shared__ double columns[EVS_SUM_COLUMNS];
    __shared__ double sums[EVS_MAX_SUMS];
    let_next_start();
    wait_for_previous();
    if (int64_t{blockIdx.x} == task.params.total) {
        if (threadIdx.x == 0)
            record_distance(&task);
        return;
    }
    const int64_t param = nth_in(&task.params, blockIdx.x);
    const evs_conclusion plan = plan_conclusion(&task, param);
#pragma unroll 1
    for (int i = 0; i < EVS_MAX_SUMS; i++) {
        const double sum =
            i < plan.sums ? fold_sums(plan.tile_sums + i * plan.tiles, plan.tiles, columns) : 0;
        if (threadIdx.x == 0)
            sums[i] = sum;
    }
    if (threadIdx.x == 0)
        conclude_param(&task, param, plan, sums);
}

evs_status evs_gpu_conclude(evs_context *context, const evs_prepare_task *task) {
    return launch(context, conclude_kernel,
                  {task->params.total + task->decides, EVS_BLOCK_THREADS, true}, *task);
}

evs_status evs_gpu_prepare(evs_context *context, const evs_prepare_task *task) {
    const int64_t blocks = 1 + blocks_for(task->params.total, PREPARE_THREADS);
    return launch(context, prepare_kernel, {blocks, PREPARE_THREADS, true}, *task);
}

#endif
