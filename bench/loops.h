/* Bare loops that do nothing but move memory: what the CPU's limits are measured with. */
#ifndef BENCH_LOOPS_H
#define BENCH_LOOPS_H

#include <stddef.h>

enum { LOOP_BLOCK = 64 };

/* The count is a multiple of LOOP_BLOCK, and the arrays are aligned to 16 bytes. */
typedef void loop(float *restrict to, const float *restrict from, size_t count);

loop loop_copy;
loop loop_add;       /* to += from */
loop loop_read;      /* reads `from`; the mean goes to `to` */
loop loop_read_both; /* a core often reads two streams faster than one */
loop loop_write;     /* a constant, to `to` */
loop loop_stream;    /* the same past the cache, which then doesn't read the lines first */

#endif
