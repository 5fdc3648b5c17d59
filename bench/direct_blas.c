#include "direct_blas.h"

#include "require.h"

#include <dlfcn.h>
#include <string.h>

/* The numbers of cblas.h, cublas_api.h and library_types.h. */
enum { CBLAS_ROW_MAJOR = 101, CBLAS_NO_TRANS = 111 };
enum { CUBLAS_OP_N = 0, CUBLAS_COMPUTE_32F = 68, CUBLAS_GEMM_DEFAULT = -1 };
enum { CUDA_R_32F = 0, CUDA_R_16BF = 14 };

/* The OpenBLAS of Python's wheels prefixes its symbols. */
static bool find(const direct_blas *blas, const char *name, void *function) {
    char prefixed[64];
    snprintf(prefixed, sizeof prefixed, "scipy_%s", name);
    void *symbol = dlsym(blas->library, name);
    if (!symbol)
        symbol = dlsym(blas->library, prefixed);
    memcpy(function, (const void *)&symbol, sizeof symbol);
    return symbol != NULL;
}

static void need(const direct_blas *blas, const char *name, void *function) {
    if (!blas->library || !find(blas, name, function))
        errx(EXIT_FAILURE, "cannot call %s of %s directly", name, blas->name);
}

/* Only a library that evenstep has loaded will do. */
static void *already_loaded(const char *file) {
    return file && *file ? dlopen(file, RTLD_NOW | RTLD_NOLOAD) : NULL;
}

static void require_cublas(int status) {
    if (status != 0)
        errx(EXIT_FAILURE, "a direct call of cuBLAS failed with status %d", status);
}

/* A new handle has the default stream, as the run's context does, and doesn't use TF32. */
static void open_cublas(direct_blas *blas) {
    char file[32];
    long major = strtol(blas->name + strlen("cuBLAS "), NULL, 10);
    snprintf(file, sizeof file, "libcublas.so.%ld", major);
    blas->library = already_loaded(file);
    int (*create)(void **handle) = NULL;
    need(blas, "cublasCreate_v2", (void *)&create);
    need(blas, "cublasGemmEx", (void *)&blas->cublas_gemm);
    require_cublas(create(&blas->handle));
}

static void open_cblas(direct_blas *blas, int threads) {
    const char *files[] = {getenv("EVENSTEP_BLAS"), "libopenblas.so.0", "libscipy_openblas.so"};
    for (size_t i = 0; !blas->library && i < sizeof files / sizeof *files; i++)
        blas->library = already_loaded(files[i]);
    need(blas, "cblas_sgemm", (void *)&blas->cblas_sgemm);
    void (*set_threads)(int threads) = NULL;
    if (find(blas, "openblas_set_num_threads", (void *)&set_threads))
        set_threads(threads);
}

/* The name and the version, without the build options that OpenBLAS appends. */
static int first_two_words(const char *text) {
    size_t length = strcspn(text, " ");
    return (int)(text[length] ? length + 1 + strcspn(text + length + 1, " ") : length);
}

bool direct_blas_open(direct_blas *blas, const bench *run) {
    *blas = (direct_blas){0};
    if (run->chosen.device.type == EVS_HIP) {
        warnx("the benchmark has no direct call of hipBLAS to compare with");
        return false;
    }
    const char *name = NULL;
    if (evs_blas_name(run->context, &name) != EVS_OK) {
        warnx("%s", evs_last_error());
        return false;
    }
    snprintf(blas->name, sizeof blas->name, "%.*s", first_two_words(name), name);
    if (run->chosen.device.type == EVS_CPU)
        open_cblas(blas, run->info.threads);
    else
        open_cublas(blas);
    return true;
}

void direct_blas_close(direct_blas *blas) {
    if (blas->handle) {
        int (*destroy)(void *handle) = NULL;
        need(blas, "cublasDestroy_v2", (void *)&destroy);
        require_cublas(destroy(blas->handle));
    }
    dlclose(blas->library);
}

void direct_blas_multiply(const direct_blas *blas, const evs_tensor *a, const evs_tensor *b,
                          const evs_tensor *c) {
    const int n = (int)c->shape[0];
    const float one = 1, zero = 0;
    if (!blas->handle) {
        blas->cblas_sgemm(CBLAS_ROW_MAJOR, CBLAS_NO_TRANS, CBLAS_NO_TRANS, n, n, n, one, a->data, n,
                          b->data, n, zero, c->data, n);
        return;
    }
    /* cuBLAS is column-major, so b comes first. */
    const int type = c->dtype == EVS_BF16 ? CUDA_R_16BF : CUDA_R_32F;
    require_cublas(blas->cublas_gemm(blas->handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, b->data,
                                     type, n, a->data, type, n, &zero, c->data, type, n,
                                     CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}
