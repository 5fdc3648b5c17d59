#ifndef EVS_GPU_KERNELS_UPDATE_CUH
#define EVS_GPU_KERNELS_UPDATE_CUH

#include "gpu/gpu.h"
#include "math/update.h"

static_assert(EVS_BLOCK_ELEMENTS == EVS_BLOCK_THREADS * LANES, "a thread takes one vector");

/* Registers are capped so that enough blocks, and with them enough loads, are in flight. */
constexpr int blocks_in_flight(evs_path path) {
    return path < EVS_PATH_DENSE ? 5 : path < EVS_PATH_DENSE_F64 ? 4 : 3;
}

template <evs_path PATH>
static __global__ void __launch_bounds__(EVS_BLOCK_THREADS, blocks_in_flight(PATH))
    update_kernel(EVS_ARGUMENT evs_update_task task) {
    const evs_tile tile = find_tile(&task.tiling, blockIdx.x);
    const evs_job *job = &task.jobs[tile.item];
    const evs_work work = {job, &task.turns[tile.item], task.layouts, path_format(PATH, job)};
    const int64_t index = tile.begin + threadIdx.x * LANES;
    /* Copies, whose fields are all fetched at once and which no store can alias. */
    const evs_job own_job = *job;
    const evs_turn own_turn = *work.turn;

    /* With no branch between them, all of a thread's loads are in flight together. */
    if (!work.format.strided && own_turn.update && own_turn.aligned &&
        index + LANES <= own_job.count)
        update_vector({&own_job, &own_turn, nullptr, work.format}, plain_place(index));
    else if (index < own_job.count && own_turn.update)
        update_vector(work, edge_place(index, own_job.count));
    else if (index < own_job.count && passes_through(work))
        pass_vector(work, edge_place(index, own_job.count));
}

template <evs_path PATH>
static evs_status launch_update(evs_context *context, const evs_update_task *task) {
    return launch(context, update_kernel<PATH>, task->tiling.tiles, *task);
}

#endif
