/* How a call is timed. The host's time counts. */
#ifndef BENCH_TIMING_H
#define BENCH_TIMING_H

#include "bench.h"

enum { MAX_CALLS = 50 };

static const double warm_up_seconds = 0.02;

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
timing time_job(bench *run, job work, traffic kind);

/* The same for two compute-bound jobs that take turns, so that both meet the same machine. */
void time_rivals(bench *run, const job rivals[2], timing timed[2]);

/* Seconds per call over this many, with one wait at the end. The device must be idle. */
double time_calls(const bench *run, job work, int calls);

#endif
