/* Which matrices a parameter is, and the families that they fall into. */
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>

#include "core/optimizer/optimizer.h"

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

static evs_matrix_shape logical_shape(const evs_param_record *record, const evs_group *group) {
    const int32_t row_dim = is_stack(record->ndim, group);
    evs_matrix_shape shape = {record->shape[row_dim], 1};
    for (int32_t d = row_dim + 1; d < record->ndim; d++)
        shape.columns *= record->shape[d];
    return shape;
}

static evs_matrix_shape shape_in_memory(const evs_param_record *record, const evs_group *group) {
    const evs_matrix_shape shape = logical_shape(record, group);
    const bool transposed = lies_at_end(record, is_stack(record->ndim, group), false);
    return transposed ? (evs_matrix_shape){shape.columns, shape.rows} : shape;
}

evs_status evs_admit_matrices(evs_param_record *record, const evs_group *group) {
    EVS_REQUIRE(record->ndim >= 2,
                "has the shape %s, but Muon takes matrices, stacks of them and convolution "
                "kernels; put it in a group with another rule",
                evs_format_shape(record->ndim, record->shape).text);
    const evs_matrix_shape shape = logical_shape(record, group);
    EVS_REQUIRE(shape.rows <= INT_MAX && shape.columns <= INT_MAX,
                "is a matrix of %" PRId64 " x %" PRId64 ", but a BLAS takes sides of up to %d",
                shape.rows, shape.columns, INT_MAX);
    if (!lies_as_matrices(record, group))
        record->order = evs_row_major_order(record->ndim);
    return EVS_OK;
}

/* Only a `row_length` that isn't the stack's own can bring this about. */
evs_status evs_check_matrix_groups(const evs_param_record *record, const evs_group *group) {
    const evs_matrix_shape shape = logical_shape(record, group);
    EVS_REQUIRE(record->moments != EVS_MOMENTS_INT8 || record->count == 0 ||
                    shape.rows * shape.columns % EVS_INT8_GROUP_SIZE == 0,
                "int8 needs each matrix to be whole groups of %d; take bf16", EVS_INT8_GROUP_SIZE);
    return EVS_OK;
}

typedef struct member {
    evs_matrix_shape shape;
    bool f64;
    int32_t group;
    int64_t param, matrices;
} member;

static int compare_keys(const member *a, const member *b, int count) {
    const int64_t keys[][2] = {{a->f64, b->f64},
                               {a->shape.rows, b->shape.rows},
                               {a->shape.columns, b->shape.columns},
                               {a->group, b->group},
                               {a->param, b->param}};
    for (int i = 0; i < count; i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static int by_family_and_place(const void *a, const void *b) {
    return compare_keys(a, b, 5);
}

static bool starts_family(const member *members, int64_t i) {
    return i == 0 || compare_keys(&members[i - 1], &members[i], 3) != 0;
}

static void add_pieces(evs_optimizer *optimizer, const member *from) {
    evs_matrices *all = &optimizer->matrices;
    const evs_param_record *record = &optimizer->records[from->param];
    all->families[all->num_families - 1].pieces += from->matrices;
    if (evs_is_shard(from->shape)) {
        all->pieces[all->num_pieces++] = (evs_piece){from->param, 0, record->count, {1, 1, 1}};
        return;
    }
    const evs_matrix_shape shape = logical_shape(record, &optimizer->groups[from->group]);
    const double ratio = (double)shape.rows / (double)shape.columns;
    const double long_side = (double)(ratio > 1 ? shape.rows : shape.columns);
    const int64_t count = shape.rows * shape.columns;
    for (int64_t i = 0; i < from->matrices; i++)
        all->pieces[all->num_pieces++] =
            (evs_piece){from->param,
                        i * count,
                        (i + 1) * count,
                        {[EVS_LR_ADJUSTMENT_ORIGINAL] = (float)sqrt(fmax(1, ratio)),
                         [EVS_LR_ADJUSTMENT_MATCH_RMS_ADAMW] = (float)(0.2 * sqrt(long_side)),
                         [EVS_LR_ADJUSTMENT_SPECTRAL_UNCLAMPED] = (float)sqrt(ratio)}};
}

static evs_status sort_into_families(evs_optimizer *optimizer, member *members) {
    int64_t count = 0;
    int64_t pieces = 0;
    for (int64_t i = 0; i < optimizer->num_params; i++) {
        const evs_param_record *record = &optimizer->records[i];
        const evs_group *group = &optimizer->groups[record->group];
        if (!record->by_matrices || record->count == 0)
            continue;
        members[count] =
            (member){{0, 0}, record->dtypes[EVS_SLOT_WEIGHT] == EVS_F64, record->group, i, 1};
        if (!record->dtypes[EVS_SLOT_DIRECTION]) {
            members[count].shape = shape_in_memory(record, group);
            members[count].matrices = is_stack(record->ndim, group) ? record->shape[0] : 1;
        }
        pieces += members[count++].matrices;
        EVS_REQUIRE(pieces <= EVS_MAX_PARAMS, "%s: brings Muon past its limit of %d matrices",
                    evs_path_of(optimizer, i, EVS_SLOT_WEIGHT).text, EVS_MAX_PARAMS);
    }
    if (count == 0)
        return EVS_OK;
    qsort(members, (size_t)count, sizeof *members, by_family_and_place);
    int64_t families = 0;
    for (int64_t i = 0; i < count; i++)
        families += starts_family(members, i);

    evs_matrices *all = &optimizer->matrices;
    EVS_HOST_ALLOC(all->pieces, pieces);
    EVS_HOST_ALLOC(all->families, families);
    for (int64_t i = 0; i < count; i++) {
        if (starts_family(members, i))
            all->families[all->num_families++] = (evs_family){
                .shape = members[i].shape, .f64 = members[i].f64, .first_piece = all->num_pieces};
        add_pieces(optimizer, &members[i]);
    }
    return EVS_OK;
}

evs_status evs_sort_matrices(evs_optimizer *optimizer) {
    member *members = NULL;
    EVS_HOST_ALLOC(members, optimizer->num_params);
    const evs_status status = sort_into_families(optimizer, members);
    free(members);
    return status;
}
