/* A build for ROCm 6 or 7 loads its own hipBLAS at first use, and speaks its numbers. BLAS_FILE
 * and BLAS_NAME are what it should find. */
#define _POSIX_C_SOURCE 200809L
#include <dlfcn.h>

#include "mock_runtime.h"
#include "mocked.h"

/* c = 2 a b^T + 3 c, for a batch of two a and c. */
static evs_status multiply(evs_context *context, evs_dtype dtype, void *a, void *b, void *c) {
    const evs_tensor left = evs_tensor_view(GPU, a, dtype, 3, (int64_t[]){2, 1, 3});
    const evs_tensor right = evs_tensor_view(GPU, b, dtype, 2, (int64_t[]){2, 3});
    const evs_tensor product = evs_tensor_view(GPU, c, dtype, 3, (int64_t[]){2, 1, 2});
    evs_matmul_options options = EVS_MATMUL_OPTIONS_INIT;
    options.trans_b = options.allow_tf32 = true;
    options.alpha = 2;
    options.beta = 3;
    return evs_matmul(context, &left, &right, &product, &options);
}

static void check_products(evs_context *context, const int *last_type) {
    float a[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0, 1, 0, 2, 1}, c[] = {1, 2, 3, 4};
    EXPECT_OK(multiply(context, EVS_F32, a, b, c));
    EXPECT(c[0] == 11 && c[1] == 20 && c[2] == 29 && c[3] == 44 && mock_stream == NULL);

    static int stream;
    EXPECT_OK(evs_context_set_stream(context, &stream));
    double x[] = {1, 2, 3, 4, 5, 6}, y[] = {1, 0, 1, 0, 2, 1}, z[] = {1, 2, 3, 4};
    EXPECT_OK(multiply(context, EVS_F64, x, y, z));
    EXPECT(z[0] == 11 && z[1] == 20 && z[2] == 29 && z[3] == 44 && mock_stream == &stream);

    EXPECT(multiply(context, EVS_F16, a, b, c) == EVS_OK && *last_type == 2);
    EXPECT(multiply(context, EVS_BF16, a, b, c) == EVS_OK && *last_type == 14);
}

void check_blas_loader(evs_context *context) {
    EXPECT(!dlopen(BLAS_FILE, RTLD_NOW | RTLD_NOLOAD));

    const char *name = NULL;
    setenv("MOCK_HIPBLAS_FULL", "1", true);
    EXPECT_ERROR(evs_blas_name(context, &name), EVS_OUT_OF_MEMORY, "HIPBLAS_STATUS_ALLOC_FAILED");
    unsetenv("MOCK_HIPBLAS_FULL");

    void *library = dlopen(BLAS_FILE, RTLD_NOW | RTLD_NOLOAD);
    EXPECT(library);
    check_products(context, dlsym(library, "mock_type"));
    EXPECT(evs_blas_name(context, &name) == EVS_OK && strcmp(name, BLAS_NAME) == 0);
}
