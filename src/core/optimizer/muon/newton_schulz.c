/* With R = X X^T and P = a I + b R + c R^2, one iteration is X = P X, for a wide X of norm 1.
 *
 * The next R is then P R P. So a run of iterations can work on the small R alone, collect the
 * product Q of its P, and touch X once at the end. Rounding gives R slightly negative eigenvalues,
 * which each iteration multiplies by a^2, so runs are short.
 *
 * All squares are polynomials in R, so their products are symmetric. */
#include "core/optimizer/muon/newton_schulz.h"

#include "base/error.h"
#include "base/floats.h"
#include "core/optimizer/muon/polynomials.h"

/* f16 has three more bits than bf16, but needs its numbers lifted out of the subnormals. */
#define X_SCALE 0x1p12
#define SQUARE_SCALE 0x1p8

enum { LONGEST_RUN = 3, LARGEST_GAIN_OF_A_RUN = 64, LARGEST_SIDE_IN_F32 = 64 };

/* P and Q multiply a large singular value by a small difference between their diagonal and the
 * rest. So the back end's own product, if there is one, keeps their diagonals apart, in f32. */
typedef struct square {
    evs_batch numbers;
    float *diagonal; /* room for that */
    bool is_apart;
} square;

typedef struct buffers {
    evs_batch x, next_x;
    square r, p, q, spare;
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

static int count_squares(evs_matrix_shape shape) {
    return runs_pay(shape) ? 4 : 2;
}

size_t evs_iteration_bytes(const evs_context *context, evs_matrix_shape shape) {
    const int size = float_size(working_type(context, shape));
    const int64_t side = short_side(shape);
    const int64_t of_square = padded(side * side) * size + (size == 2 ? padded(side) * 4 : 0);
    return (size_t)(padded(shape.rows * shape.columns) * (4 + size) +
                    count_squares(shape) * of_square);
}

/* Batches are made even: a last one with a single matrix would leave most of a GPU idle. */
int64_t evs_batch_size(int64_t matrices, size_t each, size_t limit) {
    const int64_t fitting = limit / each > (size_t)matrices ? matrices : (int64_t)(limit / each);
    const int64_t batches = divide_up(matrices, fitting ? fitting : 1);
    return batches ? divide_up(matrices, batches) : 0;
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
    const int64_t squared = padded(short_side(it->shape) * short_side(it->shape));
    const evs_batch input = evs_iteration_input(it->workspace, it->shape);
    buffers b = {.next_x = {input.data, dtype, input.stride}};
    b.x = batch_after(input, it->matrices, dtype, input.stride);
    square *squares[] = {&b.r, &b.p, &b.q, &b.spare};
    const int count = count_squares(it->shape);
    evs_batch last = b.x;
    for (int i = 0; i < count; i++)
        last = squares[i]->numbers = batch_after(last, it->matrices, dtype, squared);
    for (int i = 0; i < count && dtype == EVS_F16; i++) {
        last = batch_after(last, it->matrices, EVS_F32, padded(short_side(it->shape)));
        squares[i]->diagonal = last.data;
    }
    return b;
}

static void swap(square *a, square *b) {
    const square first = *a;
    *a = *b;
    *b = first;
}

static bool has_own_product(const evs_iteration *it) {
    const evs_backend *backend = it->context->backend;
    return backend->has_product && working_type(it->context, it->shape) == EVS_F16 &&
           backend->has_product(it->context, it->shape.rows, it->shape.columns);
}

static evs_matrix as_square(const evs_iteration *it, square s) {
    return (evs_matrix){s.numbers.data, short_side(it->shape), s.numbers.stride, false};
}

static evs_matrix as_x(const evs_iteration *it, evs_batch x, bool transposed) {
    return (evs_matrix){x.data, it->shape.columns, x.stride, transposed};
}

/* A symmetric product of squares, until the caller says otherwise. */
static evs_product_task product_of(const evs_iteration *it, evs_matrix a, evs_matrix b,
                                   evs_matrix c) {
    const evs_dtype dtype = working_type(it->context, it->shape);
    const int64_t side = short_side(it->shape);
    return (evs_product_task){.matmul = {a, b, c, it->matrices, side, side, side, dtype, dtype,
                                         1 / SQUARE_SCALE, .symmetric = true}};
}

static evs_status multiply(const evs_iteration *it, const evs_product_task *task) {
    return has_own_product(it) ? it->context->backend->product(it->context, task)
                               : it->context->backend->matmul(it->context, &task->matmul);
}

static const float *diagonal_of(square s) {
    return s.is_apart ? s.diagonal : NULL;
}

static evs_status multiply_squares(const evs_iteration *it, square a, square b, square *c) {
    evs_product_task task = product_of(it, as_square(it, a), as_square(it, b), as_square(it, *c));
    task.diagonal_a = diagonal_of(a);
    task.diagonal_b = diagonal_of(b);
    c->is_apart = a.is_apart && b.is_apart;
    task.diagonal_c = c->is_apart ? c->diagonal : NULL;
    return multiply(it, &task);
}

/* A tall X stands for its transpose, here and in apply_to_x. */
static evs_status find_gram(const evs_iteration *it, evs_batch x, square *r) {
    const bool tall = it->shape.rows > it->shape.columns;
    evs_product_task task =
        product_of(it, as_x(it, x, tall), as_x(it, x, !tall), as_square(it, *r));
    task.matmul.k = tall ? it->shape.rows : it->shape.columns;
    task.matmul.alpha = SQUARE_SCALE / (X_SCALE * X_SCALE);
    return multiply(it, &task);
}

static evs_status apply_to_x(const evs_iteration *it, square q, evs_batch x, evs_batch result) {
    const bool tall = it->shape.rows > it->shape.columns;
    const evs_matrix factors[] = {as_square(it, q), as_x(it, x, false)};
    evs_product_task task = product_of(it, factors[tall], factors[!tall], as_x(it, result, false));
    task.matmul.m = it->shape.rows;
    task.matmul.n = it->shape.columns;
    task.matmul.symmetric = false;
    /* From a BLAS, Q is not quite symmetric, and the order of its factors matters. */
    task.matmul.b.transposed = tall && !q.is_apart;
    *(tall ? &task.diagonal_b : &task.diagonal_a) = diagonal_of(q);
    return multiply(it, &task);
}

static evs_status find_polynomial(const evs_iteration *it, evs_triple abc, square r, square *p) {
    evs_product_task task = product_of(it, as_square(it, r), as_square(it, r), as_square(it, *p));
    task.matmul.b.transposed = it->context->device.type == EVS_CPU; /* for its syrk */
    task.matmul.alpha = abc.c / SQUARE_SCALE;
    p->is_apart = has_own_product(it);
    if (p->is_apart) {
        task.of_a = abc.b;
        task.shift = abc.a * SQUARE_SCALE;
        task.diagonal_c = p->diagonal;
        return multiply(it, &task);
    }
    const evs_rescale_task linear = {.to = p->numbers,
                                     .from = r.numbers,
                                     .matrices = it->matrices,
                                     .count = task.matmul.m * task.matmul.n,
                                     .factor = abc.b,
                                     .diagonal = (float)(abc.a * SQUARE_SCALE),
                                     .side = task.matmul.m};
    EVS_TRY(it->context->backend->rescale(it->context, &linear));
    task.matmul.beta = 1;
    return multiply(it, &task);
}

static evs_status run(const evs_iteration *it, buffers *b, int first, int end) {
    EVS_TRY(find_gram(it, b->x, &b->r));
    for (int i = first; i < end; i++) {
        EVS_TRY(find_polynomial(it, evs_triple_of(it->group, i), b->r, &b->p));
        if (i + 1 < end) {
            EVS_TRY(multiply_squares(it, b->r, b->p, &b->spare));
            EVS_TRY(multiply_squares(it, b->p, b->spare, &b->r));
        }
        if (i > first)
            EVS_TRY(multiply_squares(it, b->p, b->q, &b->spare));
        if (end - first > 1)
            swap(&b->q, i > first ? &b->spare : &b->p);
    }
    const evs_batch x = b->x;
    b->x = b->next_x;
    b->next_x = x;
    return apply_to_x(it, end - first > 1 ? b->q : b->p, x, b->x);
}

/* What the iterations multiply a small singular value by. */
static double gain(const evs_group *group, int first, int end) {
    double result = 1;
    for (int i = first; i < end; i++)
        result *= fabs(evs_triple_of(group, i).a);
    return result;
}

/* Runs are cut from the last iteration backward, so the first is the short one: it has the most
 * small singular values to lose. */
static int end_of_run(const evs_iteration *it, int first) {
    const int longest = runs_pay(it->shape) ? LONGEST_RUN : 1;
    for (int end = it->group->ns_steps;;) {
        int begin = end - 1;
        while (begin > first && end - begin < longest &&
               gain(it->group, begin - 1, end) <= LARGEST_GAIN_OF_A_RUN)
            begin--;
        if (begin == first)
            return end;
        end = begin;
    }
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
                                                 fmax(gain(it->group, 0, it->group->ns_steps), 1),
                                   .undo = it->factors};
    return it->context->backend->rescale(it->context, &task);
}

/* The other X is free by now, and has room for a number a row. */
static evs_status normalise_rows(const evs_iteration *it, const buffers *b) {
    const evs_rows_task task = {
        b->x,        it->matrices,  it->shape.rows, it->shape.columns,
        it->factors, it->row_means, b->next_x.data, it->group->normuon_beta2};
    return it->context->backend->normalise_rows(it->context, &task);
}

evs_status evs_iterate(const evs_iteration *iteration, evs_batch *result) {
    buffers b = lay_out(iteration);
    EVS_TRY(normalise(iteration, b.x));
    for (int first = 0, end = 0; first < iteration->group->ns_steps; first = end)
        EVS_TRY(run(iteration, &b, first, end = end_of_run(iteration, first)));
    *result = b.x;
    return iteration->group->normuon_beta2 != 0 ? normalise_rows(iteration, &b) : EVS_OK;
}
