/* The hardware's own prefetcher stops at every 4 KB page and starts slowly on the next. */
#ifndef EVS_CPU_LOOPS_PREFETCH_H
#define EVS_CPU_LOOPS_PREFETCH_H

#include "math/storage/access.h"

enum { LINE_ELEMENTS = 64 / sizeof(real), PREFETCH_BYTES = 1024 };

/* A prefetch past the tensor's end is harmless: it never faults. */
EVS_INLINE void prefetch(evs_operand dense, int64_t index, int bytes_ahead) {
    __builtin_prefetch((const char *)dense_address(dense, index) + bytes_ahead);
}

/* Ahead of `count` elements of this size, from `index` on. */
EVS_INLINE void prefetch_range(const void *dense, int64_t index, int count, int size) {
    EVS_UNROLL
    for (int byte = 0; byte < 4 * 64; byte += 64)
        if (byte < count * size)
            __builtin_prefetch((const char *)dense + index * size + byte + PREFETCH_BYTES);
}

#endif
