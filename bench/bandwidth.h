/* The memory's bandwidth, in bytes read plus bytes written per second. */
#ifndef BENCH_BANDWIDTH_H
#define BENCH_BANDWIDTH_H

#include <evenstep.h>

/* What a job does to memory, which decides its limit. A compute-bound job has none. */
typedef enum traffic { READS_AND_WRITES, ONLY_READS, ONLY_WRITES, COMPUTE_BOUND } traffic;

/* Each kind of traffic is measured in this many ways. The best of them is the limit. */
enum { BANDWIDTH_LOOPS = 2 };

/* Starts as zeros. */
typedef struct bandwidth_probe {
    bool prepared, on_gpu;
    evs_tensor to, from;
    int threads;
    double gpu_copy;
} bandwidth_probe;

/* Allocates, unless it has already. */
void bandwidth_prepare(bandwidth_probe *probe, evs_context *context);

/* A CPU shares its memory with other programs, so every call measures it anew.
 * A GPU is measured once, by a large copy, whatever the traffic. */
double bandwidth_measure(const bandwidth_probe *probe, traffic kind, int which);

void bandwidth_release(bandwidth_probe *probe, evs_context *context);

#endif
