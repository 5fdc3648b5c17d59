/* The stages over Adafactor's rows and columns, in the order of tasks/reduce_order.h. */
#ifndef EVS_GPU_KERNELS_LINES_CUH
#define EVS_GPU_KERNELS_LINES_CUH

#include "gpu/kernels/block_tables.cuh"
#include "gpu/kernels/fold.cuh"
#include "gpu/kernels/pairs.cuh"
#include "math/step/lines.h"

enum { SEGMENTS = EVS_SUM_COLUMNS / EVS_SEGMENT };

static_assert(int{EVS_SEGMENT} == WARP_THREADS * LANES &&
                  int{EVS_BAND_SHARES} * WARP_THREADS == EVS_BLOCK_THREADS &&
                  int{EVS_LINES_IN_TILE} == EVS_BLOCK_THREADS,
              "a warp takes a share of a band, and a thread a line");

EVS_INLINE evs_param_view start_block(const evs_update_task *task) {
    fetch_tables<true>(task, blockIdx.x);
    let_next_start();
    return block_view(task->params.layouts, EVS_VARIANT_STRIDED, EVS_ADAFACTOR);
}

EVS_CALLED vreal load_edge_of_row(const evs_layout *layouts, int64_t index, int64_t end) {
    return load_grad(block_view(layouts, EVS_VARIANT_STRIDED, EVS_ADAFACTOR),
                     edge_place(index, end));
}

/* This warp's rows. A thread has one vector of each segment. */
template <bool PLAIN>
EVS_INLINE void add_share(evs_param_view view, evs_patch patch, vreal *down) {
    const int share = view.side->lines.band / EVS_BAND_SHARES;
    const int own = threadIdx.x % WARP_THREADS * LANES;
    const int first_row = threadIdx.x / WARP_THREADS * share;
#pragma unroll 1
    for (int row = first_row; row < min(first_row + share, patch.rows); row++) {
        const int64_t first = patch.first + row * view.side->lines.columns;
        vreal x[SEGMENTS];
        EVS_UNROLL
        for (int s = 0; s < SEGMENTS; s++) {
            const int column = s * EVS_SEGMENT + own;
            /* Past the row's end it reads the start again, so that no branch holds a load back. */
            x[s] = PLAIN ? load_grad(view, plain_place(first + (column < patch.width ? column : 0)))
                   : column < patch.width
                       ? load_edge_of_row(view.layouts, first + column, first + patch.width)
                       : vsplat(0);
        }
        vreal along = vsplat(0);
        EVS_UNROLL
        for (int s = 0; s < SEGMENTS; s++) {
            const vreal inside = s * EVS_SEGMENT + own < patch.width ? x[s] : vsplat(0);
            along = vfma(inside, inside, along);
            down[s] = vfma(inside, inside, down[s]);
        }
        const real sum = add_across_warp(along);
        if (own == 0)
            patch.row_parts[row] = sum;
    }
}

static __global__ void EVS_BLOCKS_IN_FLIGHT(EVS_REAL_BITS == 32 ? 2 : 1)
    patch_kernel(EVS_ARGUMENT evs_update_task task) {
    __shared__ __align__(16) real columns[EVS_SUM_COLUMNS];
    const evs_param_view view = start_block(&task);
    if (!view.step->update)
        return;
    const evs_patch patch = find_patch(&view.side->lines, block.tile.begin);
    vreal down[SEGMENTS] = {0, 0, 0, 0, 0, 0, 0, 0};
    const evs_dtype dtype = view.format.grad;
    if (has_plain_patches(view) && dtype == REAL_DTYPE)
        add_share<true>(with_dense_grad(view, REAL_DTYPE), patch, down);
    else if (EVS_REAL_BITS == 32 && has_plain_patches(view) && dtype == EVS_BF16)
        add_share<true>(with_dense_grad(view, EVS_BF16), patch, down);
    else if (EVS_REAL_BITS == 32 && has_plain_patches(view) && dtype == EVS_F16)
        add_share<true>(with_dense_grad(view, EVS_F16), patch, down);
    else
        add_share<false>(view, patch, down);
#pragma unroll 1
    for (unsigned warp = 0; warp < EVS_BAND_SHARES; warp++) {
        if (warp == threadIdx.x / WARP_THREADS) {
            EVS_UNROLL
            for (int s = 0; s < SEGMENTS; s++) {
                real *own = columns + s * EVS_SEGMENT + threadIdx.x % WARP_THREADS * LANES;
                vstore(own, warp ? vload(own) + down[s] : down[s]);
            }
        }
        __syncthreads();
    }
    for (int j = threadIdx.x; j < patch.width; j += EVS_BLOCK_THREADS)
        patch.column_parts[j] = columns[j];
}

static __global__ void __launch_bounds__(EVS_BLOCK_THREADS)
    lines_kernel(EVS_ARGUMENT evs_update_task task) {
    const evs_param_view view = start_block(&task);
    if (task.stage == EVS_STAGE_ROWS)
        run_row(view, block.tile.begin + threadIdx.x, task.shares);
    else
        run_column(view, block.tile.begin + threadIdx.x, task.shares);
}

static __global__ void __launch_bounds__(EVS_SUM_COLUMNS)
    totals_kernel(EVS_ARGUMENT evs_update_task task) {
    __shared__ double columns[EVS_SUM_COLUMNS];
    const evs_param_view view = start_block(&task);
    const int64_t rows = view.side->lines.rows;
    const double total = fold_sums(line_state(view.side, EVS_SLOT_ROWS) + block.tile.begin * rows,
                                   view.step->update ? rows : 0, columns);
    if (threadIdx.x == 0)
        row_totals(view.side)[block.tile.begin] = total;
}

static evs_status launch_lines(evs_context *context, const evs_update_task *task) {
    if (task->stage == EVS_STAGE_TOTALS)
        return launch(context, totals_kernel, {task->tiles.total, EVS_SUM_COLUMNS, true}, *task);
    return launch(context, task->stage == EVS_STAGE_PATCHES ? patch_kernel : lines_kernel,
                  {task->tiles.total, EVS_BLOCK_THREADS, true}, *task);
}

#endif
