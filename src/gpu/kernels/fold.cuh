/* Steps 3 and 4 of tasks/sum_task.h, in f64 whatever the source's precision. */
#ifndef EVS_GPU_KERNELS_FOLD_CUH
#define EVS_GPU_KERNELS_FOLD_CUH

#include "gpu/gpu.h"
#include "simd/simd.h"

/* Every thread calls it, having written its columns, and gets the sum. */
EVS_INLINE double fold_columns(double *columns) {
    for (int half = EVS_SUM_COLUMNS / 2; half >= 1; half /= 2) {
        __syncthreads();
        for (int j = threadIdx.x; j < half; j += blockDim.x)
            columns[j] += columns[j + half];
    }
    __syncthreads();
    const double sum = columns[0];
    __syncthreads(); /* the columns are free again */
    return sum;
}

/* Every thread calls it, and gets the sum. */
EVS_INLINE double fold_sums(const real *sums, int64_t count, double *columns) {
    for (int column = threadIdx.x; column < EVS_SUM_COLUMNS; column += blockDim.x) {
        double sum = 0;
#pragma unroll 8
        for (int64_t i = column; i < count; i += EVS_SUM_COLUMNS)
            sum += sums[i];
        columns[column] = sum;
    }
    return fold_columns(columns);
}

#endif
