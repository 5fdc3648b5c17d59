/* A block holds one row of a tile. One launch takes all formats, and chooses among them itself. */
#ifndef EVS_GPU_KERNELS_REPORT_CUH
#define EVS_GPU_KERNELS_REPORT_CUH

#include "gpu/kernels/block_sums.cuh"
#include "gpu/kernels/block_tables.cuh"
#include "gpu/update_shape.h"
#include "math/step/report.h"

/* A call, as an update's edge is. */
EVS_CALLED evs_sums report_edge(const evs_layout *layouts, evs_report_item item, int64_t index,
                                int64_t end, evs_sums sums) {
    const evs_param_view view =
        block_view(layouts, EVS_VARIANT_STRIDED, static_cast<evs_rule>(item.family));
#pragma unroll 1
    for (; index < end; index += EVS_SUM_COLUMNS)
        report_vectors(view, edge_place(index, end), 1, item.direction_size, &sums);
    return sums;
}

/* Several rows at a time, to keep memory busy. Returns where it stopped. */
template <evs_variant VARIANT>
EVS_INLINE int64_t report_rows(int64_t index, int64_t end, evs_sums *sums) {
    constexpr int ROWS = is_narrow(VARIANT) ? 4 : 2;
    const evs_param_view view = plain_view(block_view(nullptr, VARIANT, EVS_ADAM), VARIANT);
#pragma unroll 1
    for (; index + (ROWS - 1) * EVS_SUM_COLUMNS + LANES <= end; index += ROWS * EVS_SUM_COLUMNS) {
        EVS_UNROLL
        for (int row = 0; row < ROWS; row++)
            report_vectors(view, plain_place(index + row * EVS_SUM_COLUMNS), 1, 0, sums);
    }
    return index;
}

static __global__ void __launch_bounds__(EVS_SUM_COLUMNS / LANES, EVS_REAL_BITS == 32 ? 4 : 2)
    report_kernel(EVS_ARGUMENT evs_report_task task) {
    const evs_tile tile = find_tile(&task.tiling, blockIdx.x);
    if (!takes_param(&task, tile.item))
        return;
    const evs_report_item item = task.items[tile.item];
    if (threadIdx.x == 0) {
        block.desc = task.params.descs[tile.item];
        block.step = task.params.steps[tile.item];
        if (task.params.sides)
            block.side = task.params.sides[tile.item];
        prepare_replay(&block.step, &block.desc, item);
    }
    __syncthreads();
    const int64_t end = min_i64(tile.begin + task.tiling.tile_size, block.desc.count);
    int64_t index = tile.begin + threadIdx.x * LANES;
    evs_sums sums = {{0, 0, 0, 0}};
#if EVS_REAL_BITS == 32
#define EVS_CASE(tuned)                                                                            \
    if (block.step.plain && block.desc.variant == (tuned))                                         \
        index = report_rows<tuned>(index, end, &sums);
    EVS_REPORT_VARIANTS(EVS_CASE)
#undef EVS_CASE
#endif
    if (index < end)
        sums = report_edge(task.params.layouts, item, index, end, sums);
    const real total = add_across_block(sums, EVS_REPORT_SUMS);
    if (threadIdx.x < EVS_REPORT_SUMS)
        task.tile_sums[int64_t{blockIdx.x} * EVS_REPORT_SUMS + threadIdx.x] = total;
}

static evs_status launch_report(evs_context *context, const evs_report_task *task) {
    return launch(context, report_kernel, {task->tiling.tiles, EVS_SUM_COLUMNS / LANES}, *task);
}

#endif
