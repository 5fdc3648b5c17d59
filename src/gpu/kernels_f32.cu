/* The kernels that compute in f32, or in nothing. */
#define EVS_REAL_BITS 32
#define EVS_SIMD_HEADER "simd/gpu.h"

#include "gpu/kernels/add.cuh"
#include "gpu/kernels/blend.cuh"
#include "gpu/kernels/convert.cuh"
#include "gpu/kernels/fill.cuh"
#include "gpu/kernels/lines.cuh"
#include "gpu/kernels/matrices.cuh"
#include "gpu/kernels/random.cuh"
#include "gpu/kernels/rescale.cuh"
#include "gpu/kernels/row_norms.cuh"
#include "gpu/kernels/send.cuh"

evs_status evs_gpu_check_kernels(const evs_context *context, evs_gpu_abilities *can) {
    cudaFuncAttributes attributes = {};
    const cudaError_t error =
        cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(fill_dense_kernel));
    *can = abilities_of(attributes);
    const evs_status status = evs_gpu_status(error, "loading the kernels");
    if (means_no_compiler(error))
        return EVS_FAIL(
            EVS_UNAVAILABLE,
            "options.device: this build has no machine code for %s (%s), and the driver "
            "can't compile it (%s); update the driver, or build with " EVS_GPU_BUILD_OPTION "=%s",
            context->name, context->isa, cudaGetErrorString(error), architecture_of(context->isa));
    if (error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction)
        return status;
    return EVS_FAIL(
        EVS_UNAVAILABLE,
        "options.device: this build has no code for %s (%s); build it with " EVS_GPU_BUILD_OPTION
        "=%s",
        context->name, context->isa, architecture_of(context->isa));
}

evs_status evs_gpu_matrix_stage_f32(evs_context *context, const evs_matrix_task *task) {
    return launch_matrix_stage(context, task);
}

evs_status evs_gpu_random_f32(evs_context *context, const evs_random_task *task) {
    return launch_random(context, task);
}

evs_status evs_gpu_add_f32(evs_context *context, const evs_add_task *task) {
    return launch_add(context, task);
}

evs_status evs_gpu_blend_f32(evs_context *context, const evs_blend_task *task) {
    return launch_blend(context, task);
}

evs_status evs_gpu_lines_f32(evs_context *context, const evs_update_task *task) {
    return launch_lines(context, task);
}
