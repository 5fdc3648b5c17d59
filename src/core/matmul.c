/* From tensors to the row-major form that a BLAS takes. */
#include <inttypes.h>
#include <limits.h>

#include "base/sizes.h"
#include "core/overlap.h"
#include "core/tensor.h"
#include "tasks/backend.h"

/* A tensor as the product sees it, after any transpose. */
typedef struct operand {
    evs_matrix matrix;
    int64_t rows, columns;
    int64_t batch; /* negative: a single matrix */
} operand;

/* The distance between `lines` contiguous lines, or 0 if they aren't that. */
static int64_t line_stride(int64_t lines, int64_t between, int64_t length, int64_t within) {
    const int64_t least = length > 1 ? length : 1;
    if (lines == 0 || length == 0)
        return least;
    if (length > 1 && within != 1)
        return 0;
    if (lines == 1)
        return least;
    return between >= least ? between : 0;
}

static evs_status read_operand(const evs_context *context, const evs_tensor *tensor,
                               evs_dtypes allowed, bool transposed, operand *result) {
    EVS_TRY(evs_check_tensor(context->device, tensor, allowed));
    EVS_REQUIRE(tensor->ndim == 2 || tensor->ndim == 3,
                "ndim is %d, but the rank must be 2 (a matrix) or 3 (a batch)", tensor->ndim);
    const bool batched = tensor->ndim == 3;
    const int64_t *shape = tensor->shape + batched;
    const int64_t *strides = tensor->strides + batched;
    const int64_t by_rows = line_stride(shape[0], strides[0], shape[1], strides[1]);
    const int64_t by_columns = line_stride(shape[1], strides[1], shape[0], strides[0]);
    const int64_t batch = batched ? tensor->shape[0] : -1;
    const evs_matrix matrix = {tensor->data, by_rows ? by_rows : by_columns,
                               batch > 1 && evs_count(tensor) ? tensor->strides[0] : 0,
                               by_rows ? transposed : !transposed};
    EVS_REQUIRE(matrix.row_stride > 0 && matrix.batch_stride >= 0,
                "strides are %s, but rows or columns must be contiguous and follow each other",
                evs_format_shape(tensor->ndim, tensor->strides).text);
    EVS_REQUIRE(shape[0] <= INT_MAX && shape[1] <= INT_MAX && batch <= INT_MAX &&
                    matrix.row_stride <= INT_MAX,
                "a size or stride passes the BLAS's limit of %d", INT_MAX);
    *result = (operand){matrix, shape[transposed], shape[!transposed], batch};
    return EVS_OK;
}

static evs_status check_batch(const operand *input, const operand *c) {
    EVS_REQUIRE(input->batch < 0 || c->batch >= 0, "is a batch of rank 3, but c is one matrix");
    EVS_REQUIRE(input->batch < 0 || input->batch == c->batch,
                "the batch has %" PRId64 " matrices, but that of c has %" PRId64, input->batch,
                c->batch);
    return EVS_OK;
}

static evs_status check_sizes(const operand *a, const operand *b, const operand *c) {
    EVS_REQUIRE(a->columns == b->rows,
                "b: the inner dimensions differ: op(a) is %" PRId64 " x %" PRId64
                " and op(b) is %" PRId64 " x %" PRId64,
                a->rows, a->columns, b->rows, b->columns);
    EVS_REQUIRE(c->rows == a->rows && c->columns == b->columns,
                "c: shape is %" PRId64 " x %" PRId64 ", but the product's is %" PRId64
                " x %" PRId64,
                c->rows, c->columns, a->rows, b->columns);
    EVS_TRY_AT(check_batch(a, c), "a: ");
    EVS_TRY_AT(check_batch(b, c), "b: ");
    return EVS_OK;
}

static evs_matrix transpose(evs_matrix matrix) {
    matrix.transposed = !matrix.transposed;
    return matrix;
}

static evs_matmul_task make_task(const operand *a, const operand *b, const operand *c) {
    evs_matmul_task task = {.batch = c->batch < 0 ? 1 : c->batch, .k = a->columns};
    /* A column-major c is written as the transpose of the product: op(b)^T op(a)^T. */
    const bool swap = c->matrix.transposed;
    task.a = swap ? transpose(b->matrix) : a->matrix;
    task.b = swap ? transpose(a->matrix) : b->matrix;
    task.c = swap ? transpose(c->matrix) : c->matrix;
    task.m = swap ? c->columns : c->rows;
    task.n = swap ? c->rows : c->columns;
    if (task.k == 0)
        task.a.data = task.b.data = task.c.data; /* never read, but a BLAS may refuse NULL */
    return task;
}

static evs_status load_blas(evs_context *context) {
    return context->blas[0] ? EVS_OK : context->backend->load_blas(context);
}

evs_status evs_matmul(evs_context *context, const evs_tensor *a, const evs_tensor *b,
                      const evs_tensor *c, const evs_matmul_options *options) {
    EVS_REQUIRE_POINTER(context);
    const evs_matmul_options defaults = EVS_MATMUL_OPTIONS_INIT;
    if (!options)
        options = &defaults;
    EVS_REQUIRE_SIZE(options, "options.", EVS_MATMUL_OPTIONS_INIT);
    operand left;
    operand right;
    operand product;
    EVS_TRY_AT(read_operand(context, a, EVS_FLOATS, options->trans_a, &left), "a: ");
    EVS_TRY_AT(read_operand(context, b, EVS_ONLY(a->dtype), options->trans_b, &right), "b: ");
    const evs_dtypes accumulator = evs_is(a->dtype, EVS_HALVES) ? EVS_ONLY(EVS_F32) : 0;
    EVS_TRY_AT(read_operand(context, c, EVS_ONLY(a->dtype) | accumulator, false, &product), "c: ");
    EVS_TRY(check_sizes(&left, &right, &product));
    EVS_TRY_AT(evs_check_writable(c), "c: ");
    EVS_REQUIRE(!evs_overlap(c, a), "c: overlaps a");
    EVS_REQUIRE(!evs_overlap(c, b), "c: overlaps b");
    const double largest = a->dtype == EVS_F64 ? DBL_MAX : FLT_MAX;
    EVS_REQUIRE(fabs(options->alpha) <= largest, "options.alpha: %g is not finite in %s",
                options->alpha, evs_dtype_name(a->dtype));
    EVS_REQUIRE(fabs(options->beta) <= largest, "options.beta: %g is not finite in %s",
                options->beta, evs_dtype_name(a->dtype));
    if (evs_count(c) == 0)
        return EVS_OK;

    evs_matmul_task task = make_task(&left, &right, &product);
    task.dtype = a->dtype;
    task.c_dtype = c->dtype;
    task.alpha = options->alpha;
    task.beta = options->beta;
    task.allow_tf32 = options->allow_tf32;
    EVS_TRY(load_blas(context));
    return context->backend->matmul(context, &task);
}

evs_status evs_blas_name(evs_context *context, const char **name) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(name);
    EVS_TRY(load_blas(context));
    *name = context->blas;
    return EVS_OK;
}
