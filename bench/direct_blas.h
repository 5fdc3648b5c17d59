/* The BLAS that evenstep uses, called without evenstep. It is loaded, so building needs none. */
#ifndef BENCH_DIRECT_BLAS_H
#define BENCH_DIRECT_BLAS_H

#include "bench.h"

typedef struct direct_blas {
    char name[64];
    void *library;
    void *handle; /* cuBLAS's; NULL on the CPU */
    void (*cblas_sgemm)(int order, int trans_a, int trans_b, int m, int n, int k, float alpha,
                        const float *a, int lda, const float *b, int ldb, float beta, float *c,
                        int ldc);
    int (*cublas_gemm)(void *handle, int trans_a, int trans_b, int m, int n, int k,
                       const void *alpha, const void *a, int a_type, int lda, const void *b,
                       int b_type, int ldb, const void *beta, void *c, int c_type, int ldc,
                       int compute, int algorithm);
} direct_blas;

/* False, after a warning, if evenstep finds no BLAS. OpenBLAS gets the run's threads. */
bool direct_blas_open(direct_blas *blas, const bench *run);
void direct_blas_close(direct_blas *blas);

/* c = a b, for square row-major matrices: f32, or on a GPU also bf16. */
void direct_blas_multiply(const direct_blas *blas, const evs_tensor *a, const evs_tensor *b,
                          const evs_tensor *c);

#endif
