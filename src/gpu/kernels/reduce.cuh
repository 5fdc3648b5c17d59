/* The sums over the tiles of a tensor. A block holds one row of a tile. */
#ifndef EVS_GPU_KERNELS_REDUCE_CUH
#define EVS_GPU_KERNELS_REDUCE_CUH

#include "gpu/kernels/block_sums.cuh"
#include "gpu/kernels/block_tables.cuh"

/* A call, as an update's edge is. */
template <evs_variant VARIANT, evs_rule REDUCER>
EVS_CALLED evs_sums reduce_edge(const evs_layout *layouts, int64_t index, int64_t end,
                                evs_sums sums) {
    const evs_param_view view = block_view(layouts, VARIANT, family_of(REDUCER));
#pragma unroll 1
    for (; index < end; index += EVS_SUM_COLUMNS)
        reduce_vectors(view, REDUCER, edge_place(index, end), 1, &sums);
    return sums;
}

template <evs_variant VARIANT, evs_rule REDUCER>
static __global__ void __launch_bounds__(EVS_SUM_COLUMNS / LANES, EVS_REAL_BITS == 32 ? 4 : 2)
    reduce_kernel(EVS_ARGUMENT evs_update_task task) {
    /* Backward, so that what the update needs first is still in the L2 cache. */
    fetch_tables<true>(&task, gridDim.x - 1 - blockIdx.x);
    let_next_start();
    evs_param_view view = block_view(task.params.layouts, VARIANT, family_of(REDUCER));
    if (!view.step->update)
        return;
    if (REDUCER != EVS_ADAFACTOR) /* the others always have the moments that they read */
        view.moments = moment_bits(schema_of(REDUCER), true);
    const int64_t end = min_i64(block.tile.begin + EVS_REDUCE_TILE, view.desc->count);
    int64_t index = block.tile.begin + threadIdx.x * LANES;
    evs_sums sums = {{0, 0, 0, 0}};
    if (is_plain(view)) {
        /* Adafactor reads the fewest bytes, and so needs more rows to keep memory busy. */
        constexpr int ROWS = VARIANT >= EVS_VARIANT_DENSE ? 1 : REDUCER == EVS_ADAFACTOR ? 4 : 2;
#pragma unroll 1
        for (; index + (ROWS - 1) * EVS_SUM_COLUMNS + LANES <= end;
             index += ROWS * EVS_SUM_COLUMNS) {
            EVS_UNROLL
            for (int row = 0; row < ROWS; row++)
                reduce_vectors(as_plain(view), REDUCER, plain_place(index + row * EVS_SUM_COLUMNS),
                               1, &sums);
        }
    }
    if (index < end)
        sums = reduce_edge<VARIANT, REDUCER>(task.params.layouts, index, end, sums);
    const real total = add_across_block(sums, count_sums(REDUCER));
    if (const int i = threadIdx.x; i < count_sums(REDUCER))
        store_tile_total(view, block.tile.begin, i, total);
}

template <evs_variant VARIANT>
evs_status evs_gpu_reduce(evs_context *context, const evs_update_task *task) {
#define EVS_CASE(value, name, sums, reads)                                                         \
    if constexpr (EVS_HAS_LOOP(value, VARIANT))                                                    \
        if (task->family == (value))                                                               \
            return launch(context, reduce_kernel<VARIANT, value>,                                  \
                          {task->tiles.total, EVS_SUM_COLUMNS / LANES, true}, *task);
    EVS_REDUCERS(EVS_CASE)
#undef EVS_CASE
    return EVS_FAIL(EVS_DEVICE_ERROR, "no kernel sums for the rule %d in this format",
                    task->family);
}

#endif
