#ifndef EVS_CPU_LOOPS_PREPARE_H
#define EVS_CPU_LOOPS_PREPARE_H

#include "math/step/prepare.h"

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

#endif
