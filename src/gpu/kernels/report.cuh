/* A block holds one row of a tile. One launch takes all formats, and chooses among them itself. */
#ifndef EVS_GPU_KERNELS_REPORT_CUH
#define EVS_GPU_KERNELS_REPORT_CUH

#include "gpu/kernels/block_sums.cuh"
#include "gpu/kernels/block_tables.cuh"
#include "math/step/report.h"

/* A call, as an update's edge is. */
EVS_CALLED evs_sums report_edge(const evs_layout *layouts, evs_report_item item, int64_t index,
                                int64_t end, evs_sums sums) {
    const evs_param_view view =
        block_view(layouts, EVS_VARIANT_STRIDED, static_cast<evs_rule>(item.family));
#pragma unroll 1
    for (; index < end; index += EVS_SUM_COLUMNS)
        report_vectors(view, edge_place(index, end), 1, item.direction_size, &sums, &sums);
    return sums;
}

/* Returns where it stopped. */
template <evs_variant VARIANT, bool ONLY_ADAM>
EVS_INLINE int64_t report_rows(evs_report_item item, int64_t index, int64_t end, evs_sums *sums) {
    const evs_param_view given = block_view(nullptr, VARIANT, static_cast<evs_rule>(item.family));
    if (!given.step->plain || !suits_loop(given, VARIANT, ONLY_ADAM))
        return index;
    const evs_param_view view = plain_view(given, VARIANT, ONLY_ADAM);
    /* A copy can stay in registers, and the counts need only one each. */
    evs_sums squares = *sums;
    real moved = 0, lost = 0;
#pragma unroll 1
    for (; index + LANES <= end; index += EVS_SUM_COLUMNS) {
        evs_sums counts = {{0, 0, -0.0, -0.0}}; /* adding to which costs nothing */
        report_vectors(view, plain_place(index), 1, item.direction_size, &squares, &counts);
        moved += add_in_pairs<LANES>(counts.values[EVS_REPORT_MOVED].lane);
        lost += add_in_pairs<LANES>(counts.values[EVS_REPORT_LOST].lane);
    }
    sums->values[EVS_REPORT_WEIGHT] = squares.values[EVS_REPORT_WEIGHT];
    sums->values[EVS_REPORT_UPDATE] = squares.values[EVS_REPORT_UPDATE];
    sums->values[EVS_REPORT_MOVED][0] += moved;
    sums->values[EVS_REPORT_LOST][0] += lost;
    return index;
}

static __global__ void __launch_bounds__(EVS_SUM_COLUMNS / LANES, EVS_REAL_BITS == 32 ? 6 : 2)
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
#define EVS_CASE(variant, only_adam)                                                               \
    index = report_rows<variant, only_adam>(item, index, end, &sums);
#if EVS_REAL_BITS == 32
    EVS_REPORT_LOOPS(EVS_CASE)
#endif
    EVS_CASE(EVS_VARIANT_DENSE, false)
#undef EVS_CASE
    if (index < end)
        sums = report_edge(task.params.layouts, item, index, end, sums);
    const real total = add_across_block(sums, EVS_REPORT_SUMS);
    if (threadIdx.x < EVS_REPORT_SUMS)
        task.tile_sums[threadIdx.x * task.tiling.tiles + blockIdx.x] = total;
}

static evs_status launch_report(evs_context *context, const evs_report_task *task) {
    return launch(context, report_kernel, {task->tiling.tiles, EVS_SUM_COLUMNS / LANES}, *task);
}

#endif
