/* The state of a GPU context, launches, and what the back end's files call of each other. */
#ifndef EVS_GPU_GPU_H
#define EVS_GPU_GPU_H

#include "base/error.h"
#include "gpu/vendor.h"
#include "simd/gpu/intrinsics.h"
#include "tasks/backend.h"

/* A thread takes one vector. Small blocks without a loop keep the memory busiest. */
enum { EVS_BLOCK_THREADS = 256, EVS_BLOCK_ELEMENTS = 4 * EVS_BLOCK_THREADS };

/* Asks the compiler to leave registers for so many blocks on a multiprocessor. */
#define EVS_BLOCKS_IN_FLIGHT(blocks)                                                               \
    __launch_bounds__(EVS_BLOCK_THREADS, resident_blocks(EVS_BLOCK_THREADS, blocks))

struct evs_gpu_blas;

struct evs_gpu {
    evs_gpu_abilities can;
    int multiprocessors;
    bool has_product;   /* it is loaded with the BLAS */
    evs_gpu_blas *blas; /* NULL until it is loaded */
};

inline evs_gpu *gpu_of(const evs_context *context) {
    return static_cast<evs_gpu *>(context->state);
}

inline cudaStream_t stream_of(const evs_context *context) {
    return static_cast<cudaStream_t>(context->stream);
}

/* Makes the context's device current while it lives. If that fails, so does the next call. */
class device_scope {
  public:
    explicit device_scope(const evs_context *context)
        : switched(enter_device(context->device.index, &previous)) {}
    ~device_scope() {
        if (switched)
            leave_device(previous);
    }
    device_scope(const device_scope &) = delete;
    device_scope &operator=(const device_scope &) = delete;

  private:
    current_device previous;
    bool switched;
};

/* Lets this thread allocate and free while any graph is being captured. */
class relaxed_capture {
  public:
    relaxed_capture() {
        (void)cudaThreadExchangeStreamCaptureMode(&mode);
    }
    ~relaxed_capture() {
        (void)cudaThreadExchangeStreamCaptureMode(&mode);
    }
    relaxed_capture(const relaxed_capture &) = delete;
    relaxed_capture &operator=(const relaxed_capture &) = delete;

  private:
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
};

/* backend.cu */
evs_status evs_gpu_status(cudaError_t error, const char *doing);

struct launch_shape {
    int64_t blocks;
    int threads = EVS_BLOCK_THREADS;
    bool chained = false; /* it follows a kernel of ours, and calls wait_for_previous() */
    int shared_bytes = 0;
};

template <typename Task>
evs_status launch(evs_context *context, void (*kernel)(Task), launch_shape shape,
                  const Task &task) {
    static_assert(sizeof task <= EVS_GPU_ARGUMENT_BYTES + 16, "too large for an argument");
    /* In time only for a call's first write. For later ones, see evs_check_tiles. */
    EVS_REQUIRE(shape.blocks <= most_blocks(shape.threads),
                "the tensors are too large for one launch");
    const device_scope scope(context);
    void *arguments[] = {const_cast<Task *>(&task)};
    return evs_gpu_status(launch_kernel(reinterpret_cast<const void *>(kernel), shape.blocks,
                                        shape.threads, shape.shared_bytes, arguments,
                                        stream_of(context),
                                        shape.chained && gpu_of(context)->can.chained_launches),
                          "launching a kernel");
}

inline int64_t blocks_for(int64_t count, int64_t per_block) {
    return (count + per_block - 1) / per_block;
}

/* kernels_f32.cu */
evs_status evs_gpu_check_kernels(const evs_context *context, evs_gpu_abilities *can);
evs_status evs_gpu_matrix_stage_f32(evs_context *context, const evs_matrix_task *task);
evs_status evs_gpu_add_f32(evs_context *context, const evs_add_task *task);
evs_status evs_gpu_blend_f32(evs_context *context, const evs_blend_task *task);
evs_status evs_gpu_lines_f32(evs_context *context, const evs_update_task *task);
evs_status evs_gpu_random_f32(evs_context *context, const evs_random_task *task);
evs_status evs_gpu_fill(evs_context *context, const evs_fill_task *task);
evs_status evs_gpu_convert(evs_context *context, const evs_convert_task *task);
evs_status evs_gpu_rescale(evs_context *context, const evs_rescale_task *task);
evs_status evs_gpu_normalise_rows(evs_context *context, const evs_rows_task *task);
evs_status evs_gpu_send(evs_context *context, void *to, const void *from_host, size_t bytes);

/* kernels_report.cu */
evs_status evs_gpu_report_f32(evs_context *context, const evs_report_task *task);

/* kernels_update.cu.in */
template <evs_variant VARIANT>
evs_status evs_gpu_update(evs_context *context, const evs_update_task *task);
template <evs_variant VARIANT>
evs_status evs_gpu_reduce(evs_context *context, const evs_update_task *task);

/* kernels_f64.cu */
evs_status evs_gpu_matrix_stage_f64(evs_context *context, const evs_matrix_task *task);
evs_status evs_gpu_add_f64(evs_context *context, const evs_add_task *task);
evs_status evs_gpu_blend_f64(evs_context *context, const evs_blend_task *task);
evs_status evs_gpu_lines_f64(evs_context *context, const evs_update_task *task);
evs_status evs_gpu_random_f64(evs_context *context, const evs_random_task *task);
evs_status evs_gpu_report_f64(evs_context *context, const evs_report_task *task);
evs_status evs_gpu_checksum(evs_context *context, const evs_checksum_task *task);
evs_status evs_gpu_prepare(evs_context *context, const evs_prepare_task *task);
evs_status evs_gpu_conclude(evs_context *context, const evs_prepare_task *task);
evs_status evs_gpu_sum(evs_context *context, const evs_sum_task *task);
evs_status evs_gpu_fold(evs_context *context, const evs_fold_task *task);
evs_status evs_gpu_norm(evs_context *context, const evs_norm_task *task);
evs_status evs_gpu_compare(evs_context *context, const evs_compare_task *task);

/* bus.cu */
extern evs_bus evs_gpu_bus; /* not const, or hipcc would want it on the device too */

/* blas.cu */
evs_status evs_gpu_load_blas(evs_context *context);
evs_status evs_gpu_matmul(evs_context *context, const evs_matmul_task *task);
void evs_gpu_close_blas(evs_context *context);

/* hopper/product.cu, if the build has EVS_HAVE_HOPPER. The first is for the current device. */
bool evs_hopper_load();
evs_status evs_hopper_product(evs_context *context, const evs_product_task *task);

#endif
