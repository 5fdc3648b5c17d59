#ifndef EVS_CPU_LOOPS_PREPARE_H
#define EVS_CPU_LOOPS_PREPARE_H

#include "cpu/loops/fold.h"
#include "math/step/conclude.h"

static void prepare_all(const void *argument, int64_t only_tile) {
    (void)only_tile;
    const evs_prepare_task *task = argument;
    if (task->decides)
        record_step(task, decide_step(task, has_bad_lr(task, 0, 1)));
    for (int64_t n = 0; n < task->params.total; n++) {
        const int64_t param = nth_in(&task->params, n);
        prepare_param(task, *task->decision, param, &task->descs[param]);
    }
}

/* The one past the last parameter is for the totals. */
static void conclude_one(const void *argument, int64_t n) {
    const evs_prepare_task *task = argument;
    if (n == task->params.total) {
        record_distance(task);
        return;
    }
    const int64_t param = nth_in(&task->params, n);
    const evs_conclusion plan = plan_conclusion(task, param);
    double sums[EVS_MAX_SUMS] = {0};
    for (int i = 0; i < plan.sums; i++)
        sums[i] = fold_sums(plan.tile_sums + i * plan.tiles, plan.tiles);
    conclude_param(task, param, plan, sums);
}

#endif
