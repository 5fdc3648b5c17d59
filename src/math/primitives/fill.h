/* The parts of a fill that can't be stored as whole, aligned pieces of its pattern. */
#ifndef EVS_MATH_PRIMITIVES_FILL_H
#define EVS_MATH_PRIMITIVES_FILL_H

#include "tasks/write_task.h"

EVS_INLINE void fill_bytes(const evs_fill_task *task, uint8_t *begin, const uint8_t *end) {
    for (uint8_t *byte = begin; byte < end; byte++)
        *byte = task->pattern[(uintptr_t)byte % EVS_PATTERN_BYTES];
}

EVS_INLINE void fill_strided(const evs_fill_task *task, int64_t begin, int64_t end) {
    const int32_t size = task->element_size;
    evs_run run = {0, 0};
    for (int64_t i = begin; i < end; i++) {
        uint8_t *element =
            (uint8_t *)task->out.data + next_offset(&task->out.layout, i, &run) * size;
        fill_bytes(task, element, element + size);
    }
}

/* A dense tensor's bytes: [begin, body) and [tail, end) around a body of aligned pieces. */
typedef struct evs_fill_parts {
    uint8_t *begin, *body, *tail, *end;
} evs_fill_parts;

EVS_INLINE evs_fill_parts split_dense(const evs_fill_task *task, int64_t piece) {
    uint8_t *begin = (uint8_t *)task->out.data;
    const int64_t bytes = task->out.count * task->element_size;
    const int64_t head = min_i64((int64_t)((0 - (uintptr_t)begin) % (uint64_t)piece), bytes);
    const evs_fill_parts parts = {begin, begin + head, begin + bytes - (bytes - head) % piece,
                                  begin + bytes};
    return parts;
}

EVS_INLINE void fill_ends(const evs_fill_task *task, evs_fill_parts parts) {
    fill_bytes(task, parts.begin, parts.body);
    fill_bytes(task, parts.tail, parts.end);
}

#endif
