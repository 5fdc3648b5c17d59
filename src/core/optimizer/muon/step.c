/* Muon's part of a step. For each batch: pack, measure, orthogonalise, apply. */
#include "core/optimizer/optimizer.h"

static const evs_group *group_of(const evs_optimizer *optimizer, int64_t piece) {
    return &optimizer->groups[optimizer->records[optimizer->matrices.pieces[piece].param].group];
}

static bool iterate_alike(const evs_group *a, const evs_group *b) {
    bool same = a->ns_steps == b->ns_steps && a->eps == b->eps;
    for (int i = 0; i < 3; i++)
        same = same && a->ns_coefficients[i] == b->ns_coefficients[i];
    return same;
}

static evs_status measure_batch(evs_context *context, const evs_family *family, int64_t matrices) {
    evs_sum_task sum = family->sum;
    evs_norm_task norm = family->norm;
    norm.tiles = sum.tiling.tiles = sum.tiling.tiles / family->capacity * matrices;
    norm.tensors = matrices;
    EVS_TRY(context->backend->sum(context, &sum));
    return context->backend->norm(context, &norm);
}

/* A stage for a whole family, with no batch: the directions are the parameters' own. */
static evs_matrix_task family_task(const evs_optimizer *optimizer, const evs_family *family,
                                   evs_matrix_stage stage) {
    evs_matrix_task task = optimizer->matrices.task;
    task.update = optimizer->plan->updates[0];
    task.update.tiling = optimizer->matrices.task.update.tiling;
    task.first_piece = family->first_piece;
    task.first_tile = family->first_tile;
    task.tiles = family->tiles;
    task.directions = (evs_batch){NULL, EVS_F32, 0};
    task.stage = stage;
    task.f64 = family->f64;
    return task;
}

static evs_status step_batch(evs_optimizer *optimizer, const evs_family *family, int64_t first,
                             int64_t matrices) {
    evs_context *context = optimizer->context;
    const evs_matrices *all = &optimizer->matrices;
    const int64_t tiles_each = family->tiles / family->pieces;
    evs_matrix_task task = family_task(optimizer, family, EVS_STAGE_PACK);
    task.first_piece = first;
    task.first_tile += (first - family->first_piece) * tiles_each;
    task.tiles = matrices * tiles_each;
    task.directions = evs_iteration_input(all->workspace, family->shape);
    EVS_TRY(context->backend->matrix_stage(context, &task));
    EVS_TRY(measure_batch(context, family, matrices));

    const evs_iteration iteration = {
        context,        group_of(optimizer, first), family->shape, matrices,
        all->workspace, family->norm.per_tensor,    all->factors};
    EVS_TRY(evs_iterate(&iteration, &task.directions));
    task.stage = EVS_STAGE_APPLY;
    return context->backend->matrix_stage(context, &task);
}

static evs_status step_family(evs_optimizer *optimizer, const evs_family *family) {
    const int64_t end = family->first_piece + family->pieces;
    for (int64_t first = family->first_piece, next = first; first < end; first = next) {
        while (next < min_i64(end, first + family->capacity) &&
               iterate_alike(group_of(optimizer, first), group_of(optimizer, next)))
            next++;
        EVS_TRY(step_batch(optimizer, family, first, next - first));
    }
    return EVS_OK;
}

static evs_status stage_shards(evs_optimizer *optimizer, evs_matrix_stage stage) {
    evs_matrices *all = &optimizer->matrices;
    for (int64_t i = 0; i < all->num_families; i++) {
        if (!evs_is_shard(all->families[i].shape))
            continue;
        const evs_matrix_task task = family_task(optimizer, &all->families[i], stage);
        EVS_TRY(optimizer->context->backend->matrix_stage(optimizer->context, &task));
        all->unfinished = stage == EVS_STAGE_PACK;
    }
    return EVS_OK;
}

evs_status evs_step_matrices(evs_optimizer *optimizer) {
    const evs_matrices *all = &optimizer->matrices;
    for (int64_t i = 0; i < all->num_families; i++)
        if (!evs_is_shard(all->families[i].shape))
            EVS_TRY(step_family(optimizer, &all->families[i]));
    return stage_shards(optimizer, EVS_STAGE_PACK);
}

evs_status evs_optimizer_apply_directions(evs_optimizer *optimizer) {
    EVS_REQUIRE_POINTER(optimizer);
    return optimizer->matrices.unfinished ? stage_shards(optimizer, EVS_STAGE_APPLY) : EVS_OK;
}
