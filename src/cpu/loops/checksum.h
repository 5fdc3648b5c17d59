#ifndef EVS_CPU_LOOPS_CHECKSUM_H
#define EVS_CPU_LOOPS_CHECKSUM_H

#include "math/primitives/checksum.h"

static void checksum_tile(const void *argument, int64_t index) {
    const evs_checksum_task *task = argument;
    const evs_tile tile = find_tile(&task->tiling, index);
    __atomic_fetch_add(&task->sums[tile.item], add_checksum_terms(task, tile, 0, 1),
                       __ATOMIC_RELAXED);
}

#endif
