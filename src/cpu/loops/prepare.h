#ifndef EVS_CPU_LOOPS_PREPARE_H
#define EVS_CPU_LOOPS_PREPARE_H

#include "math/prepare.h"

static void prepare_all(const void *argument, int64_t only_tile) {
    (void)only_tile;
    const evs_prepare_task *task = argument;
    const evs_verdict verdict = decide_step(task, has_bad_lr(task, 0, 1));
    record_step(task, verdict);
    for (int64_t param = 0; param < task->num_params; param++)
        prepare_turn(task, verdict, param, &task->jobs[param]);
}

#endif
