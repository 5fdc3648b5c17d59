#ifndef EVS_CPU_LOOPS_ADD_H
#define EVS_CPU_LOOPS_ADD_H

#include "cpu/kernels.h"
#include "math/step/add.h"

static void add_tile(const void *argument, int64_t index) {
    const evs_add_task task = *(const evs_add_task *)argument; /* no store can seem to change it */
    const int64_t begin = task.begin + index * EVS_CPU_TILE;
    const int64_t end = min_i64(begin + EVS_CPU_TILE, task.to.count);
    for (int64_t i = begin; i < end; i += LANES)
        add_at(&task, i);
}

#endif
