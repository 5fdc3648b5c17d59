/* Stands for hipBLAS, and multiplies in the host's memory. GEMM is that version's name for the
 * product, and the numbers are those of hipblas.h and HIP's library_types.h. */
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "mock_runtime.h"

enum { SUCCESS = 0, ALLOC_FAILED = 2, INVALID_ENUM = 10 };
enum { OP_N = 111, OP_T = 112, GEMM_DEFAULT = 160, ATOMICS_NOT_ALLOWED = 0, ATOMICS_ALLOWED = 1 };
enum { R_32F = 0, R_64F = 1, R_16F = 2, R_16BF = 14, COMPUTE_32F = 2, COMPUTE_64F = 7 };

typedef struct handle {
    void *stream;
    int atomics;
} handle;

int hipblasCreate(handle **created) {
    *created = getenv("MOCK_HIPBLAS_FULL") ? NULL : malloc(sizeof **created);
    if (!*created)
        return ALLOC_FAILED;
    **created = (handle){NULL, ATOMICS_ALLOWED};
    return SUCCESS;
}

int hipblasDestroy(handle *blas) {
    free(blas);
    return SUCCESS;
}

int hipblasSetAtomicsMode(handle *blas, int mode) {
    blas->atomics = mode;
    return SUCCESS;
}

int hipblasSetStream(handle *blas, void *stream) {
    blas->stream = stream;
    return SUCCESS;
}

const char *hipblasStatusToString(int status) {
    return status == ALLOC_FAILED ? "HIPBLAS_STATUS_ALLOC_FAILED" : "HIPBLAS_STATUS_INVALID_ENUM";
}

static double at(const void *data, int type, int64_t index) {
    return type == R_64F ? ((const double *)data)[index] : ((const float *)data)[index];
}

int mock_type; /* of the last product. Those in half types are not computed */

int GEMM(const handle *blas, int op_a, int op_b, int m, int n, int k, const void *alpha,
         const void *a, int type_a, int lda, int64_t stride_a, const void *b, int type_b, int ldb,
         int64_t stride_b, const void *beta, void *c, int type, int ldc, int64_t stride_c,
         int batch, int compute, int algorithm) {
    const bool known = (op_a == OP_N || op_a == OP_T) && (op_b == OP_N || op_b == OP_T) &&
                       type_a == type && type_b == type && algorithm == GEMM_DEFAULT &&
                       compute == (type == R_64F ? COMPUTE_64F : COMPUTE_32F);
    if (!known || blas->atomics != ATOMICS_NOT_ALLOWED)
        return INVALID_ENUM;
    mock_stream = blas->stream;
    mock_type = type;
    if (type != R_32F && type != R_64F)
        return type == R_16F || type == R_16BF ? SUCCESS : INVALID_ENUM;
    for (int64_t e = 0; e < (int64_t)batch * m * n; e++) {
        const int64_t i = e % m, j = e / m % n, matrix = e / m / n;
        double sum = 0;
        for (int64_t l = 0; l < k; l++)
            sum += at(a, type, matrix * stride_a + (op_a == OP_N ? i + l * lda : l + i * lda)) *
                   at(b, type, matrix * stride_b + (op_b == OP_N ? l + j * ldb : j + l * ldb));
        const int64_t to = matrix * stride_c + i + j * ldc;
        sum = at(alpha, type, 0) * sum + at(beta, type, 0) * at(c, type, to);
        if (type == R_64F)
            ((double *)c)[to] = sum;
        else
            ((float *)c)[to] = (float)sum;
    }
    return SUCCESS;
}
