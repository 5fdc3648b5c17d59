/* The kernels that compute in f64. */
#define EVS_REAL_BITS 64
#define EVS_SIMD_HEADER "simd/gpu.h"

#include "gpu/kernels/add.cuh"
#include "gpu/kernels/blend.cuh"
#include "gpu/kernels/checksum.cuh"
#include "gpu/kernels/compare.cuh"
#include "gpu/kernels/lines.cuh"
#include "gpu/kernels/matrices.cuh"
#include "gpu/kernels/prepare.cuh"
#include "gpu/kernels/random.cuh"
#include "gpu/kernels/report.cuh"
#include "gpu/kernels/sum.cuh"

evs_status evs_gpu_matrix_stage_f64(evs_context *context, const evs_matrix_task *task) {
    return launch_matrix_stage(context, task);
}

evs_status evs_gpu_random_f64(evs_context *context, const evs_random_task *task) {
    return launch_random(context, task);
}

evs_status evs_gpu_add_f64(evs_context *context, const evs_add_task *task) {
    return launch_add(context, task);
}

evs_status evs_gpu_blend_f64(evs_context *context, const evs_blend_task *task) {
    return launch_blend(context, task);
}

evs_status evs_gpu_lines_f64(evs_context *context, const evs_update_task *task) {
    return launch_lines(context, task);
}

evs_status evs_gpu_report_f64(evs_context *context, const evs_report_task *task) {
    return launch_report(context, task);
}
