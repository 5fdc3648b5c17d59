#ifndef EVS_GPU_KERNELS_ROW_NORMS_CUH
#define EVS_GPU_KERNELS_ROW_NORMS_CUH

#include "gpu/kernels/fold.cuh"
#include "gpu/kernels/pairs.cuh"
#include "math/step/row_norms.h"

enum { ROWS_IN_BLOCK = EVS_BLOCK_THREADS / WARP_THREADS };

/* A warp takes a row. Those past the end repeat the last one's sum, since warps may be wider. */
template <bool SCALES>
static __global__ void __launch_bounds__(EVS_BLOCK_THREADS)
    row_kernel(EVS_ARGUMENT evs_rows_task task) {
    const int64_t own = int64_t{blockIdx.x} * ROWS_IN_BLOCK + threadIdx.x / WARP_THREADS;
    const int64_t number = min_i64(own, task.matrices * task.rows - 1);
    const evs_row row = find_row(&task, number);
    const int lane = threadIdx.x % WARP_THREADS;
    if constexpr (SCALES) {
        if (own == number)
            scale_row(row, task.numbers[number], lane, WARP_THREADS);
    } else {
        const real sum = add_across_warp(add_squares_of_row(row, lane, WARP_THREADS));
        if (own == number && lane == 0)
            task.numbers[number] = sum;
    }
}

static __global__ void __launch_bounds__(EVS_SUM_COLUMNS)
    conclude_rows_kernel(EVS_ARGUMENT evs_rows_task task) {
    __shared__ double columns[EVS_SUM_COLUMNS];
    const int64_t matrix = blockIdx.x;
    columns[threadIdx.x] = add_rows(&task, matrix, threadIdx.x, EVS_SUM_COLUMNS);
    const double of_o = fold_columns(columns);
    columns[threadIdx.x] = advance_rows(&task, matrix, of_o, threadIdx.x, EVS_SUM_COLUMNS);
    const double of_n = fold_columns(columns);
    const float factor = find_row_factors(&task, matrix, of_o, of_n, threadIdx.x, EVS_SUM_COLUMNS);
    __syncthreads();
    if (threadIdx.x == 0)
        task.factors[matrix] = factor;
}

evs_status evs_gpu_normalise_rows(evs_context *context, const evs_rows_task *task) {
    const launch_shape by_row = {blocks_for(task->matrices * task->rows, ROWS_IN_BLOCK)};
    EVS_TRY(launch(context, row_kernel<false>, by_row, *task));
    EVS_TRY(launch(context, conclude_rows_kernel, {task->matrices, EVS_SUM_COLUMNS}, *task));
    return launch(context, row_kernel<true>, by_row, *task);
}

#endif
