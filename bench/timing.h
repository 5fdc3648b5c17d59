/* How a call is timed. The host's time counts. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "bench.h"

typedef struct job {
    void (*call)(void *argument);
    void *argument;
} job;

typedef struct timing {
    double single; /* median seconds of a call, from a synchronised start to a synchronised end */
    int single_calls;
    double series; /* seconds per call, back to back with one wait at the end */
    int series_calls;
    double bandwidth; /* bytes per second, measured between the single calls */
} timing;

/* Warms up, then makes 50 calls of each kind, or as many as the settings leave time for. */
timing time_job(bench *run, job work);

/* Seconds per call over this many, with one wait at the end. The device must be idle. */
double time_calls(const bench *run, job work, int calls);

#endif
