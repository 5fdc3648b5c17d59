#ifndef EVS_CPU_LOOPS_CONVERT_H
#define EVS_CPU_LOOPS_CONVERT_H

#include "cpu/kernels.h"
#include "math/access.h"
#include "math/write_task.h"

static void convert_range(evs_operand to, evs_operand from, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += LANES)
        store(to, edge_place(i, end), load(from, edge_place(i, end)));
}

static void widen_tile(const void *argument, int64_t index) {
    const evs_widen_task *task = argument;
    convert_range(make_operand(task->to, NULL, EVS_F32), view_operand(&task->from),
                  index * EVS_CPU_TILE, min_i64((index + 1) * EVS_CPU_TILE, task->from.count));
}

#endif
