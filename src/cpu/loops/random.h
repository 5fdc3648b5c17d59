#ifndef EVS_CPU_LOOPS_RANDOM_H
#define EVS_CPU_LOOPS_RANDOM_H

#include "cpu/kernels.h"
#include "math/primitives/random.h"

static void random_tile(const void *argument, int64_t index) {
    enum { BATCH = 2048, AT_ONCE = CHAINS * LANES * DRAWS_PER_BLOCK };
    const evs_random_task task = *(const evs_random_task *)argument;
    const int skipped = (int)(task.offset % DRAWS_PER_BLOCK);
    const int64_t end = min_i64((index + 1) * EVS_CPU_TILE, task.out.count);
    _Alignas(64) real numbers[BATCH + AT_ONCE];
    for (int64_t begin = index * EVS_CPU_TILE; begin < end; begin += BATCH) {
        const int count = (int)min_i64(end - begin, BATCH);
        for (int i = 0; i < skipped + count; i += AT_ONCE)
            generate_blocks(&task, first_block(&task, begin) + (uint64_t)i / DRAWS_PER_BLOCK, 1,
                            numbers + i);
        store_numbers(&task, numbers, begin, count, 0, LANES);
    }
}

#endif
