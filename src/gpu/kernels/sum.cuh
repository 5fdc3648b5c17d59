/* Sums of squares, in the order that tasks/sum_task.h lays down. */
#ifndef EVS_GPU_KERNELS_SUM_CUH
#define EVS_GPU_KERNELS_SUM_CUH

#include "gpu/kernels/fold.cuh"
#include "math/primitives/sum.h"
#include "math/step/spikes.h"

static_assert(int{EVS_SUM_COLUMNS} == EVS_BLOCK_THREADS * LANES, "a block holds one row");

/* A thread's columns: whole rows with 64 bytes of loads at a time, and then the rest. Even there
 * the type is a constant, or its branches would cost the registers that the loads need. */
template <evs_dtype DTYPE, int ROWS>
EVS_INLINE vreal add_rows(evs_sum_tile tile, double scale) {
    const evs_operand from = make_operand(tile.from.data, tile.from.layout, DTYPE);
    int64_t index = tile.begin + threadIdx.x * LANES;
    vreal sum = vsplat(0);
    if (is_plain(from) && scale == 1)
        for (; index + (ROWS - 1) * EVS_SUM_COLUMNS + LANES <= tile.end;
             index += ROWS * EVS_SUM_COLUMNS) {
            EVS_UNROLL
            for (int row = 0; row < ROWS; row++)
                sum = add_square(sum, load(from, plain_place(index + row * EVS_SUM_COLUMNS)));
        }
    for (; index < tile.end; index += EVS_SUM_COLUMNS)
        sum = add_square(sum, load(from, edge_place(index, tile.end)) * scale);
    return sum;
}

/* Every thread calls it, and the first gets the tile's sum. */
EVS_INLINE double sum_tile(evs_sum_tile tile, double scale, double *columns) {
    const evs_dtype dtype = tile.from.dtype;
    const vreal sum = dtype == EVS_F32    ? add_rows<EVS_F32, 4>(tile, scale)
                      : dtype == EVS_BF16 ? add_rows<EVS_BF16, 8>(tile, scale)
                      : dtype == EVS_F16  ? add_rows<EVS_F16, 8>(tile, scale)
                                          : add_rows<EVS_F64, 2>(tile, scale);
    vstore(columns + threadIdx.x * LANES, sum);
    return fold_in_first_warp(columns);
}

/* Strides and rescaling cost registers, so the common case has a kernel without them. */
template <bool GENERAL>
static __global__ void EVS_BLOCKS_IN_FLIGHT(GENERAL ? 4 : 6)
    sum_kernel(EVS_ARGUMENT evs_sum_task task) {
    __shared__ __align__(16) double columns[EVS_SUM_COLUMNS];
    /* Backward, so that the gradients which the update needs first are still in the L2 cache. */
    const int64_t index = nth_in(&task.tiles, gridDim.x - 1 - blockIdx.x);
    let_next_start();
    wait_for_previous();
    evs_sum_tile tile = find_sum_tile(&task, index);
    if (!GENERAL)
        tile.from.layout = nullptr;
    double sum = sum_tile(tile, 1, columns);
    if (threadIdx.x == 0)
        store_tile_sum(&task, index, tile, sum);
    if (!GENERAL || !task.rescale)
        return;
    const int safe = safe_plane(true, tell_block(sum, columns));
    if (safe)
        sum = sum_tile(tile, plane_scale(safe), columns);
    if (threadIdx.x == 0)
        store_scaled_sums(&task, index, safe, sum);
}

static_assert(int{EVS_TENSOR_COLUMNS} == WARP_THREADS, "a warp folds one tensor");

enum { FOLD_WARPS = EVS_SUM_COLUMNS / WARP_THREADS };

/* The first block is for the total. After it comes a warp for the spikes' limit, which needs
 * nothing of the sum kernel, and one for each tensor. */
static __global__ void __launch_bounds__(EVS_SUM_COLUMNS)
    fold_kernel(EVS_ARGUMENT evs_fold_task task) {
    __shared__ double columns[EVS_SUM_COLUMNS];
    let_next_start();
    if (blockIdx.x == 1 && threadIdx.x == 0 && task.spikes.deviations != 0)
        task.journal.head->spike_limit = find_spike_limit(task.spikes);
    wait_for_previous();
    if (blockIdx.x == 0 && task.result) {
        const double sum = fold_sums(task.tile_sums, task.tiles, columns);
        if (threadIdx.x == 0)
            store_total(&task, sum);
    }
    const int64_t n = (int64_t{blockIdx.x} - 1) * FOLD_WARPS + threadIdx.x / WARP_THREADS - 1;
    if (n < 0 || n >= task.tensors.total)
        return;
    const int64_t tensor = nth_in(&task.tensors, n);
    const double sum = fold_warp(add_tensor_column(&task, tensor, threadIdx.x % WARP_THREADS));
    if (threadIdx.x % WARP_THREADS == 0)
        task.journal.sums[tensor] = sum;
}

static __global__ void __launch_bounds__(EVS_SUM_COLUMNS)
    norm_kernel(EVS_ARGUMENT evs_norm_task task) {
    __shared__ double columns[EVS_SUM_COLUMNS];
    wait_for_previous();
    const evs_tile_range range = part_tiles(&task, blockIdx.x);
    const double *sums = task.tile_sums + range.first;
    const double sum = fold_sums(sums, range.count, columns);
    const int safe = safe_plane(task.rescale, sum);
    const double safe_sum = safe ? fold_sums(sums + safe * task.tiles, range.count, columns) : sum;
    if (threadIdx.x == 0)
        store_norm(&task, blockIdx.x, sum, safe, safe_sum);
}

evs_status evs_gpu_sum(evs_context *context, const evs_sum_task *task) {
    return launch(context, task->strided || task->rescale ? sum_kernel<true> : sum_kernel<false>,
                  {task->tiles.total, EVS_BLOCK_THREADS, true}, *task);
}

evs_status evs_gpu_norm(evs_context *context, const evs_norm_task *task) {
    return launch(context, norm_kernel, {1 + task->tensors, EVS_SUM_COLUMNS, true}, *task);
}

evs_status evs_gpu_fold(evs_context *context, const evs_fold_task *task) {
    const int64_t blocks = 1 + blocks_for(1 + task->tensors.total, FOLD_WARPS);
    return launch(context, fold_kernel, {blocks, EVS_SUM_COLUMNS, true}, *task);
}

#endif
