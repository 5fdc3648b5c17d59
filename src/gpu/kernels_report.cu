/* The report in f32. It has a loop for several formats, and so a source of its own. */
#define EVS_REAL_BITS 32
#define EVS_SIMD_HEADER "simd/gpu.h"
#define LANES 8 /* so that the narrow formats too keep enough loads in flight */

#include "gpu/kernels/report.cuh"

evs_status evs_gpu_report_f32(evs_context *context, const evs_report_task *task) {
    return launch_report(context, task);
}
