/* The GPU's table: devices, memory and streams. */
#include <stdio.h>
#include <stdlib.h>

#include "gpu/gpu.h"
#include "gpu/update_shape.h"

evs_status evs_gpu_status(cudaError_t error, const char *doing) {
    if (error == cudaSuccess)
        return EVS_OK;
    (void)cudaGetLastError(); /* reported now, so it must not fail a later call */
    return EVS_FAIL(error == cudaErrorMemoryAllocation ? EVS_OUT_OF_MEMORY : EVS_DEVICE_ERROR,
                    EVS_GPU_RUNTIME " failed in %s: %s", doing, cudaGetErrorString(error));
}

static evs_status count_devices(int32_t *count) {
    int found = 0;
    const cudaError_t error = cudaGetDeviceCount(&found);
    *count = error == cudaSuccess ? found : 0;
    return means_no_gpu(error) ? check_driver(error) : evs_gpu_status(error, "looking for GPUs");
}

static evs_status open_gpu(evs_context *context, const evs_context_options *) {
    cudaDeviceProp properties;
    EVS_TRY(evs_gpu_status(cudaGetDeviceProperties(&properties, context->device.index),
                           "reading the GPU's properties"));
    snprintf(context->name, sizeof context->name, "%s", properties.name);
    name_isa(properties, context->isa, sizeof context->isa);
    const device_scope scope(context);
    evs_gpu_abilities can = {};
    EVS_TRY(evs_gpu_check_kernels(context, &can));
    context->state = evs_host_alloc(1, sizeof(evs_gpu));
    if (!context->state)
        return EVS_OUT_OF_MEMORY;
    gpu_of(context)->can = can;
    gpu_of(context)->multiprocessors = properties.multiProcessorCount;
    return EVS_OK;
}

static evs_status load_products(evs_context *context) {
#ifdef EVS_HAVE_HOPPER
    const device_scope scope(context);
    const relaxed_capture allowed;
    gpu_of(context)->has_product = strcmp(context->isa, "sm_90") == 0 && evs_hopper_load();
#endif
    return evs_gpu_load_blas(context);
}

/* Its copies take rows of whole 16 bytes. */
static bool has_product(const evs_context *context, int64_t side, int64_t other_side) {
    return gpu_of(context)->has_product && side % 8 == 0 && other_side % 8 == 0;
}

static void close_gpu(evs_context *context) {
    evs_gpu_close_blas(context);
    free(context->state);
}

static int32_t threads(const evs_context *) {
    return 0;
}

static void *allocate(evs_context *context, size_t bytes) {
    const device_scope scope(context);
    const relaxed_capture allowed;
    void *memory = nullptr;
    return evs_gpu_status(cudaMalloc(&memory, bytes), "allocating") == EVS_OK ? memory : nullptr;
}

/* cudaFree waits for the work that is queued. */
static void release(evs_context *context, void *memory) {
    const device_scope scope(context);
    const relaxed_capture allowed;
    if (cudaFree(memory) != cudaSuccess)
        (void)cudaGetLastError();
}

static evs_status copy(evs_context *context, void *to, const void *from, size_t bytes) {
    const device_scope scope(context);
    return evs_gpu_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_of(context)),
                          "a copy");
}

static evs_status synchronize(evs_context *context) {
    const device_scope scope(context);
    return evs_gpu_status(cudaStreamSynchronize(stream_of(context)), "the stream's work");
}

static bool capturing(evs_context *context) {
    if (!context->stream)
        return false; /* the default stream can't be captured */
    const device_scope scope(context);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    return cudaStreamIsCapturing(stream_of(context), &status) == cudaSuccess &&
           status != cudaStreamCaptureStatusNone;
}

/* Long blocks would leave most of the GPU idle at the end of a short launch. */
static int64_t update_tile(evs_variant variant, int64_t elements) {
    const int64_t rounds = elements < 1 << 26 ? 1 : most_rounds(variant);
    return rounds * update_lanes(variant) * EVS_BLOCK_THREADS;
}

template <int FIRST = 0>
static evs_status by_variant(evs_context *context, const evs_update_task *task) {
    if constexpr (FIRST + 1 < EVS_VARIANTS)
        if (task->variant != FIRST)
            return by_variant<FIRST + 1>(context, task);
    return task->stage == EVS_STAGE_UPDATE ? evs_gpu_update<evs_variant(FIRST)>(context, task)
                                           : evs_gpu_reduce<evs_variant(FIRST)>(context, task);
}

static evs_status reduce(evs_context *context, const evs_update_task *task) {
    if (task->stage == EVS_STAGE_TILES)
        return by_variant(context, task);
    return (task->variant >= EVS_VARIANT_DENSE_F64 ? evs_gpu_lines_f64 : evs_gpu_lines_f32)(context,
                                                                                            task);
}

static evs_status blend(evs_context *context, const evs_blend_task *task) {
    return (task->weight.values.dtype == EVS_F64 ? evs_gpu_blend_f64 : evs_gpu_blend_f32)(context,
                                                                                          task);
}

static evs_status matrix_stage(evs_context *context, const evs_matrix_task *task) {
    return (task->f64 ? evs_gpu_matrix_stage_f64 : evs_gpu_matrix_stage_f32)(context, task);
}

static evs_status report(evs_context *context, const evs_report_task *task) {
    return (task->f64 ? evs_gpu_report_f64 : evs_gpu_report_f32)(context, task);
}

static evs_status add(evs_context *context, const evs_add_task *task) {
    return (task->f64 ? evs_gpu_add_f64 : evs_gpu_add_f32)(context, task);
}

static evs_status generate(evs_context *context, const evs_random_task *task) {
    return (task->out.dtype == EVS_F64 ? evs_gpu_random_f64 : evs_gpu_random_f32)(context, task);
}

const evs_backend *evs_gpu_backend(void) {
    static const evs_backend backend = {
        .count_devices = count_devices,
        .open = open_gpu,
        .close = close_gpu,
        .threads = threads,
        .alloc = allocate,
        .free = release,
        .copy = copy,
        .send = evs_gpu_send,
        .synchronize = synchronize,
        .capturing = capturing,
        .bus = &evs_gpu_bus,
        .add = add,
        .sum = evs_gpu_sum,
        .fold = evs_gpu_fold,
        .prepare = evs_gpu_prepare,
        .update_tile = update_tile,
        .most_tiles = most_blocks(EVS_BLOCK_THREADS),
        .update = by_variant,
        .reduce = reduce,
        .conclude = evs_gpu_conclude,
        .matrix_stage = matrix_stage,
        .rescale = evs_gpu_rescale,
        .normalise_rows = evs_gpu_normalise_rows,
        .report = report,
        .checksum = evs_gpu_checksum,
        .norm = evs_gpu_norm,
        .compare = evs_gpu_compare,
        .fill = evs_gpu_fill,
        .convert = evs_gpu_convert,
        .blend = blend,
        .random = generate,
        .load_blas = load_products,
        .matmul = evs_gpu_matmul,
        .has_product = has_product,
#ifdef EVS_HAVE_HOPPER
        .product = evs_hopper_product,
#else
        .product = nullptr,
#endif
    };
    return &backend;
}
