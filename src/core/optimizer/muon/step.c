/* Muon's part of a step. For each batch: pack, measure, orthogonalise, apply. */
#include <stdlib.h>

#include "core/optimizer/muon/muon.h"
#include "core/optimizer/muon/polynomials.h"

/* Pieces in rising order, and so set by set. */
typedef struct piece_list {
    const int32_t *next, *end;
} piece_list;

typedef struct batch {
    const evs_matrix_set *set;
    const evs_group *group;
    const int32_t *pieces;
    int64_t matrices;
    evs_matrix_task task;
} batch;

static int by_number(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

static piece_list sorted(int32_t *pieces, int64_t count) {
    qsort(pieces, (size_t)count, sizeof *pieces, by_number);
    return (piece_list){pieces, pieces + count};
}

static const evs_group *group_of(const evs_optimizer *optimizer, int64_t piece) {
    return &optimizer->groups[optimizer->records[optimizer->matrices->pieces[piece].param].group];
}

static bool iterate_alike(const evs_group *a, const evs_group *b) {
    bool same =
        a->ns_steps == b->ns_steps && a->eps == b->eps && a->normuon_beta2 == b->normuon_beta2;
    for (int i = 0; same && a != b && i < a->ns_steps; i++) {
        const evs_triple x = evs_triple_of(a, i);
        const evs_triple y = evs_triple_of(b, i);
        same = x.a == y.a && x.b == y.b && x.c == y.c;
    }
    return same;
}

static bool can_join(const evs_optimizer *optimizer, const batch *b, int64_t piece) {
    return piece < b->set->first_piece + b->set->pieces &&
           (evs_is_shard(b->set->shape) || (b->matrices < b->set->capacity &&
                                            iterate_alike(b->group, group_of(optimizer, piece))));
}

/* Takes as many pieces off the list as one launch can. `b` has the set of the batch before. Its
 * task is left with the parameters' own directions, which suit shards. */
static void next_batch(const evs_optimizer *optimizer, piece_list *list, batch *b) {
    const evs_matrices *all = optimizer->matrices;
    const int32_t *firsts = all->first_tiles;
    const int32_t first = *list->next;
    while (first >= b->set->first_piece + b->set->pieces)
        b->set++;
    *b = (batch){b->set, group_of(optimizer, first), list->next, 0, all->task};
    b->task.params = optimizer->tables->params;
    b->task.tiles_each = firsts[first + 1] - firsts[first];
    b->task.directions = (evs_batch){NULL, EVS_F32, 0};
    b->task.f64 = b->set->f64;
    for (; list->next < list->end && can_join(optimizer, b, *list->next) &&
           evs_add_range(&b->task.tiles, firsts[*list->next], firsts[*list->next + 1]);
         list->next++)
        b->matrices++;
}

static evs_status run_stage(evs_context *context, batch *b, evs_matrix_stage stage) {
    b->task.stage = stage;
    return context->backend->matrix_stage(context, &b->task);
}

static evs_status measure_batch(evs_context *context, const evs_matrices *all, const batch *b) {
    evs_sum_task sum = b->set->sum;
    evs_norm_task norm = b->set->norm;
    const evs_batch input = b->task.directions;
    for (int64_t i = 0; i < b->matrices; i++)
        all->inputs[i] = (float *)input.data + i * input.stride;
    EVS_TRY(context->backend->send(context, (void *)sum.data, all->inputs,
                                   (size_t)b->matrices * sizeof *all->inputs));
    norm.tiles = sum.tiling.tiles / b->set->capacity * b->matrices;
    norm.tensors = b->matrices;
    sum.tiles = evs_first_ones(norm.tiles);
    sum.elements = b->matrices * input.stride;
    EVS_TRY(context->backend->sum(context, &sum));
    return context->backend->norm(context, &norm);
}

/* The sum has been queued, so its table of addresses can take those of NorMuon's state. */
static evs_status send_row_means(const evs_optimizer *optimizer, const batch *b) {
    const evs_matrices *all = optimizer->matrices;
    for (int64_t i = 0; i < b->matrices; i++) {
        const evs_piece *piece = &all->pieces[b->pieces[i]];
        float *means = evs_record_tensor(&optimizer->records[piece->param], EVS_SLOT_ROWS).data;
        all->inputs[i] = means + piece->begin / b->set->shape.columns;
    }
    return optimizer->context->backend->send(optimizer->context, (void *)b->set->sum.data,
                                             all->inputs,
                                             (size_t)b->matrices * sizeof *all->inputs);
}

static evs_status step_batch(evs_optimizer *optimizer, batch *b, void *workspace) {
    evs_context *context = optimizer->context;
    const evs_matrices *all = optimizer->matrices;
    b->task.directions = evs_iteration_input(workspace, b->set->shape);
    EVS_TRY(run_stage(context, b, EVS_STAGE_PACK));
    EVS_TRY(measure_batch(context, all, b));
    if (b->group->normuon_beta2 != 0)
        EVS_TRY(send_row_means(optimizer, b));
    const evs_iteration iteration = {context,       b->group,
                                     b->set->shape, b->matrices,
                                     workspace,     b->set->norm.per_tensor,
                                     all->factors,  (float *const *)b->set->sum.data};
    EVS_TRY(evs_iterate(&iteration, &b->task.directions));
    return run_stage(context, b, EVS_STAGE_APPLY);
}

/* Without a gradient a matrix is left out, unless it has an output to be written. */
static piece_list choose_pieces(const evs_optimizer *optimizer) {
    evs_matrices *all = optimizer->matrices;
    int64_t count = 0;
    EVS_EACH_PARAM (param, &optimizer->bucket) {
        const evs_param_record *record = &optimizer->records[param];
        if (!optimizer->grads[param] && !record->outputs)
            continue;
        for (int32_t i = all->first_pieces[param]; i >= 0; i = all->pieces[i].next)
            all->chosen[count++] = i;
    }
    return sorted(all->chosen, count);
}

evs_status evs_step_matrices(evs_optimizer *optimizer, evs_workspace lent) {
    evs_matrices *all = optimizer->matrices;
    batch b = {.set = all->sets};
    for (piece_list list = choose_pieces(optimizer); list.next < list.end;) {
        next_batch(optimizer, &list, &b);
        if (!evs_is_shard(b.set->shape)) {
            EVS_TRY(step_batch(optimizer, &b, all->workspace ? all->workspace : lent.data));
            continue;
        }
        EVS_TRY(run_stage(optimizer->context, &b, EVS_STAGE_PACK));
        for (const int32_t *piece = b.pieces; piece < list.next; piece++)
            all->waiting[all->num_waiting++] = *piece;
    }
    return EVS_OK;
}

evs_status evs_optimizer_apply_directions(evs_optimizer *optimizer) {
    EVS_REQUIRE_POINTER(optimizer);
    evs_matrices *all = optimizer->matrices;
    if (!evs_shards_wait(all))
        return EVS_OK;
    batch b = {.set = all->sets};
    piece_list list = sorted(all->waiting, all->num_waiting);
    all->num_waiting = 0;
    while (list.next < list.end) {
        next_batch(optimizer, &list, &b);
        EVS_TRY(run_stage(optimizer->context, &b, EVS_STAGE_APPLY));
    }
    return EVS_OK;
}
