#ifndef EVS_CPU_LOOPS_CONVERT_H
#define EVS_CPU_LOOPS_CONVERT_H

#include "cpu/kernels.h"
#include "math/storage/convert.h"

static void cast_range(evs_operand to, evs_operand from, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += LANES)
        store(to, edge_place(i, end), load(from, edge_place(i, end)));
}

static void convert_tile(const void *argument, int64_t index) {
    const evs_convert_task *task = argument;
    const int64_t end = min_i64((index + 1) * EVS_CPU_TILE, task->to.values.count);
    for (int64_t i = index * EVS_CPU_TILE; i < end;)
        i += convert_at(task, i);
}

#endif
