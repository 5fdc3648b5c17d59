/* The library reports failures and never exits; a small program can simply stop at the first. */
#ifndef EXAMPLES_CHECK_H
#define EXAMPLES_CHECK_H

#include <err.h>
#include <evenstep.h>
#include <stdlib.h>

static inline void check(evs_status status) {
    if (status != EVS_OK)
        errx(EXIT_FAILURE, "%s", evs_last_error());
}

static inline void *check_memory(void *memory) {
    if (!memory)
        errx(EXIT_FAILURE, "out of memory");
    return memory;
}

#endif
