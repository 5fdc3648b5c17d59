/* With R = X X^T and P = a I + b R + c R^2, one iteration is X = P X, for a wide X of norm 1.
 *
 * The next R is then P R P. So a run of iterations can work on the small R alone, collect the
 * product Q of its P, and touch X once at the end. Rounding gives R slightly negative eigenvalues,
 * which each iteration multiplies by a^2, so runs are short. */
#include "core/optimizer/muon/newton_schulz.h"

#include "base/error.h"
#include "base/floats.h"

/* f16 has three more bits than bf16, but needs its numbers lifted out of the subnormals. */
#define X_SCALE 0x1p12
#define SQUARE_SCALE 0x1p8

enum { LONGEST_RUN = 3, LARGEST_GAIN_OF_A_RUN = 64, LARGEST_SIDE_IN_F32 = 64 };

typedef struct buffers {
    evs_batch x, next_x, r, p, q, spare;
} buffers;

static int64_t padded(int64_t count) {
    return divide_up(count, 64) * 64;
}

static int64_t short_side(evs_matrix_shape shape) {
    return min_i64(shape.rows, shape.columns);
}

/* A CPU's BLAS has no half types, and for small matrices they would gain nothing. */
static evs_dtype working_type(const evs_context *context, evs_matrix_shape shape) {
    return context->device.type == EVS_CPU || short_side(shape) <= LARGEST_SIDE_IN_F32 ? EVS_F32
                                                                                       : EVS_F16;
}

/* Each iteration but a run's first saves two products with X and costs three of squares. */
static bool runs_pay(evs_matrix_shape shape) {
    const int64_t side = short_side(shape);
    return 2 * (shape.rows + shape.columns - side) > 3 * side;
}

size_t evs_iteration_bytes(const evs_context *context, evs_matrix_shape shape) {
    const int64_t squares =
        (runs_pay(shape) ? 4 : 2) * padded(short_side(shape) * short_side(shape));
    const int64_t count = padded(shape.rows * shape.columns);
    return (size_t)(count * 4 + (count + squares) * float_size(working_type(context, shape)));
}

/* Batches are made even: a last one with a single matrix would leave most of a GPU idle. */
int64_t evs_batch_size(int64_t matrices, size_t each, size_t limit) {
    const int64_t fitting = limit / each > (size_t)matrices ? matrices : (int64_t)(limit / each);
    const int64_t batches = divide_up(matrices, fitting ? fitting : 1);
    return batches ? divide_up(matrices, batches) : 0;
}

evs_status evs_check_room(evs_workspace workspace, size_t bytes) {
    EVS_REQUIRE(workspace.data && workspace.bytes >= bytes, "has %zu bytes, but %zu are needed",
                workspace.data ? workspace.bytes : 0, bytes);
    EVS_REQUIRE((uintptr_t)workspace.data % 16 == 0, "address %p is not aligned to 16 bytes",
                workspace.data);
    return EVS_OK;
}

evs_batch evs_iteration_input(void *workspace, evs_matrix_shape shape) {
    return (evs_batch){workspace, EVS_F32, padded(shape.rows * shape.columns)};
}

static evs_batch batch_after(evs_batch last, int64_t matrices, evs_dtype dtype, int64_t stride) {
    return (evs_batch){(char *)last.data + matrices * last.stride * float_size(last.dtype), dtype,
                       stride};
}

/* The input is needed only once, and its memory then serves as the second X. */
static buffers lay_out(const evs_iteration *it) {
    const evs_dtype dtype = working_type(it->context, it->shape);
    const int64_t square = padded(short_side(it->shape) * short_side(it->shape));
    const evs_batch input = evs_iteration_input(it->workspace, it->shape);
    buffers b = {.next_x = {input.data, dtype, input.stride}};
    b.x = batch_after(input, it->matrices, dtype, input.stride);
    b.r = batch_after(b.x, it->matrices, dtype, square);
    b.p = batch_after(b.r, it->matrices, dtype, square);
    if (runs_pay(it->shape)) {
        b.q = batch_after(b.p, it->matrices, dtype, square);
        b.spare = batch_after(b.q, it->matrices, dtype, square);
    }
    return b;
}

static void swap(evs_batch *a, evs_batch *b) {
    const evs_batch first = *a;
    *a = *b;
    *b = first;
}

static evs_tensor as_square(const evs_iteration *it, evs_batch batch) {
    const int64_t side = short_side(it->shape);
    return (evs_tensor){batch.data,
                        batch.dtype,
                        3,
                        it->context->device,
                        {it->matrices, side, side},
                        {batch.stride, side, 1}};
}

/* A tall matrix is seen as its transpose. */
static evs_tensor as_wide(const evs_iteration *it, evs_batch batch) {
    const bool tall = it->shape.rows > it->shape.columns;
    evs_tensor wide = as_square(it, batch);
    wide.shape[2] = tall ? it->shape.rows : it->shape.columns;
    wide.strides[1] = tall ? 1 : it->shape.columns;
    wide.strides[2] = tall ? it->shape.columns : 1;
    return wide;
}

/* c = alpha a b + beta c, or with b's transpose. */
static evs_status multiply(const evs_iteration *it, evs_tensor a, evs_tensor b, bool trans_b,
                           double alpha, double beta, evs_tensor c) {
    evs_matmul_options options = EVS_MATMUL_OPTIONS_INIT;
    options.trans_b = trans_b;
    options.alpha = alpha;
    options.beta = beta;
    return evs_matmul(it->context, &a, &b, &c, &options);
}

static evs_status multiply_squares(const evs_iteration *it, evs_batch a, evs_batch b, evs_batch c) {
    return multiply(it, as_square(it, a), as_square(it, b), false, 1 / SQUARE_SCALE, 0,
                    as_square(it, c));
}

static evs_status find_polynomial(const evs_iteration *it, evs_batch r, evs_batch p) {
    const double *coefficients = it->group->ns_coefficients;
    const int64_t side = short_side(it->shape);
    const evs_rescale_task linear = {.to = p,
                                     .from = r,
                                     .matrices = it->matrices,
                                     .count = side * side,
                                     .factor = coefficients[1],
                                     .diagonal = (float)(coefficients[0] * SQUARE_SCALE),
                                     .side = side};
    EVS_TRY(it->context->backend->rescale(it->context, &linear));
    return multiply(it, as_square(it, r), as_square(it, r), false, coefficients[2] / SQUARE_SCALE,
                    1, as_square(it, p));
}

static evs_status run(const evs_iteration *it, buffers *b, int iterations) {
    const evs_tensor x = as_wide(it, b->x);
    EVS_TRY(multiply(it, x, x, true, SQUARE_SCALE / (X_SCALE * X_SCALE), 0, as_square(it, b->r)));
    evs_batch *product = &b->p;
    for (int i = 0; i < iterations; i++) {
        EVS_TRY(find_polynomial(it, b->r, b->p));
        if (i + 1 < iterations) {
            EVS_TRY(multiply_squares(it, b->r, b->p, b->spare));
            EVS_TRY(multiply_squares(it, b->p, b->spare, b->r));
        }
        if (i > 0)
            EVS_TRY(multiply_squares(it, b->p, b->q, b->spare));
        if (iterations > 1) {
            swap(&b->q, i > 0 ? &b->spare : &b->p);
            product = &b->q;
        }
    }
    EVS_TRY(multiply(it, as_square(it, *product), x, false, 1 / SQUARE_SCALE, 0,
                     as_wide(it, b->next_x)));
    swap(&b->x, &b->next_x);
    return EVS_OK;
}

/* What the iterations multiply a small singular value by. */
static double gain(const evs_group *group, int iterations) {
    double result = 1;
    for (int i = 0; i < iterations; i++)
        result *= fabs(group->ns_coefficients[0]);
    return result;
}

/* A matrix far below eps is only scaled by the iterations. It is lifted to where that still holds
 * within f16's precision, and where f16 can hold it. */
static evs_status normalise(const evs_iteration *it, evs_batch x) {
    const evs_rescale_task task = {.to = x,
                                   .from = evs_iteration_input(it->workspace, it->shape),
                                   .matrices = it->matrices,
                                   .count = it->shape.rows * it->shape.columns,
                                   .factor = X_SCALE,
                                   .norms = it->norms,
                                   .eps = it->group->eps,
                                   .least_norm = (x.dtype == EVS_F16 ? 0x1p-4 : 0x1p-12) /
                                                 fmax(gain(it->group, it->group->ns_steps), 1),
                                   .undo = it->factors};
    return it->context->backend->rescale(it->context, &task);
}

evs_status evs_iterate(const evs_iteration *iteration, evs_batch *result) {
    buffers b = lay_out(iteration);
    EVS_TRY(normalise(iteration, b.x));
    int longest = runs_pay(iteration->shape) ? LONGEST_RUN : 1;
    while (longest > 1 && gain(iteration->group, longest) > LARGEST_GAIN_OF_A_RUN)
        longest--;
    /* The first run is the short one: it has the most small singular values to lose. */
    for (int left = iteration->group->ns_steps; left > 0;) {
        const int length = (left - 1) % longest + 1;
        EVS_TRY(run(iteration, &b, length));
        left -= length;
    }
    *result = b.x;
    return EVS_OK;
}
