/* cuBLAS or hipBLAS, loaded at first use. We declare the few names that are needed, so that neither
 * building nor loading evenstep needs it. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "gpu/gpu.h"
#include "gpu/vendor/find_function.h"

#ifdef __HIPCC__
#include "gpu/vendor/hipblas.h"
#else
#include "gpu/vendor/cublas.h"
#endif

/* Both vendors number them alike. */
enum blas_type : int { BLAS_F32 = 0, BLAS_F64 = 1, BLAS_F16 = 2, BLAS_BF16 = 14 };

struct evs_gpu_blas {
    void *library, *handle;
    void *stream; /* that the handle has */
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*set_mode)(void *handle, int mode);
    int (*set_stream)(void *handle, void *stream);
    const char *(*status_text)(int status);
    int (*gemm)(void *handle, int trans_a, int trans_b, int m, int n, int k, const void *alpha,
                const void *a, blas_type, int lda, long long stride_a, const void *b, blas_type,
                int ldb, long long stride_b, const void *beta, void *c, blas_type, int ldc,
                long long stride_c, int batch, int compute, int algorithm);
};

/* The library is never closed: others in the process may be using it. */
static evs_status find_functions(evs_gpu_blas *blas) {
    EVS_TRY(open_blas(&blas->library));
    void *library = blas->library;
    if (library && find_function(library, BLAS_CREATE, &blas->create) &&
        find_function(library, BLAS_DESTROY, &blas->destroy) &&
        find_function(library, BLAS_SET_MODE, &blas->set_mode) &&
        find_function(library, BLAS_SET_STREAM, &blas->set_stream) &&
        find_function(library, BLAS_STATUS_TEXT, &blas->status_text) &&
        find_function(library, BLAS_GEMM, &blas->gemm))
        return EVS_OK;
    return EVS_FAIL(EVS_UNAVAILABLE,
                    "a matrix product on the GPU needs " BLAS_NAME
                    " (%s): install it with " BLAS_SOURCE ", or add its folder to LD_LIBRARY_PATH",
                    dlerror(), BLAS_TOOLKIT);
}

static evs_status blas_status(const evs_gpu_blas *blas, int status) {
    if (status == 0)
        return EVS_OK;
    return EVS_FAIL(status == BLAS_ALLOC_FAILED ? EVS_OUT_OF_MEMORY : EVS_DEVICE_ERROR,
                    BLAS_NAME " failed: %s", blas->status_text(status));
}

/* Destroying a handle waits for the whole device, which ends any thread's capture of a graph. So
 * it is kept for the next context. */
static struct spare_handle {
    void *handle;
    int device;
    uint64_t generation;
} spares[1024];
static pthread_mutex_t spares_lock = PTHREAD_MUTEX_INITIALIZER;

/* Puts a handle in an empty place, or takes one of this device out. Returns what was there. */
static void *exchange_spare(void *handle, int device) {
    const spare_handle own = {handle, device, device_generation()};
    pthread_mutex_lock(&spares_lock);
    for (spare_handle &spare : spares) {
        const bool fits = spare.device == device && spare.generation == own.generation;
        if (handle ? !spare.handle : spare.handle && fits) {
            handle = spare.handle;
            spare = own;
            break;
        }
    }
    pthread_mutex_unlock(&spares_lock);
    return handle;
}

static evs_status start(evs_context *context, evs_gpu_blas *blas) {
    const device_scope scope(context);
    const relaxed_capture allowed;
    EVS_TRY(find_functions(blas));
    blas->handle = exchange_spare(nullptr, context->device.index);
    EVS_TRY(blas_status(blas, blas->handle ? blas->set_stream(blas->handle, nullptr)
                                           : blas->create(&blas->handle)));
    EVS_TRY(blas_status(blas, blas->set_mode(blas->handle, BLAS_MODE)));
    describe_blas(blas->library, blas->handle, context->blas, sizeof context->blas);
    return EVS_OK;
}

evs_status evs_gpu_load_blas(evs_context *context) {
    evs_gpu *gpu = gpu_of(context);
    gpu->blas = static_cast<evs_gpu_blas *>(evs_host_alloc(1, sizeof *gpu->blas));
    const evs_status status = gpu->blas ? start(context, gpu->blas) : EVS_OUT_OF_MEMORY;
    if (status != EVS_OK)
        evs_gpu_close_blas(context);
    return status;
}

void evs_gpu_close_blas(evs_context *context) {
    evs_gpu *gpu = gpu_of(context);
    if (gpu->blas && gpu->blas->handle) {
        const device_scope scope(context);
        if (void *unplaced = exchange_spare(gpu->blas->handle, context->device.index))
            gpu->blas->destroy(unplaced);
    }
    free(gpu->blas);
    gpu->blas = nullptr;
}

static int operation(const evs_matrix &matrix) {
    return matrix.transposed ? BLAS_TRANSPOSED : BLAS_AS_IS;
}

static blas_type type_of(evs_dtype dtype) {
    return dtype == EVS_F64   ? BLAS_F64
           : dtype == EVS_F32 ? BLAS_F32
           : dtype == EVS_F16 ? BLAS_F16
                              : BLAS_BF16;
}

evs_status evs_gpu_matmul(evs_context *context, const evs_matmul_task *t) {
    evs_gpu_blas *blas = gpu_of(context)->blas;
    const device_scope scope(context);
    if (blas->stream != context->stream)
        EVS_TRY(blas_status(blas, blas->set_stream(blas->handle, context->stream)));
    blas->stream = context->stream;

    const bool wide = t->dtype == EVS_F64;
    const blas_type type = type_of(t->dtype);
    const int compute = wide                                   ? BLAS_COMPUTE_F64
                        : t->dtype == EVS_F32 && t->allow_tf32 ? BLAS_COMPUTE_TF32
                                                               : BLAS_COMPUTE_F32;
    const float narrow[] = {static_cast<float>(t->alpha), static_cast<float>(t->beta)};
    const void *alpha = wide ? static_cast<const void *>(&t->alpha) : &narrow[0];
    const void *beta = wide ? static_cast<const void *>(&t->beta) : &narrow[1];
    /* A BLAS is column-major, so it computes the transpose: op(b)^T op(a)^T. */
    return blas_status(
        blas, blas->gemm(blas->handle, operation(t->b), operation(t->a), (int)t->n, (int)t->m,
                         (int)t->k, alpha, t->b.data, type, (int)t->b.row_stride, t->b.batch_stride,
                         t->a.data, type, (int)t->a.row_stride, t->a.batch_stride, beta, t->c.data,
                         type_of(t->c_dtype), (int)t->c.row_stride, t->c.batch_stride,
                         (int)t->batch, compute, BLAS_DEFAULT_ALGORITHM));
}
