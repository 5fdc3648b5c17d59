/* The rows and columns of Adafactor's matrices: their sums, their state, and what an element reads
 * of them. tasks/reduce_order.h has the stages. */
#ifndef EVS_MATH_STEP_LINES_H
#define EVS_MATH_STEP_LINES_H

#include "math/step/param_view.h"

EVS_INLINE bool has_lines(evs_param_view view) {
    return view.family == EVS_ADAFACTOR && !has_moment(view, ADAFACTOR_V);
}

EVS_INLINE real *line_state(const evs_side_desc *side, int slot) {
    return (real *)side_data(side, slot);
}

EVS_INLINE double *shared_sums(const evs_side_desc *side, evs_gap gap) {
    return (double *)side_data(side, EVS_SLOT_SUMS + (int)gap);
}

/* n / d from 1 / d: exact below 2^50, and far quicker than dividing integers. */
EVS_INLINE int64_t quotient(int64_t n, double inverse) {
    return (int64_t)(((double)n + 0.5) * inverse);
}

typedef struct evs_lines_of {
    int64_t matrix, row, column; /* the last two among those of all matrices */
} evs_lines_of;

EVS_INLINE evs_lines_of lines_of(const evs_lines *lines, int64_t index) {
    const int64_t row = quotient(index, lines->per_column);
    const int64_t matrix = lines->matrices == 1 ? 0 : quotient(row, lines->per_row);
    const evs_lines_of result = {matrix, row, index - (row - matrix) * lines->columns};
    return result;
}

EVS_INLINE real scale_of_element(const evs_side_desc *side, const real *c, int64_t index) {
    const evs_lines *lines = &side->lines;
    const evs_lines_of at = lines_of(lines, index);
    if (lines->band)
        return ((const real *)lines->row_scales)[at.row] *
               ((const real *)lines->column_scales)[at.column];
    const real *rows = line_state(side, EVS_SLOT_ROWS);
    real total = 0;
    for (int64_t i = 0; i < lines->rows; i++)
        total += rows[at.matrix * lines->rows + i];
    return adafactor_row_scale(rows[at.row]) *
           adafactor_column_scale(c, line_state(side, EVS_SLOT_COLUMNS)[at.column],
                                  total / (real)lines->rows);
}

EVS_CALLED vreal gather_scales(const evs_side_desc *side, const real *c, int64_t index, int count) {
    vreal scales = vsplat(1);
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        if (lane < count)
            scales[lane] = scale_of_element(side, c, index + lane);
    return scales;
}

/* Whether each vector lies within one row, whose scale and whose columns' are in memory. */
EVS_INLINE bool has_plain_lines(evs_param_view view) {
    return view.plain_lines || (has_lines(view) & (view.side->lines.band != 0) &
                                ((uint64_t)view.side->lines.columns % LANES == 0));
}

/* For a loop that has asked once. Then no branch lies between its loads. */
EVS_INLINE evs_param_view with_plain_lines(evs_param_view view) {
    view.plain_lines = true;
    view.moments &= ~(1 << ADAFACTOR_V);
    return view;
}

EVS_INLINE vreal load_line_scales(evs_param_view view, evs_place at) {
    const evs_lines *lines = &view.side->lines;
    if (!has_plain_lines(view))
        return gather_scales(view.side, coefficients(view), at.index, at.count);
    const evs_lines_of first = lines_of(lines, at.index);
    return ((const real *)lines->row_scales)[first.row] *
           vload((const real *)lines->column_scales + first.column);
}

typedef struct evs_patch {
    int64_t first;       /* element */
    int32_t rows, width; /* of the patch */
    real *row_parts, *column_parts;
} evs_patch;

EVS_INLINE evs_patch find_patch(const evs_lines *lines, int64_t number) {
    const uint32_t strip = (uint32_t)number % (uint32_t)lines->strips;
    const uint32_t band_of_all = (uint32_t)number / (uint32_t)lines->strips;
    const int64_t own_row = (int64_t)(band_of_all % (uint32_t)lines->bands) * lines->band;
    const int64_t row = (int64_t)(band_of_all / (uint32_t)lines->bands) * lines->rows + own_row;
    const int64_t column = (int64_t)strip * EVS_SUM_COLUMNS;
    const evs_patch patch = {row * lines->columns + column,
                             (int32_t)min_i64(lines->rows - own_row, lines->band),
                             (int32_t)min_i64(lines->columns - column, EVS_SUM_COLUMNS),
                             (real *)lines->row_parts + strip * lines->matrices * lines->rows + row,
                             (real *)lines->column_parts + band_of_all * lines->columns + column};
    return patch;
}

/* Whether a patch's vectors can be read at plain places. */
EVS_INLINE bool has_plain_patches(evs_param_view view) {
    return view.step->plain && !gradient(view).layout &&
           (uint64_t)view.side->lines.columns % LANES == 0;
}

EVS_INLINE evs_param_view with_dense_grad(evs_param_view view, evs_dtype dtype) {
    view.format.grad = dtype;
    view.format.strided = false;
    return view;
}

EVS_INLINE real one_grad(evs_param_view view, int64_t index) {
    const evs_operand grad = gradient(view);
    const int64_t offset = grad.layout ? locate_run(grad.layout, index).offset : index;
    const real *c = coefficients(view);
    const real x = grad.dtype == EVS_F32 ? ((const float *)grad.data)[offset]
                   : grad.dtype == EVS_F64
                       ? (real)((const double *)grad.data)[offset]
                       : (real)decode_float(((const uint16_t *)grad.data)[offset], grad.dtype);
    return x * c[EVS_GRAD_SHIFT] * c[EVS_GRAD_FACTOR];
}

EVS_INLINE double add_squares(evs_param_view view, int64_t first, int64_t stride, int64_t count) {
    real sum = 0;
    for (int64_t i = 0; i < count; i++) {
        const real x = one_grad(view, first + i * stride);
        sum += x * x;
    }
    return sum;
}

/* Several loads are in flight at once, but they are added in order. */
EVS_INLINE double add_parts(const real *parts, int64_t stride, int64_t count) {
    double sum = 0;
    EVS_UNROLL_LOADS
    for (int64_t i = 0; i < count; i++)
        sum += parts[i * stride];
    return sum;
}

/* These two give this shard's sum of squares. */
EVS_INLINE double sum_row(evs_param_view view, int64_t row) {
    const evs_lines *lines = &view.side->lines;
    return lines->band ? add_parts((const real *)lines->row_parts + row,
                                   lines->matrices * lines->rows, lines->strips)
                       : add_squares(view, row * lines->columns, 1, lines->columns);
}

EVS_INLINE double sum_column(evs_param_view view, int64_t column) {
    const evs_lines *lines = &view.side->lines;
    const int64_t before = quotient(column, lines->per_column) * lines->columns;
    return lines->band ? add_parts((const real *)lines->column_parts + before * lines->bands +
                                       column - before,
                                   lines->columns, lines->bands)
                       : add_squares(view, before * lines->rows + column - before, lines->columns,
                                     lines->rows);
}

EVS_INLINE real advance_line(const real *c, real *state, double sum, double count) {
    const real mean = (real)(count > 0 ? sum / count : 0);
    return *state = flush_below(REAL_MIN, adafactor_advance(c, vsplat(*state), vsplat(mean)))[0];
}

/* Shards share the sums of all rows, and then how many elements each stands for. */
EVS_INLINE void run_row(evs_param_view view, int64_t row, bool shares) {
    const evs_lines *lines = &view.side->lines;
    const int64_t all = lines->matrices * lines->rows;
    double *shared = shared_sums(view.side, EVS_GAP_ROWS);
    const bool update = view.step->update;
    if (row < all && shares && shared) {
        shared[row] = update ? sum_row(view, row) : 0;
        if (row == 0)
            shared[all] = update ? (double)lines->columns : 0;
    } else if (row < all && !shares && update) {
        const real mean =
            advance_line(coefficients(view), line_state(view.side, EVS_SLOT_ROWS) + row,
                         shared ? shared[row] : sum_row(view, row),
                         shared ? shared[all] : (double)lines->columns);
        if (lines->band)
            ((real *)lines->row_scales)[row] = adafactor_row_scale(mean);
    }
}

/* Shards share the same of the columns, with each matrix's total of its rows before the last. */
EVS_INLINE double *row_totals(const evs_side_desc *side) {
    double *shared = shared_sums(side, EVS_GAP_COLUMNS);
    return shared ? shared + side->lines.matrices * side->lines.columns : side->lines.totals;
}

EVS_INLINE void run_column(evs_param_view view, int64_t column, bool shares) {
    const evs_lines *lines = &view.side->lines;
    const int64_t all = lines->matrices * lines->columns;
    double *shared = shared_sums(view.side, EVS_GAP_COLUMNS);
    const bool update = view.step->update;
    if (column < all && shares && shared) {
        shared[column] = update ? sum_column(view, column) : 0;
        if (column == 0)
            shared[all + lines->matrices] = update ? (double)lines->rows : 0;
    } else if (column < all && !shares && update) {
        const real *c = coefficients(view);
        const double rows = shared ? shared[all + lines->matrices] : (double)lines->rows;
        const real mean = advance_line(c, line_state(view.side, EVS_SLOT_COLUMNS) + column,
                                       shared ? shared[column] : sum_column(view, column), rows);
        if (lines->band)
            ((real *)lines->column_scales)[column] = adafactor_column_scale(
                c, mean, (real)(row_totals(view.side)[quotient(column, lines->per_column)] / rows));
    }
}

#endif
