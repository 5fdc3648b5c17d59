/* The hardware's own prefetcher stops at every 4 KB page and starts slowly on the next. */
#ifndef EVS_CPU_LOOPS_PREFETCH_H
#define EVS_CPU_LOOPS_PREFETCH_H

#include "math/access.h"

#ifndef PF
#define PF 1024
#endif
#ifndef PL
#define PL 3
#endif
enum { LINE_ELEMENTS = 64 / sizeof(real), PREFETCH_BYTES = PF };

/* A prefetch past the tensor's end is harmless: it never faults. */
EVS_INLINE void prefetch(evs_operand dense, int64_t index) {
    if (PF)
        __builtin_prefetch((const char *)dense_address(dense, index) + PREFETCH_BYTES, 0, PL);
}

#endif
