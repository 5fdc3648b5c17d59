#ifndef EVS_GPU_KERNELS_UPDATE_CUH
#define EVS_GPU_KERNELS_UPDATE_CUH

#include "gpu/gpu.h"
#include "gpu/update_shape.h"
#include "math/step/update.h"

/* Registers are capped so that enough blocks, and with them enough loads, are in flight. */
constexpr int blocks_in_flight(evs_variant variant) {
    return variant >= EVS_VARIANT_DENSE_F64                     ? 3
           : variant >= EVS_VARIANT_DENSE || is_narrow(variant) ? 4
                                                                : 6;
}

/* All that a block reads but the data. */
struct block_tables {
    evs_param_desc desc;
    evs_param_step step;
    evs_tile tile;
};

static __shared__ block_tables block;

/* Tails, misalignment, strides and skipped steps. As a call, it leaves the registers of the common
 * case alone. */
template <evs_variant VARIANT, evs_rule FAMILY>
EVS_CALLED void update_edge(const evs_layout *layouts, int64_t index) {
    const evs_param_view view = make_view(&block.desc, &block.step, layouts, VARIANT, FAMILY);
    if (view.step->update)
        update_span(view, edge_place(index, view.desc->count));
    else if (passes_through(view))
        pass_vector(view, edge_place(index, view.desc->count));
}

/* With the usual number of moments a constant, no branch lies between a thread's loads. */
template <evs_variant VARIANT, evs_rule FAMILY>
EVS_INLINE void update_plain(evs_param_view view, int64_t index) {
    const int usual = count_moments(schema_of(FAMILY), false);
    const bool fixed = usual == count_moments(schema_of(FAMILY), true);
    if (fixed || (VARIANT < EVS_VARIANT_DENSE && usual > 0 && view.moments == usual)) {
        view.moments = usual;
        update_span(view, plain_place(index));
    } else {
        update_span(view, plain_place(index));
    }
}

/* Another update lets this one start once the prepare kernel is done, and shares no tensor with it.
 * One block waits for it all the same, so that the end of this kernel is the end of both. */
EVS_INLINE void wait_for_prepare(const evs_update_task *task) {
    if (!task->follows_update || blockIdx.x == gridDim.x - 1)
        wait_for_previous();
}

/* While memory is busy, each read of the tables takes half a microsecond, and they would follow one
 * another. So a few threads fetch them all at once. */
EVS_INLINE void fetch_tables(const evs_update_task *task) {
    enum {
        DESC = sizeof(evs_param_desc) / sizeof(int4),
        STEP = sizeof(evs_param_step) / sizeof(int4)
    };
    if (threadIdx.x < DESC + STEP) {
        const evs_tile tile = find_tile(&task->tiling, nth_in(&task->tiles, blockIdx.x));
        const int4 *from =
            threadIdx.x < DESC
                ? reinterpret_cast<const int4 *>(&task->params.descs[tile.item])
                : reinterpret_cast<const int4 *>(&task->params.steps[tile.item]) - DESC;
        wait_for_prepare(task);
        reinterpret_cast<int4 *>(&block)[threadIdx.x] = from[threadIdx.x];
        if (threadIdx.x == 0)
            block.tile = tile;
    }
    wait_for_prepare(task);
    __syncthreads();
}

template <evs_variant VARIANT, evs_rule FAMILY>
static __global__ void EVS_BLOCKS_IN_FLIGHT(blocks_in_flight(VARIANT))
    update_kernel(EVS_ARGUMENT evs_update_task task) {
    constexpr int ROUND = LANES * EVS_BLOCK_THREADS;
    fetch_tables(&task);
    let_next_start();
    const evs_param_view view =
        make_view(&block.desc, &block.step, task.params.layouts, VARIANT, FAMILY);
    const bool plain = !view.format.strided & view.step->plain;
    int64_t index = block.tile.begin + threadIdx.x * LANES;
    if constexpr (most_rounds(VARIANT) > 1) {
        const int64_t end = min_i64(block.tile.begin + task.tiling.tile_size, view.desc->count);
#pragma unroll 1
        for (; plain & (index + LANES <= end); index += ROUND)
            update_plain<VARIANT, FAMILY>(view, index);
#pragma unroll 1
        for (; index < end; index += ROUND)
            update_edge<VARIANT, FAMILY>(task.params.layouts, index);
    } else if (plain & (index + LANES <= view.desc->count)) {
        update_plain<VARIANT, FAMILY>(view, index);
    } else if (index < view.desc->count) {
        update_edge<VARIANT, FAMILY>(task.params.layouts, index);
    }
}

/* Only SGD can be without a moment. */
constexpr bool has_kernel(evs_variant variant, evs_rule rule, evs_rule family) {
    return rule == family && (variant != EVS_VARIANT_F32_BARE || rule == EVS_SGD);
}

template <evs_variant VARIANT>
evs_status evs_gpu_update(evs_context *context, const evs_update_task *task) {
#define EVS_CASE(value, name, of_family)                                                           \
    if constexpr (has_kernel(VARIANT, value, of_family))                                           \
        if (task->family == (value))                                                               \
            return launch(context, update_kernel<VARIANT, value>,                                  \
                          {task->tiles.total, EVS_BLOCK_THREADS, true}, *task);
    EVS_FORMULAS(EVS_CASE)
#undef EVS_CASE
    return EVS_FAIL(EVS_DEVICE_ERROR, "no kernel updates the rule %d in this format", task->family);
}

#endif
