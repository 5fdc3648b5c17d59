/* Prints results as they come: a table, or one JSON object. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "timing.h"

/* What a row doesn't measure stays zero, and is left out. */
typedef struct result {
    const char *workload, *row;
    const char *skipped; /* why it did not run */
    timing timed;
    int64_t bytes;                    /* that one call must read and write */
    int64_t extra_bytes, extra_bound; /* memory beyond the job's own data, and what is allowed */
    const char *baseline;             /* what the row is compared with, if not with the limit */
    double baseline_seconds;
} result;

void report_row(bench *run, const result *row);
void report_end(const bench *run);

#endif
