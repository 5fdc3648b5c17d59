/* The stages of tasks/compare_task.h. */
#ifndef EVS_GPU_KERNELS_COMPARE_CUH
#define EVS_GPU_KERNELS_COMPARE_CUH

#include "gpu/kernels/sum.cuh"
#include "math/primitives/tally.h"

struct compare_memory {
    __align__(16) double columns[EVS_SUM_COLUMNS];
    evs_tally tallies[EVS_BLOCK_THREADS / 2];
};

/* Every thread calls it with its own tally. The block's is then in tallies[0]. */
EVS_INLINE void merge_block(evs_tally own, evs_tally *tallies) {
    for (unsigned half = EVS_BLOCK_THREADS / 2; half >= 1; half /= 2) {
        __syncthreads();
        if (threadIdx.x >= half && threadIdx.x < 2 * half)
            tallies[threadIdx.x - half] = own;
        __syncthreads();
        if (threadIdx.x < half)
            merge_tally(&own, &tallies[threadIdx.x]);
    }
    if (threadIdx.x == 0)
        tallies[0] = own;
    __syncthreads();
}

EVS_INLINE void finish_tile(const evs_compare_task *task, const evs_tally &own, vreal sums,
                            compare_memory *memory) {
    merge_block(own, memory->tallies);
    vstore(memory->columns + threadIdx.x * LANES, sums);
    const double sum = fold_columns(memory->columns);
    if (threadIdx.x == 0) {
        task->tallies[blockIdx.x] = memory->tallies[0];
        task->tile_sums[blockIdx.x] = sum;
    }
}

/* The next row is on its way while this one is worked on. */
EVS_INLINE vreal screen_f32_rows(const evs_compare_task *task, int64_t *index, int64_t end,
                                 evs_screen *screen) {
    const float *a = static_cast<const float *>(task->actual.data) + *index;
    const float *b = static_cast<const float *>(task->expected.data) + *index;
    const int rows = (int)((end - *index + EVS_SUM_COLUMNS - LANES) / EVS_SUM_COLUMNS);
    vreal sums = vsplat(0);
    if (rows <= 0)
        return sums;
    lanes<float> next_a = load_lanes(a), next_b = load_lanes(b);
    for (int row = 1; row <= rows; row++) {
        const vreal wide_a = vload_f32(next_a.lane), wide_b = vload_f32(next_b.lane);
        if (row < rows) {
            next_a = load_lanes(a += EVS_SUM_COLUMNS);
            next_b = load_lanes(b += EVS_SUM_COLUMNS);
        }
        sums = screen_pairs(task, wide_a, wide_b, screen, sums);
    }
    *index += int64_t{rows} * EVS_SUM_COLUMNS;
    return sums;
}

EVS_INLINE void judge_tile(const evs_compare_task *task, compare_memory *memory) {
    const int64_t end = tile_end(task, blockIdx.x);
    evs_tally own = empty_tally(blockIdx.x);
    double sums[LANES] = {};
    for (int64_t i = blockIdx.x * task->tile_size + threadIdx.x * LANES; i < end;
         i += EVS_SUM_COLUMNS) {
        evs_walk walk = {};
#pragma unroll 1
        for (int lane = 0; lane < LANES && i + lane < end; lane++)
            sums[lane] = tally_element(task, i + lane, &walk, &own, sums[lane]);
    }
    vreal columns;
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        columns[lane] = sums[lane];
    finish_tile(task, own, columns, memory);
}

static __global__ void EVS_BLOCKS_IN_FLIGHT(3) screen_kernel(EVS_ARGUMENT evs_compare_task task) {
    __shared__ compare_memory memory;
    const evs_operand a = make_operand(task.actual.data, nullptr, task.actual.dtype);
    const evs_operand b = make_operand(task.expected.data, nullptr, task.expected.dtype);
    const int64_t begin = blockIdx.x * task.tile_size;
    const int64_t end = tile_end(&task, blockIdx.x);
    int64_t index = begin + threadIdx.x * LANES;
    evs_screen screen = empty_screen();
    vreal sums = vsplat(0);
    if (a.dtype == EVS_F32 && b.dtype == EVS_F32 && is_plain(a) && is_plain(b))
        sums = screen_f32_rows(&task, &index, end, &screen);
    for (; index < end; index += EVS_SUM_COLUMNS)
        sums = screen_pairs(&task, load(a, edge_place(index, end)), load(b, edge_place(index, end)),
                            &screen, sums);
    finish_tile(&task, screen_tally(&screen, blockIdx.x), sums, &memory);
}

/* The tiles that screening has not settled, and the mask of those that it has. */
static __global__ void __launch_bounds__(EVS_BLOCK_THREADS)
    judge_kernel(EVS_ARGUMENT evs_compare_task task) {
    __shared__ compare_memory memory;
    if (!task.screen ||
        !screening_suffices(&task, &task.tallies[blockIdx.x], task.tile_sums[blockIdx.x])) {
        judge_tile(&task, &memory);
        return;
    }
    const int64_t end = task.mask.data ? tile_end(&task, blockIdx.x) : 0;
    for (int64_t i = blockIdx.x * task.tile_size + threadIdx.x; i < end; i += EVS_BLOCK_THREADS) {
        evs_run run = {};
        write_mask(&task, i, &run, true);
    }
}

static __global__ void __launch_bounds__(EVS_BLOCK_THREADS)
    merge_kernel(EVS_ARGUMENT evs_compare_task task) {
    __shared__ compare_memory memory;
    evs_tally own = empty_tally(0);
#pragma unroll 2
    for (int64_t tile = threadIdx.x; tile < task.tiles; tile += EVS_BLOCK_THREADS)
        merge_tally(&own, &task.tallies[tile]);
    merge_block(own, memory.tallies);
    const double sum = fold_sums(task.tile_sums, task.tiles, memory.columns);
    if (threadIdx.x == 0)
        *task.findings = {memory.tallies[0], sum, {INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX}};
}

/* A thread for each element of a tile, and each kind of error. */
static __global__ void __launch_bounds__(EVS_BLOCK_THREADS)
    locate_kernel(EVS_ARGUMENT evs_compare_task task) {
    __shared__ unsigned first;
    const int kind = blockIdx.x % EVS_ERRORS;
    if (task.findings->tally.errors[kind] == 0)
        return;
    const int64_t tile = task.findings->tally.tiles[kind];
    const int64_t begin =
        tile * task.tile_size + int64_t{blockIdx.x / EVS_ERRORS} * EVS_BLOCK_THREADS;
    if (threadIdx.x == 0)
        first = EVS_BLOCK_THREADS;
    __syncthreads();
    evs_walk walk = {};
    if (begin + threadIdx.x < tile_end(&task, tile) &&
        has_largest_error(&task, kind, begin + threadIdx.x, &walk))
        atomicMin(&first, threadIdx.x);
    __syncthreads();
    if (threadIdx.x == 0 && first < EVS_BLOCK_THREADS)
        atomicMin(reinterpret_cast<unsigned long long *>(&task.findings->indices[kind]),
                  begin + first);
}

evs_status evs_gpu_compare(evs_context *context, const evs_compare_task *task) {
    if (task->screen)
        EVS_TRY(launch(context, screen_kernel, {task->tiles}, *task));
    EVS_TRY(launch(context, judge_kernel, {task->tiles}, *task));
    EVS_TRY(launch(context, merge_kernel, {1}, *task));
    return launch(context, locate_kernel, {EVS_ERRORS * task->tile_size / EVS_BLOCK_THREADS},
                  *task);
}

#endif
