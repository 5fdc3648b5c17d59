/* The matrix product over a CBLAS. It has no half types, so they pass through f32 panels. */
#include "base/error.h"
#include "base/floats.h"
#include "cpu/cpu.h"

enum { ROW_MAJOR = 101, NO_TRANSPOSE = 111, TRANSPOSE = 112, LOWER = 122 }; /* CBLAS's numbers */

/* Three panels of at most 4 MB each, whatever the matrices' sizes. */
enum { PANEL = 1024 };

static int cblas_transpose(evs_matrix matrix) {
    return matrix.transposed ? TRANSPOSE : NO_TRANSPOSE;
}

/* One product of f32 or f64 matrices. */
static void multiply(const evs_cpu *cpu, const evs_matmul_task *t) {
    if (t->dtype == EVS_F64)
        cpu->dgemm(ROW_MAJOR, cblas_transpose(t->a), cblas_transpose(t->b), (int)t->m, (int)t->n,
                   (int)t->k, t->alpha, t->a.data, (int)t->a.row_stride, t->b.data,
                   (int)t->b.row_stride, t->beta, t->c.data, (int)t->c.row_stride);
    else
        cpu->sgemm(ROW_MAJOR, cblas_transpose(t->a), cblas_transpose(t->b), (int)t->m, (int)t->n,
                   (int)t->k, (float)t->alpha, t->a.data, (int)t->a.row_stride, t->b.data,
                   (int)t->b.row_stride, (float)t->beta, t->c.data, (int)t->c.row_stride);
}

/* From this side on, halving a symmetric product pays. */
enum { LEAST_HALVED_SIDE = 256, MIRRORED_SIDE = 16 };

/* op(matrix) from this row and column on, in f32. */
static evs_matrix from_corner(evs_matrix matrix, int64_t row, int64_t column) {
    matrix.data = (float *)matrix.data + (matrix.transposed ? column * matrix.row_stride + row
                                                            : row * matrix.row_stride + column);
    return matrix;
}

static evs_matmul_task part_of(evs_matmul_task t, int64_t row, int64_t rows, int64_t column,
                               int64_t columns) {
    t.a = from_corner(t.a, row, 0);
    t.b = from_corner(t.b, 0, column);
    t.c = from_corner(t.c, row, column);
    t.m = rows;
    t.n = columns;
    return t;
}

/* A triangle is a square and two smaller triangles. */
/* NOLINTNEXTLINE(misc-no-recursion): each level halves the side */
static void multiply_lower(const evs_cpu *cpu, evs_matmul_task t) {
    if (t.m < LEAST_HALVED_SIDE) {
        multiply(cpu, &t);
        return;
    }
    const int64_t half = t.m / 32 * 16;
    const evs_matmul_task square = part_of(t, half, t.m - half, 0, half);
    multiply_lower(cpu, part_of(t, 0, half, 0, half));
    multiply(cpu, &square);
    multiply_lower(cpu, part_of(t, half, t.m - half, half, t.m - half));
}

static void mirror_lower(float *c, int64_t side, int64_t stride) {
    for (int64_t top = 0; top < side; top += MIRRORED_SIDE)
        for (int64_t column = 0; column < min_i64(top + MIRRORED_SIDE, side); column++)
            for (int64_t row = column < top ? top : column + 1;
                 row < min_i64(top + MIRRORED_SIDE, side); row++)
                c[column * stride + row] = c[row * stride + column];
}

static void multiply_symmetric(const evs_cpu *cpu, const evs_matmul_task *t) {
    if (cpu->ssyrk && t->a.data == t->b.data && t->a.transposed != t->b.transposed)
        cpu->ssyrk(ROW_MAJOR, LOWER, cblas_transpose(t->a), (int)t->m, (int)t->k, (float)t->alpha,
                   t->a.data, (int)t->a.row_stride, (float)t->beta, t->c.data,
                   (int)t->c.row_stride);
    else
        multiply_lower(cpu, *t);
    mirror_lower(t->c.data, t->m, t->c.row_stride);
}

/* A rectangle of op(matrix). */
typedef struct block {
    int64_t row, rows, column, columns;
} block;

/* Copies a block of a matrix into the panel, or back, keeping its orientation. */
static void move_block(const evs_cpu *cpu, evs_dtype dtype, evs_matrix whole, block at,
                       evs_matrix *panel, bool back) {
    if (whole.transposed)
        at = (block){at.column, at.columns, at.row, at.rows};
    panel->transposed = whole.transposed;
    panel->row_stride = at.columns ? at.columns : 1;
    for (int64_t i = 0; i < at.rows; i++) {
        const int64_t first = (at.row + i) * whole.row_stride + at.column;
        const evs_operand row =
            make_operand((char *)whole.data + first * float_size(dtype), NULL, dtype);
        const evs_operand wide = make_operand((float *)panel->data + i * at.columns, NULL, EVS_F32);
        cpu->isa->f32->cast(back ? row : wide, back ? wide : row, 0, at.columns);
    }
}

/* One block of c stays in f32 along the whole inner dimension, and is rounded once. */
static void multiply_block(const evs_cpu *cpu, const evs_matmul_task *t, block c,
                           evs_matmul_task panels) {
    panels.m = c.rows;
    panels.n = panels.c.row_stride = c.columns;
    if (t->beta != 0)
        move_block(cpu, t->c_dtype, t->c, c, &panels.c, false);
    int64_t k = 0;
    do {
        panels.k = min_i64(t->k - k, PANEL);
        move_block(cpu, t->dtype, t->a, (block){c.row, c.rows, k, panels.k}, &panels.a, false);
        move_block(cpu, t->dtype, t->b, (block){k, panels.k, c.column, c.columns}, &panels.b,
                   false);
        multiply(cpu, &panels);
        panels.beta = 1;
        k += PANEL;
    } while (k < t->k);
    move_block(cpu, t->c_dtype, t->c, c, &panels.c, true);
}

static void multiply_halves(const evs_cpu *cpu, const evs_matmul_task *t,
                            const evs_matmul_task *panels) {
    for (int64_t i = 0; i < t->m; i += PANEL)
        for (int64_t j = 0; j < t->n; j += PANEL)
            multiply_block(
                cpu, t, (block){i, min_i64(t->m - i, PANEL), j, min_i64(t->n - j, PANEL)}, *panels);
}

static evs_status allocate_panels(evs_context *context, evs_matmul_task *panels) {
    const int64_t m = min_i64(panels->m, PANEL);
    const int64_t n = min_i64(panels->n, PANEL);
    const int64_t k = min_i64(panels->k, PANEL);
    EVS_TRY(evs_alloc(context, (size_t)(m * n + m * k + k * n) * sizeof(float), &panels->c.data));
    panels->a.data = (float *)panels->c.data + m * n;
    panels->b.data = (float *)panels->a.data + m * k;
    panels->dtype = EVS_F32;
    return EVS_OK;
}

static evs_matrix member(evs_matrix matrix, int64_t index, evs_dtype dtype) {
    matrix.data = (char *)matrix.data + index * matrix.batch_stride * float_size(dtype);
    return matrix;
}

evs_status evs_cpu_matmul(evs_context *context, const evs_matmul_task *task) {
    const bool half = float_size(task->dtype) == 2;
    evs_matmul_task panels = *task;
    if (half)
        EVS_TRY(allocate_panels(context, &panels));
    for (int64_t i = 0; i < task->batch; i++) {
        evs_matmul_task one = *task;
        one.a = member(task->a, i, task->dtype);
        one.b = member(task->b, i, task->dtype);
        one.c = member(task->c, i, task->c_dtype);
        if (half)
            multiply_halves(context->state, &one, &panels);
        else if (task->symmetric && task->dtype == EVS_F32 && task->m >= LEAST_HALVED_SIDE)
            multiply_symmetric(context->state, &one);
        else
            multiply(context->state, &one);
    }
    if (half)
        evs_free(context, panels.c.data);
    return EVS_OK;
}
