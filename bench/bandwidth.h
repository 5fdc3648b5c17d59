/* The memory's bandwidth, in bytes read plus bytes written per second. */
#ifndef BENCH_BANDWIDTH_H
#define BENCH_BANDWIDTH_H

#include <evenstep.h>

/* Starts as zeros, and allocates at its first use. */
typedef struct bandwidth_probe {
    bool prepared, on_gpu;
    evs_tensor to, from;
    int threads;
    double gpu_copy;
} bandwidth_probe;

typedef struct bandwidth_sample {
    double copy;
    double add; /* a += b; 0 on a GPU */
} bandwidth_sample;

/* A CPU shares its memory with other programs, so every call measures it anew.
 * A GPU is measured once, by a large copy. */
bandwidth_sample bandwidth_measure(bandwidth_probe *probe, evs_context *context);

void bandwidth_release(bandwidth_probe *probe, evs_context *context);

#endif
