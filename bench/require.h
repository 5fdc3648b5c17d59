/* A benchmark has no use for a failed call, unless it only lacked the memory. */
#ifndef BENCH_REQUIRE_H
#define BENCH_REQUIRE_H

#include <err.h>
#include <evenstep.h>
#include <stdlib.h>

static inline void require(evs_status status) {
    if (status != EVS_OK)
        errx(EXIT_FAILURE, "%s", evs_last_error());
}

/* As require(), but false if the call ran out of memory. */
static inline bool fits(evs_status status) {
    if (status != EVS_OUT_OF_MEMORY)
        require(status);
    return status == EVS_OK;
}

#endif
