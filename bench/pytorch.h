/* PyTorch's times for the primitives, from one run of time_pytorch.py beside this program. */
#ifndef BENCH_PYTORCH_H
#define BENCH_PYTORCH_H

#include "primitive_cases.h"
#include "report.h"

typedef struct pytorch_times {
    char name[64];               /* with the version */
    peer peers[PRIMITIVE_CASES]; /* each has its times, or says why not */
} pytorch_times;

/* Returns when Python has ended, so that it disturbs no other timing. */
void pytorch_time(pytorch_times *times, const bench *run, const bool wanted[PRIMITIVE_CASES]);

#endif
