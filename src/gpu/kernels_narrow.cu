/* The update of the formats that have no f32 tensor. A thread needs more elements to fill its
 * 16-byte accesses. */
#define EVS_REAL_BITS 32
#define EVS_SIMD_HEADER "simd/gpu.h"
#define LANES EVS_NARROW_LANES

#include "gpu/kernels/update.cuh"

evs_status evs_gpu_update_narrow(evs_context *context, const evs_update_task *task) {
#define EVS_CASE(tuned, dtype, weights, moments)                                                   \
    if (task->variant == (tuned))                                                                  \
        return launch_update<tuned>(context, task);
    EVS_NARROW_FORMATS(EVS_CASE)
#undef EVS_CASE
    __builtin_unreachable();
}
