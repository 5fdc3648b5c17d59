/* Sorts Muon's matrices into sets that can share a batch. */
#include <stdlib.h>

#include "core/optimizer/muon/muon.h"

/* One part of each of a parameter's matrices. */
typedef struct member {
    evs_matrix_shape shape;
    bool f64;
    int32_t group;
    int64_t param, matrices;
    int part;
    int64_t begin; /* within each matrix */
} member;

static int compare_keys(const member *a, const member *b, int count) {
    const int64_t keys[][2] = {
        {a->f64, b->f64},     {a->shape.rows, b->shape.rows}, {a->shape.columns, b->shape.columns},
        {a->group, b->group}, {a->param, b->param},           {a->part, b->part}};
    for (int i = 0; i < count; i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

static int by_set_and_place(const void *a, const void *b) {
    return compare_keys(a, b, 6);
}

static bool starts_set(const member *members, int64_t i) {
    return i == 0 || compare_keys(&members[i - 1], &members[i], 3) != 0;
}

static void add_pieces(const evs_optimizer *optimizer, const member *from, evs_matrices *all) {
    const evs_param_record *record = &optimizer->records[from->param];
    const int64_t count = record->count / from->matrices;
    const int64_t own = evs_is_shard(from->shape) ? count : from->shape.rows * from->shape.columns;
    evs_piece piece = {from->param, 0, 0, 0, {1, 1, 1}};
    for (int i = 0; i < EVS_LR_ADJUSTMENTS && !evs_is_shard(from->shape); i++)
        piece.lr_factors[i] =
            evs_lr_factor(evs_logical_shape(record, &optimizer->groups[from->group], from->part),
                          (evs_lr_adjustment)i);
    all->sets[all->num_sets - 1].pieces += from->matrices;
    for (int64_t i = 0; i < from->matrices; i++) {
        piece.begin = i * count + from->begin;
        piece.end = piece.begin + own;
        piece.next = all->first_pieces[from->param];
        all->first_pieces[from->param] = (int32_t)all->num_pieces;
        all->pieces[all->num_pieces++] = piece;
    }
}

static int count_members(const evs_optimizer *optimizer, int64_t param) {
    const evs_param_record *record = &optimizer->records[param];
    return record->rule != EVS_MUON || record->count == 0 ? 0
           : record->dtypes[EVS_SLOT_DIRECTION]
               ? 1
               : evs_count_parts(&optimizer->groups[record->group]);
}

static member make_member(const evs_optimizer *optimizer, int64_t param, int part, int64_t begin) {
    const evs_param_record *record = &optimizer->records[param];
    member made = {
        {0, 0}, record->dtypes[EVS_SLOT_WEIGHT] == EVS_F64, record->group, param, 1, part, begin};
    if (!record->dtypes[EVS_SLOT_DIRECTION]) {
        made.shape = evs_shape_in_memory(record, &optimizer->groups[record->group], part);
        made.matrices = evs_lines_in(record).matrices;
    }
    return made;
}

static evs_status sort_into_sets(const evs_optimizer *optimizer, member *members,
                                 evs_matrices **result) {
    int64_t count = 0;
    int64_t pieces = 0;
    for (int64_t i = 0; i < optimizer->num_params; i++) {
        int64_t begin = 0;
        for (int part = 0; part < count_members(optimizer, i); part++) {
            const member made = members[count++] = make_member(optimizer, i, part, begin);
            begin += made.shape.rows * made.shape.columns;
            pieces += made.matrices;
            EVS_REQUIRE(pieces <= EVS_MAX_PARAMS, "%s: brings Muon past its limit of %d matrices",
                        evs_path_of(optimizer, i, EVS_SLOT_WEIGHT).text, EVS_MAX_PARAMS);
        }
    }
    if (count == 0)
        return EVS_OK;
    qsort(members, (size_t)count, sizeof *members, by_set_and_place);
    int64_t sets = 0;
    for (int64_t i = 0; i < count; i++)
        sets += starts_set(members, i);

    EVS_HOST_ALLOC(*result, 1);
    evs_matrices *all = *result;
    EVS_HOST_ALLOC(all->pieces, pieces);
    EVS_HOST_ALLOC(all->sets, sets);
    EVS_HOST_ALLOC(all->first_pieces, optimizer->num_params);
    for (int64_t i = 0; i < optimizer->num_params; i++)
        all->first_pieces[i] = -1;
    for (int64_t i = 0; i < count; i++) {
        if (starts_set(members, i))
            all->sets[all->num_sets++] = (evs_matrix_set){
                .shape = members[i].shape, .f64 = members[i].f64, .first_piece = all->num_pieces};
        add_pieces(optimizer, &members[i], all);
    }
    return EVS_OK;
}

evs_status evs_sort_matrices(const evs_optimizer *optimizer, evs_matrices **result) {
    member *members = NULL;
    *result = NULL;
    int64_t count = 0;
    for (int64_t i = 0; i < optimizer->num_params; i++)
        count += count_members(optimizer, i);
    EVS_HOST_ALLOC(members, count);
    const evs_status status = sort_into_sets(optimizer, members, result);
    free(members);
    return status;
}
