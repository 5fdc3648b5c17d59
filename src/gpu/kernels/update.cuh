#ifndef EVS_GPU_KERNELS_UPDATE_CUH
#define EVS_GPU_KERNELS_UPDATE_CUH

#include "gpu/gpu.h"
#include "math/update.h"

#ifndef XBLOCKS
#define XBLOCKS 4
#endif
/* Registers are capped so that enough blocks, and with them enough loads, are in flight. */
constexpr int blocks_in_flight(evs_path path) {
    return LANES > 4 ? XBLOCKS : path < EVS_PATH_DENSE ? 6 : path < EVS_PATH_DENSE_F64 ? 4 : 3;
}

/* Tails, misalignment, strides and skipped steps. As a call, it leaves the registers of the common
 * case alone. */
template <evs_path PATH>
EVS_CALLED void update_edge(const evs_update_task *task, int64_t item, int64_t index) {
    const evs_work work = work_of(task, PATH, item);
    if (work.turn->update)
        update_span(work, edge_place(index, work.job->count));
    else if (passes_through(work))
        pass_vector(work, edge_place(index, work.job->count));
}

/* Where memory is narrow, instructions are scarce. A constant number of moments saves some. */
template <evs_path PATH>
EVS_INLINE void update_plain(evs_work work, int64_t index) {
    if (PATH < EVS_PATH_DENSE && work.format.moments == EVS_MOMENTS_INT8 && work.moments == 2) {
        work.moments = 2;
        update_span(work, plain_place(index));
    } else {
        update_span(work, plain_place(index));
    }
}

template <evs_path PATH>
static __global__ void __launch_bounds__(EVS_BLOCK_THREADS, blocks_in_flight(PATH))
    update_kernel(EVS_ARGUMENT evs_update_task task) {
    const evs_tile tile = find_tile(&task.tiling, blockIdx.x);
    const int64_t index = tile.begin + threadIdx.x * LANES;
    const int64_t count = task.jobs[tile.item].count;
    wait_for_previous();
    const evs_work work = work_of(&task, PATH, tile.item);
    /* With no branch between them, all of a thread's loads are in flight together. */
    if (!work.format.strided & work.turn->update & work.turn->aligned & (index + LANES <= count))
        update_plain<PATH>(work, index);
    else if (index < count)
        update_edge<PATH>(&task, tile.item, index);
}

template <evs_path PATH>
static evs_status launch_update(evs_context *context, const evs_update_task *task) {
    return launch(context, update_kernel<PATH>, {task->tiling.tiles, EVS_BLOCK_THREADS, true},
                  *task);
}

#endif
