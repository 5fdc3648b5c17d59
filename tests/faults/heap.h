/* Counts the library's allocations on the host and the device, and fails one on demand. It needs
 * the static library and the linker's --wrap, so its suites are a program of their own. */
#ifndef TESTS_HEAP_H
#define TESTS_HEAP_H

#include <evenstep.h>

typedef enum heap_side { ON_HOST, ON_DEVICE, NUM_SIDES } heap_side;

typedef struct heap_meter {
    int64_t requests; /* of both sides, while `armed` */
    int64_t failing;  /* the request that fails, counted from 1 */
    bool armed;
    int64_t blocks;      /* that are live */
    int64_t stray_frees; /* of device memory that wasn't live */
    size_t bytes[NUM_SIDES], peak[NUM_SIDES];
} heap_meter;

/* Forgets all that came before. It meters this thread alone. */
heap_meter *start_metering(void);

/* The target's options, with an allocator that is metered. */
evs_context_options metered_options(void);

#endif
