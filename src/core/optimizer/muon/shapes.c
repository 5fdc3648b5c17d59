#include "core/optimizer/muon/shapes.h"

#include <inttypes.h>
#include <limits.h>

/* Whether those up to `last` are the outermost in memory. Dimensions of size 1 don't count. */
static bool lie_outside(const evs_param_record *record, int32_t last, bool in_order) {
    int32_t before = 0;
    for (int32_t i = record->ndim - 1; i >= 0; i--) {
        const int32_t d = record->order.dims[i];
        if (record->shape[d] <= 1)
            continue;
        if (d <= last && before > (in_order ? d : last))
            return false;
        before = d;
    }
    return true;
}

static bool rows_lie_innermost(const evs_param_record *record) {
    for (int32_t i = 0; i < record->ndim && record->shape[record->row_dim] > 1; i++)
        if (record->shape[record->order.dims[i]] > 1)
            return record->order.dims[i] == record->row_dim;
    return true;
}

static bool needs_whole_rows(const evs_group *group) {
    return group->split[0] || group->normuon_beta2 != 0;
}

/* Orthogonalising commutes with transposing, and with any order of the columns. */
static bool lies_as_matrices(const evs_param_record *record, const evs_group *group) {
    if (needs_whole_rows(group))
        return lie_outside(record, record->row_dim, true);
    return record->row_dim ? lie_outside(record, record->row_dim - 1, false)
                           : lie_outside(record, 0, false) || rows_lie_innermost(record);
}

int evs_count_parts(const evs_group *group) {
    int parts = EVS_MAX_SPLIT;
    while (parts > 1 && !group->split[parts - 1])
        parts--;
    return parts;
}

evs_matrix_shape evs_logical_shape(const evs_param_record *record, const evs_group *group,
                                   int part) {
    const evs_lines lines = evs_lines_in(record);
    return (evs_matrix_shape){group->split[0] ? group->split[part] : lines.rows, lines.columns};
}

evs_matrix_shape evs_shape_in_memory(const evs_param_record *record, const evs_group *group,
                                     int part) {
    const evs_matrix_shape shape = evs_logical_shape(record, group, part);
    const bool transposed = !needs_whole_rows(group) && rows_lie_innermost(record);
    return transposed ? (evs_matrix_shape){shape.columns, shape.rows} : shape;
}

static evs_status check_split(const evs_group *group, int64_t rows) {
    int64_t sum = 0;
    for (int part = 0; part < evs_count_parts(group); part++) {
        EVS_REQUIRE(group->split[part] || evs_count_parts(group) == 1,
                    "its group's split has a part without rows");
        sum += group->split[part];
    }
    EVS_REQUIRE(sum == 0 || sum == rows,
                "has matrices of %" PRId64 " rows, but its group's split adds up to %" PRId64, rows,
                sum);
    return EVS_OK;
}

evs_status evs_admit_matrices(evs_param_record *record, const evs_group *group) {
    EVS_REQUIRE(record->ndim >= 2,
                "has the shape %s, but Muon takes matrices, stacks of them and convolution "
                "kernels; put it in a group with another rule",
                evs_format_shape(record->ndim, record->shape).text);
    const evs_lines lines = evs_lines_in(record);
    EVS_TRY(evs_check_sides((evs_matrix_shape){lines.rows, lines.columns}));
    if (record->count) /* else it may only keep a place */
        EVS_TRY(check_split(group, lines.rows));
    if (!lies_as_matrices(record, group))
        record->order = evs_row_major_order(record->ndim);
    return EVS_OK;
}

evs_status evs_check_matrix_groups(const evs_param_record *record, const evs_group *group) {
    const bool has_codes = evs_moment_layout(record) == EVS_MOMENTS_INT8 && record->count;
    for (int part = 0; has_codes && part < evs_count_parts(group); part++) {
        const evs_matrix_shape shape = evs_logical_shape(record, group, part);
        EVS_REQUIRE(shape.rows * shape.columns % EVS_INT8_GROUP_SIZE == 0,
                    "%s needs each matrix to be whole groups of %d; take bf16",
                    evs_moment_format_name(record->moments), EVS_INT8_GROUP_SIZE);
    }
    return EVS_OK;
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
