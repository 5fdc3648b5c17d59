#include "core/optimizer/muon/shapes.h"

#include <inttypes.h>
#include <limits.h>

/* Dimension 0 counts the matrices of a stack. Otherwise it has the rows, and all the others
 * together the columns. */
static bool is_stack(int32_t ndim, const evs_group *group) {
    return ndim == 3 && !group->flatten;
}

/* Where a dimension comes in memory, among those that count. */
static bool lies_at_end(const evs_param_record *record, int32_t dim, bool outermost) {
    for (int32_t i = 0; i < record->ndim && record->shape[dim] > 1; i++) {
        const uint8_t d = record->order.dims[outermost ? record->ndim - 1 - i : i];
        if (record->shape[d] > 1)
            return d == dim;
    }
    return true;
}

/* Orthogonalising commutes with transposing, and with any order of the columns. */
static bool lies_as_matrices(const evs_param_record *record, const evs_group *group) {
    return lies_at_end(record, 0, true) ||
           (!is_stack(record->ndim, group) && lies_at_end(record, 0, false));
}

evs_matrix_shape evs_logical_shape(const evs_param_record *record, const evs_group *group) {
    const int32_t row_dim = is_stack(record->ndim, group);
    evs_matrix_shape shape = {record->shape[row_dim], 1};
    for (int32_t d = row_dim + 1; d < record->ndim; d++)
        shape.columns *= record->shape[d];
    return shape;
}

evs_matrix_shape evs_shape_in_memory(const evs_param_record *record, const evs_group *group) {
    const evs_matrix_shape shape = evs_logical_shape(record, group);
    const bool transposed = lies_at_end(record, is_stack(record->ndim, group), false);
    return transposed ? (evs_matrix_shape){shape.columns, shape.rows} : shape;
}

evs_status evs_admit_matrices(evs_param_record *record, const evs_group *group) {
    EVS_REQUIRE(record->ndim >= 2,
                "has the shape %s, but Muon takes matrices, stacks of them and convolution "
                "kernels; put it in a group with another rule",
                evs_format_shape(record->ndim, record->shape).text);
    EVS_TRY(evs_check_sides(evs_logical_shape(record, group)));
    if (!lies_as_matrices(record, group))
        record->order = evs_row_major_order(record->ndim);
    return EVS_OK;
}

/* Only a `row_length` that isn't the stack's own can bring this about. */
evs_status evs_check_matrix_groups(const evs_param_record *record, const evs_group *group) {
    const evs_matrix_shape shape = evs_logical_shape(record, group);
    EVS_REQUIRE(record->moments != EVS_MOMENTS_INT8 || record->count == 0 ||
                    shape.rows * shape.columns % EVS_INT8_GROUP_SIZE == 0,
                "int8 needs each matrix to be whole groups of %d; take bf16", EVS_INT8_GROUP_SIZE);
    return EVS_OK;
}

int64_t evs_count_matrices(const evs_param_record *record, const evs_group *group) {
    return is_stack(record->ndim, group) ? record->shape[0] : 1;
}

evs_status evs_check_sides(evs_matrix_shape shape) {
    EVS_REQUIRE(shape.rows <= INT_MAX && shape.columns <= INT_MAX,
                "is a matrix of %" PRId64 " x %" PRId64 ", but a BLAS takes sides of up to %d",
                shape.rows, shape.columns, INT_MAX);
    return EVS_OK;
}

float evs_lr_factor(evs_matrix_shape shape, evs_lr_adjustment adjustment) {
    const double ratio = (double)shape.rows / (double)shape.columns;
    if (adjustment == EVS_LR_ADJUSTMENT_MATCH_RMS_ADAMW)
        return (float)(0.2 * sqrt((double)(ratio > 1 ? shape.rows : shape.columns)));
    return (float)sqrt(adjustment == EVS_LR_ADJUSTMENT_ORIGINAL ? fmax(1, ratio) : ratio);
}
