/* Steps 3 and 4 of tasks/sum_task.h, in f64 whatever the source's precision. */
#ifndef EVS_CPU_LOOPS_FOLD_H
#define EVS_CPU_LOOPS_FOLD_H

#include "simd/simd.h"
#include "tasks/sum_task.h"

static double fold_halves(double *columns, int count) {
    for (int half = count / 2; half >= 1; half /= 2)
        for (int j = 0; j < half; j++)
            columns[j] += columns[j + half];
    return columns[0];
}

static double fold_columns(double *columns) {
    enum { WIDTH = EVS_REAL_BITS == 64 ? LANES : EVS_SUM_COLUMNS };
#if EVS_REAL_BITS == 64
    for (int half = EVS_SUM_COLUMNS / 2; half >= LANES; half /= 2)
        for (int j = 0; j < half; j += LANES)
            vstore(columns + j, vload(columns + j) + vload(columns + j + half));
#endif
    return fold_halves(columns, WIDTH);
}

static double fold_sums(const real *sums, int64_t count) {
    _Alignas(64) double columns[EVS_SUM_COLUMNS] = {0};
    for (int64_t i = 0; i < count; i++)
        columns[i % EVS_SUM_COLUMNS] += sums[i];
    return fold_columns(columns);
}

#endif
