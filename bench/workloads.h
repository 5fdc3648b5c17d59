/* The shapes of real models' parameters. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <stdint.h>

enum { WORKLOADS = 4, MAX_TENSORS = 580 };

typedef struct shape {
    int32_t ndim;
    int64_t sizes[4];
    int64_t elements;
} shape;

typedef struct workload {
    const char *name;
    int tensors;
    int64_t parameters;
    shape shapes[MAX_TENSORS];
} workload;

/* Stops the program if the shapes don't add up to the model's published counts. */
workload workload_get(int index);

#endif
