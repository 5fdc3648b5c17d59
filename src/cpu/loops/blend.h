#ifndef EVS_CPU_LOOPS_BLEND_H
#define EVS_CPU_LOOPS_BLEND_H

#include "cpu/kernels.h"
#include "math/storage/blend.h"

static void blend_tile(const void *argument, int64_t index) {
    const evs_blend_task *task = argument;
    const int64_t end = min_i64((index + 1) * EVS_CPU_TILE, task->toward.count);
    for (int64_t i = index * EVS_CPU_TILE; i < end; i += LANES)
        blend_at(task, i);
}

#endif
