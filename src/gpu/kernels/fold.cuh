/* Steps 3 to 5 of tasks/sum_task.h, in f64 whatever the source's precision. */
#ifndef EVS_GPU_KERNELS_FOLD_CUH
#define EVS_GPU_KERNELS_FOLD_CUH

#include "gpu/kernels/pairs.cuh"

/* Of every STRIDE-th column before END. */
template <int STRIDE, int END>
EVS_INLINE double fold_every(const double *columns) {
    if constexpr (STRIDE == END)
        return *columns;
    else
        return fold_every<2 * STRIDE, END>(columns) + fold_every<2 * STRIDE, END>(columns + STRIDE);
}

/* All of a warp calls it with a column each, and gets the sum. */
EVS_INLINE double fold_warp(double column) {
    EVS_UNROLL
    for (int half = WARP_THREADS / 2; half >= 1; half /= 2)
        column += exchange(column, half);
    return column;
}

/* Every thread calls it, having written its columns. Only the first warp gets the sum. */
EVS_INLINE double fold_in_first_warp(double *columns) {
    constexpr int LEFT = 128; /* more at once would cost registers */
    __syncthreads();
    if (threadIdx.x < LEFT)
        columns[threadIdx.x] = fold_every<LEFT, EVS_SUM_COLUMNS>(columns + threadIdx.x);
    __syncthreads();
    return threadIdx.x < WARP_THREADS
               ? fold_warp(fold_every<WARP_THREADS, LEFT>(columns + threadIdx.x))
               : 0;
}

/* Every thread gets the first one's number, and the columns are free again. */
EVS_INLINE double tell_block(double number, double *columns) {
    if (threadIdx.x == 0)
        columns[0] = number;
    __syncthreads();
    number = columns[0];
    __syncthreads();
    return number;
}

/* Every thread calls these two, and gets the sum. */
EVS_INLINE double fold_columns(double *columns) {
    return tell_block(fold_in_first_warp(columns), columns);
}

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
