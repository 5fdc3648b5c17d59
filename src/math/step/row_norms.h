/* NorMuon (Li et al., 2025), as its authors' code has it. It evens out the rows of an
 * orthogonalised O, and keeps its norm:
 *
 *   v = b2 v + (1 - b2) (each row's mean of O^2);  N = O / (sqrt(v) + 1e-10);  O = N |O| / |N|
 *
 * An O of zeros, which is what a skipped step gives, leaves v alone.
 *
 * Several threads share a row or a matrix: each takes every `step`-th vector or row from `first`.
 */
#ifndef EVS_MATH_STEP_ROW_NORMS_H
#define EVS_MATH_STEP_ROW_NORMS_H

#include "math/step/rescale.h"

#define NORMUON_EPS 1e-10
#define NORM_OF_RESULT 0x1p15 /* no element can then overflow f16 */

typedef struct evs_row {
    evs_operand matrix;
    int64_t begin, end;
} evs_row;

/* Rows are numbered through all matrices. */
EVS_INLINE evs_row find_row(const evs_rows_task *task, int64_t row) {
    const int64_t begin = row % task->rows * task->columns;
    const evs_row found = {batch_member(task->x, row / task->rows), begin, begin + task->columns};
    return found;
}

EVS_INLINE vreal add_squares_of_row(evs_row row, int64_t first, int64_t step) {
    vreal sums = vsplat(0);
    for (int64_t i = row.begin + first * LANES; i < row.end; i += step * LANES) {
        const vreal x = load(row.matrix, edge_place(i, row.end));
        sums = vfma(x, x, sums);
    }
    return sums;
}

EVS_INLINE void scale_row(evs_row row, float factor, int64_t first, int64_t step) {
    for (int64_t i = row.begin + first * LANES; i < row.end; i += step * LANES)
        store(row.matrix, edge_place(i, row.end),
              load(row.matrix, edge_place(i, row.end)) * factor);
}

EVS_INLINE double squares_of_row(const evs_rows_task *task, int64_t matrix, int64_t row) {
    const double factor = task->factors[matrix];
    return task->numbers[matrix * task->rows + row] * factor * factor;
}

EVS_INLINE double inverse_root(const evs_rows_task *task, int64_t matrix, int64_t row) {
    return 1 / (sqrt((double)task->means[matrix][row]) + NORMUON_EPS);
}

/* The three parts of a conclusion. The first returns its share of |O|^2, and the second of |N|^2.
 */
EVS_INLINE double add_rows(const evs_rows_task *task, int64_t matrix, int64_t first, int64_t step) {
    double sum = 0;
    for (int64_t row = first; row < task->rows; row += step)
        sum += squares_of_row(task, matrix, row);
    return sum;
}

EVS_INLINE double advance_rows(const evs_rows_task *task, int64_t matrix, double of_o,
                               int64_t first, int64_t step) {
    double sum = 0;
    for (int64_t row = first; row < task->rows && of_o != 0; row += step) {
        const double squares = squares_of_row(task, matrix, row);
        float *v = &task->means[matrix][row];
        *v = (float)(task->beta2 * *v + (1 - task->beta2) * squares / (double)task->columns);
        sum += squares * inverse_root(task, matrix, row) * inverse_root(task, matrix, row);
    }
    return sum;
}

/* Returns the matrix's new factor. */
EVS_INLINE float find_row_factors(const evs_rows_task *task, int64_t matrix, double of_o,
                                  double of_n, int64_t first, int64_t step) {
    const double shared = of_n == 0 ? 0 : task->factors[matrix] * NORM_OF_RESULT / sqrt(of_n);
    for (int64_t row = first; row < task->rows; row += step)
        task->numbers[matrix * task->rows + row] =
            (float)(shared * inverse_root(task, matrix, row));
    return (float)(sqrt(of_o * of_n) / (sqrt(of_n) + NORMUON_EPS) / NORM_OF_RESULT);
}

#endif
