#ifndef EVS_CPU_LOOPS_FILL_H
#define EVS_CPU_LOOPS_FILL_H

#include "cpu/kernels.h"
#include "math/primitives/fill.h"
#include "simd/simd.h"

/* Past this, the data would not stay in a cache, so its lines are written without being read. */
enum { STREAMING_BYTES = 32 << 20 };

static void fill_lines(const evs_fill_task *task, uint8_t *begin, const uint8_t *end, bool stream) {
    enum { LINE = 64, VECTORS = LINE / sizeof(vreal) };
    vreal line[VECTORS];
    for (size_t i = 0; i < LINE; i += EVS_PATTERN_BYTES)
        memcpy((char *)line + i, task->pattern, EVS_PATTERN_BYTES);
    for (uint8_t *to = begin; to < end; to += LINE) {
        EVS_UNROLL
        for (size_t i = 0; i < VECTORS; i++) {
            if (stream)
                vstream((real *)to + i * LANES, line[i]);
            else
                vstore((real *)to + i * LANES, line[i]);
        }
    }
    if (stream)
        vstream_end();
}

static void fill_tile(const void *argument, int64_t index) {
    const evs_fill_task *task = argument;
    if (task->out.layout.ndim) {
        fill_strided(task, index * EVS_CPU_TILE,
                     min_i64((index + 1) * EVS_CPU_TILE, task->out.count));
        return;
    }
    const evs_fill_parts parts = split_dense(task, 64);
    const int64_t tile_bytes = (int64_t)EVS_CPU_TILE * task->element_size;
    const int64_t bytes = parts.tail - parts.body;
    fill_lines(task, parts.body + min_i64(index * tile_bytes, bytes),
               parts.body + min_i64((index + 1) * tile_bytes, bytes), bytes >= STREAMING_BYTES);
    if (index == 0)
        fill_ends(task, parts);
}

#endif
