/* A block's own copy of what the tables say of its parameter. */
#ifndef EVS_GPU_KERNELS_BLOCK_TABLES_CUH
#define EVS_GPU_KERNELS_BLOCK_TABLES_CUH

#include "gpu/gpu.h"
#include "math/step/lines.h"

/* All that a block reads but the data. */
struct block_tables {
    evs_param_desc desc;
    evs_param_step step;
    evs_side_desc side;
    evs_tile tile;
};

static __shared__ block_tables block;

/* Another update lets this one start once the prepare kernel is done, and shares no tensor with it.
 * One block waits for it all the same, so that the end of this kernel is the end of both. */
EVS_INLINE void wait_for_prepare(const evs_update_task *task) {
    if (!task->follows_update || blockIdx.x == gridDim.x - 1)
        wait_for_previous();
}

/* While memory is busy, each read of the tables takes half a microsecond, and they would follow one
 * another. So a few threads fetch them all at once. */
template <bool WITH_SIDE>
EVS_INLINE void fetch_tables(const evs_update_task *task, int64_t n) {
    enum {
        STEP = offsetof(block_tables, step) / sizeof(int4),
        SIDE = offsetof(block_tables, side) / sizeof(int4),
        END = WITH_SIDE ? offsetof(block_tables, tile) / sizeof(int4) : size_t{SIDE}
    };
    if (threadIdx.x < END) {
        const evs_tile tile = find_tile(&task->tiling, nth_in(&task->tiles, n));
        const int4 *from =
            threadIdx.x < STEP ? reinterpret_cast<const int4 *>(&task->params.descs[tile.item])
            : !WITH_SIDE || threadIdx.x < SIDE
                ? reinterpret_cast<const int4 *>(&task->params.steps[tile.item]) - STEP
                : reinterpret_cast<const int4 *>(&task->params.sides[tile.item]) - SIDE;
        wait_for_prepare(task);
        reinterpret_cast<int4 *>(&block)[threadIdx.x] = from[threadIdx.x];
        if (threadIdx.x == 0)
            block.tile = tile;
    }
    wait_for_prepare(task);
    __syncthreads();
}

EVS_INLINE evs_param_view block_view(const evs_layout *layouts, evs_variant variant,
                                     evs_rule family) {
    return make_view(&block.desc, &block.side, &block.step, layouts, variant, family);
}

/* Whether the block may take plain places, with the view that as_plain gives. */
EVS_INLINE bool is_plain(evs_param_view view) {
    return !view.format.strided & view.step->plain &
           (view.family != EVS_ADAFACTOR || has_plain_lines(view));
}

EVS_INLINE evs_param_view as_plain(evs_param_view view) {
    return view.family == EVS_ADAFACTOR ? with_plain_lines(view) : view;
}

#endif
