#ifndef EVS_GPU_KERNELS_UPDATE_CUH
#define EVS_GPU_KERNELS_UPDATE_CUH

#include "gpu/gpu.h"
#include "gpu/update_shape.h"
#include "math/update.h"

/* Registers are capped so that enough blocks, and with them enough loads, are in flight. */
constexpr int blocks_in_flight(evs_path path) {
    return path >= EVS_PATH_DENSE_F64 ? 3 : path >= EVS_PATH_DENSE || is_narrow(path) ? 4 : 6;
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

/* With Adam's two moments a constant, no branch lies between a thread's loads. */
template <evs_path PATH>
EVS_INLINE void update_plain(evs_work work, int64_t index) {
    if (PATH < EVS_PATH_DENSE && work.moments == 2) {
        work.moments = 2;
        update_span(work, plain_place(index));
    } else {
        update_span(work, plain_place(index));
    }
}

/* Another path's update lets this one start once the turns are there, and shares no tensor with it.
 * One block waits for it all the same, so that the end of this kernel is the end of both. */
EVS_INLINE void wait_for_turns(const evs_update_task *task) {
    if (!task->follows_update || blockIdx.x == gridDim.x - 1)
        wait_for_previous();
}

/* All that a block reads but the data. */
struct briefing {
    evs_job job;
    evs_turn turn;
    evs_tile tile;
};

/* While memory is busy, each read of the tables takes half a microsecond, and they would follow one
 * another. So a few threads fetch them all at once. */
EVS_INLINE void brief(const evs_update_task *task, briefing *block) {
    enum { JOB = sizeof(evs_job) / sizeof(int4), TURN = sizeof(evs_turn) / sizeof(int4) };
    if (threadIdx.x < JOB + TURN) {
        const evs_tile tile = find_tile(&task->tiling, blockIdx.x);
        const int4 *from = threadIdx.x < JOB
                               ? reinterpret_cast<const int4 *>(&task->jobs[tile.item])
                               : reinterpret_cast<const int4 *>(&task->turns[tile.item]) - JOB;
        wait_for_turns(task);
        reinterpret_cast<int4 *>(block)[threadIdx.x] = from[threadIdx.x];
        if (threadIdx.x == 0)
            block->tile = tile;
    }
    wait_for_turns(task);
    __syncthreads();
}

template <evs_path PATH>
static __global__ void __launch_bounds__(EVS_BLOCK_THREADS, blocks_in_flight(PATH))
    update_kernel(EVS_ARGUMENT evs_update_task task) {
    constexpr int ROUND = LANES * EVS_BLOCK_THREADS;
    __shared__ briefing block;
    brief(&task, &block);
    let_next_start();
    const evs_work work = make_work(&block.job, &block.turn, task.layouts, PATH);
    const bool plain = !work.format.strided & work.turn->plain;
    int64_t index = block.tile.begin + threadIdx.x * LANES;
    if constexpr (most_rounds(PATH) > 1) {
        const int64_t end = min_i64(block.tile.begin + task.tiling.tile_size, work.job->count);
#pragma unroll 1
        for (; plain & (index + LANES <= end); index += ROUND)
            update_plain<PATH>(work, index);
#pragma unroll 1
        for (; index < end; index += ROUND)
            update_edge<PATH>(&task, block.tile.item, index);
    } else if (plain & (index + LANES <= work.job->count)) {
        update_plain<PATH>(work, index);
    } else if (index < work.job->count) {
        update_edge<PATH>(&task, block.tile.item, index);
    }
}

template <evs_path PATH>
static evs_status launch_update(evs_context *context, const evs_update_task *task) {
    static_assert(LANES == update_lanes(PATH), "the tiles are cut for another source");
    return launch(context, update_kernel<PATH>, {task->tiling.tiles, EVS_BLOCK_THREADS, true},
                  *task);
}

#endif
