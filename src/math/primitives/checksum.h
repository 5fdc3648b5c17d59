/* The terms of tasks/checksum_task.h. */
#ifndef EVS_MATH_PRIMITIVES_CHECKSUM_H
#define EVS_MATH_PRIMITIVES_CHECKSUM_H

#include "math/storage/noise_key.h"
#include "tasks/checksum_task.h"

/* One to one for a given place, so a change within one word always changes the sum. */
EVS_INLINE uint64_t checksum_term(uint64_t word, int64_t place) {
    return scramble(word + (uint64_t)place * 0xd1342543de82ef95U);
}

/* From any layout and address. The last word is filled up with zeros. */
EVS_INLINE uint64_t gather_word(const evs_checksum_task *task, evs_checksum_source from,
                                int64_t place) {
    const evs_layout *layout = from.layout == EVS_DENSE ? NULL : task->layouts + from.layout;
    const int64_t first = 8 * place;
    const int bytes = (int)min_i64(from.bytes - first, 8);
    const int size = from.element_size;
    const int part = size < 8 ? size : 8;
    uint64_t word = 0;
    evs_run run = {0, 0};
    int64_t index = first / size;
    for (int done = 0; done < bytes; done += part) {
        const uint8_t *element =
            from.data + next_offset(layout, index++, &run) * size + (first & (size - 1));
        for (int i = 0; i < part; i++)
            word |= (uint64_t)element[i] << 8 * (done + i);
    }
    return word;
}

typedef uint64_t __attribute__((may_alias)) evs_word;

/* Of every stride-th word of a tile, from its first-th on. */
EVS_INLINE uint64_t add_checksum_terms(const evs_checksum_task *task, evs_tile tile, int first,
                                       int stride) {
    const evs_checksum_source from = task->sources[tile.item];
    const int64_t end = min_i64(tile.begin + EVS_CHECKSUM_TILE, divide_up(from.bytes, 8));
    const bool is_plain = from.layout == EVS_DENSE && (uintptr_t)from.data % 8 == 0;
    const int64_t plain_end = is_plain ? min_i64(end, from.bytes / 8) : 0;
    int64_t place = tile.begin + first;
    uint64_t sum = 0;
    EVS_UNROLL_LOADS
    for (; place < plain_end; place += stride)
        sum += checksum_term(((const evs_word *)from.data)[place], place);
    for (; place < end; place += stride)
        sum += checksum_term(gather_word(task, from, place), place);
    return sum;
}

#endif
