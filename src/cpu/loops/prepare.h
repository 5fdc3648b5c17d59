#ifndef EVS_CPU_LOOPS_PREPARE_H
#define EVS_CPU_LOOPS_PREPARE_H

#include "math/step/prepare.h"

static void prepare_all(const void *argument, int64_t only_tile) {
    (void)only_tile;
    const evs_prepare_task *task = argument;
    const evs_decision decision = decide_step(task, has_bad_lr(task, 0, 1));
    record_step(task, decision);
    for (int64_t param = 0; param < task->num_params; param++)
        prepare_param(task, decision, param, &task->descs[param]);
}

#endif
