/* cuBLAS, loaded at first use. The few names that are needed are declared here, so that neither
 * building nor loading evenstep needs it. */
#include <dlfcn.h>
#include <library_types.h>
#include <stdio.h>
#include <stdlib.h>

#include "gpu/gpu.h"

enum {
    BLAS_ALLOC_FAILED = 3,
    BLAS_COMPUTE_F32 = 68,
    BLAS_COMPUTE_F64 = 70,
    BLAS_COMPUTE_TF32 = 77,
    BLAS_NO_NARROW_REDUCTION = 16, /* partial sums of half products stay in f32 */
    BLAS_DEFAULT_ALGORITHM = -1
};

struct evs_gpu_blas {
    void *handle;
    void *stream; /* that the handle has */
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*get_version)(void *handle, int *version);
    int (*set_math_mode)(void *handle, int mode);
    int (*set_stream)(void *handle, void *stream);
    const char *(*status_text)(int status);
    int (*gemm)(void *handle, int trans_a, int trans_b, int m, int n, int k, const void *alpha,
                const void *a, cudaDataType, int lda, long long stride_a, const void *b,
                cudaDataType, int ldb, long long stride_b, const void *beta, void *c, cudaDataType,
                int ldc, long long stride_c, int batch, int compute, int algorithm);
};

template <typename Function>
static bool find(void *library, const char *name, Function *function) {
    *function = reinterpret_cast<Function>(dlsym(library, name));
    return *function != nullptr;
}

/* The library is never closed: others in the process may be using it. */
static evs_status find_functions(evs_gpu_blas *blas) {
    char name[32];
    snprintf(name, sizeof name, "libcublas.so.%d", CUDART_VERSION / 1000);
    void *library = dlopen(name, RTLD_NOW);
    if (library && find(library, "cublasCreate_v2", &blas->create) &&
        find(library, "cublasDestroy_v2", &blas->destroy) &&
        find(library, "cublasGetVersion_v2", &blas->get_version) &&
        find(library, "cublasSetMathMode", &blas->set_math_mode) &&
        find(library, "cublasSetStream_v2", &blas->set_stream) &&
        find(library, "cublasGetStatusString", &blas->status_text) &&
        find(library, "cublasGemmStridedBatchedEx", &blas->gemm))
        return EVS_OK;
    return EVS_FAIL(EVS_UNAVAILABLE,
                    "a matrix product on the GPU needs cuBLAS (%s): install it with the CUDA %d "
                    "toolkit, or add its folder to LD_LIBRARY_PATH",
                    dlerror(), CUDART_VERSION / 1000);
}

static evs_status blas_status(const evs_gpu_blas *blas, int status) {
    if (status == 0)
        return EVS_OK;
    return EVS_FAIL(status == BLAS_ALLOC_FAILED ? EVS_OUT_OF_MEMORY : EVS_DEVICE_ERROR,
                    "cuBLAS failed: %s", blas->status_text(status));
}

static evs_status start(evs_context *context, evs_gpu_blas *blas) {
    const device_scope scope(context);
    const relaxed_capture allowed;
    int version = 0;
    EVS_TRY(find_functions(blas));
    EVS_TRY(blas_status(blas, blas->create(&blas->handle)));
    EVS_TRY(blas_status(blas, blas->set_math_mode(blas->handle, BLAS_NO_NARROW_REDUCTION)));
    EVS_TRY(blas_status(blas, blas->get_version(blas->handle, &version)));
    snprintf(context->blas, sizeof context->blas, "cuBLAS %d.%d.%d", version / 10000,
             version / 100 % 100, version % 100);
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
        gpu->blas->destroy(gpu->blas->handle);
    }
    free(gpu->blas);
    gpu->blas = nullptr;
}

evs_status evs_gpu_matmul(evs_context *context, const evs_matmul_task *t) {
    evs_gpu_blas *blas = gpu_of(context)->blas;
    const device_scope scope(context);
    if (blas->stream != context->stream)
        EVS_TRY(blas_status(blas, blas->set_stream(blas->handle, context->stream)));
    blas->stream = context->stream;

    const bool wide = t->dtype == EVS_F64;
    const cudaDataType type = wide                  ? CUDA_R_64F
                              : t->dtype == EVS_F32 ? CUDA_R_32F
                              : t->dtype == EVS_F16 ? CUDA_R_16F
                                                    : CUDA_R_16BF;
    const int compute = wide                                   ? BLAS_COMPUTE_F64
                        : t->dtype == EVS_F32 && t->allow_tf32 ? BLAS_COMPUTE_TF32
                                                               : BLAS_COMPUTE_F32;
    const float narrow[] = {static_cast<float>(t->alpha), static_cast<float>(t->beta)};
    const void *alpha = wide ? static_cast<const void *>(&t->alpha) : &narrow[0];
    const void *beta = wide ? static_cast<const void *>(&t->beta) : &narrow[1];
    /* cuBLAS is column-major, so it computes the transpose: op(b)^T op(a)^T. */
    return blas_status(blas, blas->gemm(blas->handle, t->b.transposed, t->a.transposed, (int)t->n,
                                        (int)t->m, (int)t->k, alpha, t->b.data, type,
                                        (int)t->b.row_stride, t->b.batch_stride, t->a.data, type,
                                        (int)t->a.row_stride, t->a.batch_stride, beta, t->c.data,
                                        type, (int)t->c.row_stride, t->c.batch_stride,
                                        (int)t->batch, compute, BLAS_DEFAULT_ALGORITHM));
}
