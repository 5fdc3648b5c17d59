/* The state of a CPU context, and what the back end's files call of each other. */
#ifndef EVS_CPU_CPU_H
#define EVS_CPU_CPU_H

#include "cpu/kernels.h"
#include "tasks/backend.h"

typedef struct evs_isa {
    const char *name;
    bool (*supported)(void);
    const evs_f32_kernels *f32;
    const evs_f64_kernels *f64;
} evs_isa;

typedef void evs_sgemm_fn(int order, int trans_a, int trans_b, int m, int n, int k, float alpha,
                          const float *a, int lda, const float *b, int ldb, float beta, float *c,
                          int ldc);
typedef void evs_dgemm_fn(int order, int trans_a, int trans_b, int m, int n, int k, double alpha,
                          const double *a, int lda, const double *b, int ldb, double beta,
                          double *c, int ldc);
typedef void evs_ssyrk_fn(int order, int triangle, int trans, int n, int k, float alpha,
                          const float *a, int lda, float beta, float *c, int ldc);

typedef struct evs_cpu {
    const evs_isa *isa;
    int32_t threads; /* 0: as many as OpenMP would use */
    evs_sgemm_fn *sgemm;
    evs_dgemm_fn *dgemm;
    evs_ssyrk_fn *ssyrk; /* may be NULL */
} evs_cpu;

/* isa.c. With no name: $EVENSTEP_ISA, else the best that the processor has. */
evs_status evs_choose_isa(const char *name, const evs_isa **isa);

/* processor.c */
void evs_processor_name(char *name, size_t size);

/* threads.c. Runs tiles 0 to tiles - 1, in the default floating-point environment; `elements`
 * decides whether threads pay. */
int32_t evs_cpu_threads(const evs_context *context);
void evs_cpu_run(const evs_context *context, evs_tile_fn *run, const void *task, int64_t tiles,
                 int64_t elements);

/* bus.c */
extern const evs_bus evs_cpu_bus;

/* blas.c and matmul.c */
evs_status evs_cpu_load_blas(evs_context *context);
evs_status evs_cpu_matmul(evs_context *context, const evs_matmul_task *task);

#endif
