/* Prints results as they come: a table, or one JSON object. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "timing.h"

/* Another library that did the same job in this run. */
typedef struct peer {
    const char *name;
    const char *skipped; /* why it did not run */
    timing timed;
} peer;

enum { MAX_PEERS = 2 };

/* What a row doesn't measure stays zero, and is left out. */
typedef struct result {
    const char *workload, *row;
    const char *skipped; /* why it did not run */
    timing timed;
    int64_t bytes;                    /* that one call must read and write */
    int64_t flops;                    /* of one call, if it is compute-bound */
    int64_t extra_bytes, extra_bound; /* memory beyond the job's own data, and what is allowed */
    const char *baseline;             /* what the row is compared with, if not with the limit */
    double baseline_seconds;
    peer peers[MAX_PEERS];
} result;

void report_row(bench *run, const result *row);
void report_end(const bench *run);

#endif
