#ifndef EVS_GPU_KERNELS_UPDATE_CUH
#define EVS_GPU_KERNELS_UPDATE_CUH

#include "gpu/kernels/block_tables.cuh"
#include "gpu/update_shape.h"
#include "math/step/update.h"

/* Registers are capped so that enough blocks, and with them enough loads, are in flight. */
constexpr int blocks_in_flight(evs_variant variant) {
    return variant >= EVS_VARIANT_DENSE_F64                     ? 3
           : variant >= EVS_VARIANT_DENSE || is_narrow(variant) ? 4
                                                                : 6;
}

/* Tails, misalignment, strides and skipped steps. As a call, it leaves the registers of the common
 * case alone. */
template <evs_variant VARIANT, evs_rule FAMILY>
EVS_CALLED void update_edge(const evs_layout *layouts, int64_t index) {
    const evs_param_view view = block_view(layouts, VARIANT, FAMILY);
    if (view.step->update)
        update_span(view, edge_place(index, view.desc->count));
    else if (passes_through(view))
        pass_vector(view, edge_place(index, view.desc->count));
}

/* With the usual moments a constant, no branch lies between a thread's loads. */
template <evs_variant VARIANT, evs_rule FAMILY>
EVS_INLINE void update_plain(evs_param_view view, int64_t index) {
    const int always = moment_bits(schema_of(FAMILY), false);
    const int all = moment_bits(schema_of(FAMILY), true);
    const int usual = FAMILY == EVS_PRODIGY ? all : always;
    if (always == all || (VARIANT < EVS_VARIANT_DENSE && usual && view.moments == usual)) {
        view.moments = usual;
        update_span(view, plain_place(index));
    } else {
        update_span(view, plain_place(index));
    }
}

/* The tiles of a band of rows share it out as squares, so that a block reads whole lines of both
 * the weight and its transposed gradient. False if it must take its own elements after all. */
template <evs_variant VARIANT, evs_rule FAMILY>
EVS_INLINE bool update_square(evs_param_view view) {
    constexpr uint32_t SIDE = EVS_CROSSED_SIDE;
    static_assert(SIDE * SIDE == EVS_BLOCK_ELEMENTS, "a block takes one");
    const uint32_t columns = view.desc->columns, square = block.tile.begin / (SIDE * SIDE);
    const uint32_t top = square / (columns / SIDE) * SIDE;
    if (!view.step->plain | view.step->zero_grad |
        (int64_t{top + SIDE} * columns > view.desc->count))
        return false;
    const uint32_t row = top + threadIdx.x * LANES / SIDE;
    const uint32_t column = square % (columns / SIDE) * SIDE + threadIdx.x * LANES % SIDE;
    view.crossed_grad = int64_t{column} * view.desc->grad_pitch + row;
    __builtin_assume(view.crossed_grad >= 0);
    update_plain<VARIANT, FAMILY>(view, row * columns + column);
    return true;
}

template <evs_variant VARIANT, evs_rule FAMILY>
static __global__ void EVS_BLOCKS_IN_FLIGHT(blocks_in_flight(VARIANT))
    update_kernel(EVS_ARGUMENT evs_update_task task) {
    constexpr int ROUND = LANES * EVS_BLOCK_THREADS;
    fetch_tables<FAMILY == EVS_ADAFACTOR>(&task, blockIdx.x);
    let_next_start();
    const evs_param_view view = block_view(task.params.layouts, VARIANT, FAMILY);
    if constexpr (VARIANT == EVS_VARIANT_F32_CROSSED)
        if (update_square<VARIANT, FAMILY>(view))
            return;
    const bool plain = is_plain(view);
    int64_t index = block.tile.begin + threadIdx.x * LANES;
    if constexpr (most_rounds(VARIANT) > 1) {
        const int64_t end = min_i64(block.tile.begin + task.tiling.tile_size, view.desc->count);
#pragma unroll 1
        for (; plain & (index + LANES <= end); index += ROUND)
            update_plain<VARIANT, FAMILY>(as_plain(view), index);
#pragma unroll 1
        for (; index < end; index += ROUND)
            update_edge<VARIANT, FAMILY>(task.params.layouts, index);
    } else if (plain & (index + LANES <= view.desc->count)) {
        update_plain<VARIANT, FAMILY>(as_plain(view), index);
    } else if (index < view.desc->count) {
        update_edge<VARIANT, FAMILY>(task.params.layouts, index);
    }
}

template <evs_variant VARIANT>
evs_status evs_gpu_update(evs_context *context, const evs_update_task *task) {
#define EVS_CASE(value, name, of_family)                                                           \
    if constexpr ((value) == (of_family) && EVS_HAS_LOOP(value, VARIANT))                          \
        if (task->family == (value))                                                               \
            return launch(context, update_kernel<VARIANT, value>,                                  \
                          {task->tiles.total, EVS_BLOCK_THREADS, true}, *task);
    EVS_FORMULAS(EVS_CASE)
#undef EVS_CASE
    return EVS_FAIL(EVS_DEVICE_ERROR, "no kernel updates the rule %d in this format", task->family);
}

#endif
