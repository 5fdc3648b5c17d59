#ifndef EVS_GPU_KERNELS_MATRICES_CUH
#define EVS_GPU_KERNELS_MATRICES_CUH

#include "gpu/gpu.h"
#include "math/step/matrix_update.h"

template <evs_matrix_stage STAGE>
EVS_CALLED void matrix_edge(const evs_matrix_task *task, int64_t index) {
    const evs_matrix_tile tile = find_matrix_tile(task, blockIdx.x);
    run_stage(task, STAGE, tile, piece_view(task, tile, EVS_VARIANT_STRIDED),
              edge_place(index, tile.piece->end));
}

/* One batch may mix formats, so the kernel chooses among the tuned ones itself. */
template <evs_matrix_stage STAGE>
static __global__ void EVS_BLOCKS_IN_FLIGHT(EVS_REAL_BITS == 32 ? 6 : 4)
    matrix_kernel(EVS_ARGUMENT evs_matrix_task task) {
    const evs_matrix_tile tile = find_matrix_tile(&task, blockIdx.x);
    const evs_piece *piece = tile.piece;
    const int64_t index = tile.begin + threadIdx.x * LANES;
    if (index >= piece->end)
        return;
#if EVS_REAL_BITS == 32
    const evs_param_step *step = &task.params.steps[piece->param];
    const evs_variant variant = task.params.descs[piece->param].variant;
    if (step->plain & (index % LANES == 0) & (index + LANES <= piece->end)) {
#define EVS_CASE(tuned, dtype, weights, moments)                                                   \
    if (EVS_HAS_LOOP(EVS_MUON, tuned) && variant == (tuned))                                       \
        return (void)run_stage(&task, STAGE, tile, piece_view(&task, tile, tuned),                 \
                               plain_place(index));
        EVS_TUNED_FORMATS(EVS_CASE)
#undef EVS_CASE
    }
#endif
    matrix_edge<STAGE>(&task, index);
}

static evs_status launch_matrix_stage(evs_context *context, const evs_matrix_task *task) {
    return launch(context,
                  task->stage == EVS_STAGE_PACK ? matrix_kernel<EVS_STAGE_PACK>
                                                : matrix_kernel<EVS_STAGE_APPLY>,
                  {task->tiles.total}, *task);
}

#endif
