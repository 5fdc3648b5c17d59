/* The one table through which the core reaches a device. Tasks arrive checked and never empty,
 * and every pointer in them is to the device's memory. */
#ifndef EVS_TASKS_BACKEND_H
#define EVS_TASKS_BACKEND_H

#include "tasks/bus.h"
#include "tasks/checksum_task.h"
#include "tasks/compare_task.h"
#include "tasks/matrix_task.h"
#include "tasks/report_task.h"
#include "tasks/step_task.h"
#include "tasks/sum_task.h"
#include "tasks/write_task.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A row-major matrix of a batch. Strides are in elements. */
typedef struct evs_matrix {
    void *data;
    int64_t row_stride, batch_stride;
    bool transposed; /* the product uses its transpose */
} evs_matrix;

/* c (m x n) = alpha op(a) (m x k) op(b) (k x n) + beta c. Every size fits an int; k may be 0. */
typedef struct evs_matmul_task {
    evs_matrix a, b, c;
    int64_t batch, m, n, k;
    evs_dtype dtype, c_dtype; /* the first is that of a and b */
    double alpha, beta;
    bool allow_tf32;
    bool symmetric; /* the result is, so one triangle may stand for the other. Not with k = 0 */
} evs_matmul_task;

/* In f16, with beta 0 and at most one transpose. A square may have zeros for a diagonal, and the
 * true one apart, in f32: [batch][side]. That of the result can be asked for if it is symmetric. */
typedef struct evs_product_task {
    evs_matmul_task matmul;
    const float *diagonal_a, *diagonal_b;
    float *diagonal_c;
    /* With only the last of those, of_a a + shift I may be added before the result is rounded. */
    double of_a, shift;
} evs_product_task;

typedef struct evs_backend {
    evs_status (*count_devices)(int32_t *count);
    evs_status (*open)(evs_context *context, const evs_context_options *options);
    void (*close)(evs_context *context);
    int32_t (*threads)(const evs_context *context);

    void *(*alloc)(evs_context *context, size_t bytes);
    void (*free)(evs_context *context, void *memory);
    /* Queued. Either side may be host memory, which must then stay until a synchronisation. */
    evs_status (*copy)(evs_context *context, void *to, const void *from, size_t bytes);
    /* Queued, but the bytes (a multiple of 8) are taken at once: the host may run ahead and change
     * them, and a captured graph keeps its own. */
    evs_status (*send)(evs_context *context, void *to, const void *from_host, size_t bytes);
    evs_status (*synchronize)(evs_context *context);
    bool (*capturing)(evs_context *context);
    const evs_bus *bus;

    evs_status (*add)(evs_context *context, const evs_add_task *task);
    evs_status (*sum)(evs_context *context, const evs_sum_task *task);
    evs_status (*fold)(evs_context *context, const evs_fold_task *task);
    evs_status (*prepare)(evs_context *context, const evs_prepare_task *task);
    int64_t (*update_tile)(evs_variant variant, int64_t elements); /* for a launch over so many */
    int64_t most_tiles; /* in one update or matrix stage. More are refused beforehand */
    evs_status (*update)(evs_context *context, const evs_update_task *task);
    evs_status (*reduce)(evs_context *context, const evs_update_task *task);
    evs_status (*conclude)(evs_context *context, const evs_prepare_task *task);
    evs_status (*matrix_stage)(evs_context *context, const evs_matrix_task *task);
    evs_status (*rescale)(evs_context *context, const evs_rescale_task *task);
    evs_status (*normalise_rows)(evs_context *context, const evs_rows_task *task);
    evs_status (*report)(evs_context *context, const evs_report_task *task);

    evs_status (*checksum)(evs_context *context, const evs_checksum_task *task);
    evs_status (*norm)(evs_context *context, const evs_norm_task *task);
    evs_status (*compare)(evs_context *context, const evs_compare_task *task);
    evs_status (*fill)(evs_context *context, const evs_fill_task *task);
    evs_status (*convert)(evs_context *context, const evs_convert_task *task);
    evs_status (*blend)(evs_context *context, const evs_blend_task *task);
    evs_status (*random)(evs_context *context, const evs_random_task *task);

    evs_status (*load_blas)(evs_context *context);
    evs_status (*matmul)(evs_context *context, const evs_matmul_task *task);
    /* If not NULL: whether `product` takes matrices with sides of these two lengths. */
    bool (*has_product)(const evs_context *context, int64_t side, int64_t other_side);
    evs_status (*product)(evs_context *context, const evs_product_task *task);
} evs_backend;

struct evs_context {
    const evs_backend *backend;
    void *state; /* the back end's own */
    evs_device device;
    void *stream;
    evs_allocator allocator; /* all NULL: the back end allocates */
    struct evs_scratch *scratch;
    char name[256], isa[16];
    char blas[256]; /* empty until it is loaded */
};

const evs_backend *evs_cpu_backend(void);
const evs_backend *evs_gpu_backend(void);

#ifdef __cplusplus
}
#endif

#endif
