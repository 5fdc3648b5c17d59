/* Muon's part of a step. For each batch: pack, measure, orthogonalise, apply. */
#include "core/optimizer/optimizer.h"

static const evs_group *group_of(const evs_optimizer *optimizer, int64_t piece) {
    return &optimizer->groups[optimizer->entries[optimizer->matrices.pieces[piece].param].group];
}

static bool iterate_alike(const evs_group *a, const evs_group *b) {
    bool same = a->ns_steps == b->ns_steps && a->eps == b->eps;
    for (int i = 0; i < 3; i++)
        same = same && a->ns_coefficients[i] == b->ns_coefficients[i];
    return same;
}

static evs_status measure_batch(evs_context *context, const evs_class *class, int64_t matrices) {
    evs_sum_task sum = class->sum;
    evs_norm_task norm = class->norm;
    norm.tiles = sum.tiling.tiles = sum.tiling.tiles / class->capacity * matrices;
    norm.tensors = matrices;
    EVS_TRY(context->backend->sum(context, &sum));
    return context->backend->norm(context, &norm);
}

/* A stage for a whole class, with no batch: the directions are the parameters' own. */
static evs_matrix_task class_task(const evs_optimizer *optimizer, const evs_class *class,
                                  evs_matrix_stage stage) {
    evs_matrix_task task = optimizer->matrices.task;
    task.update = optimizer->plan->updates[0];
    task.update.tiling = optimizer->matrices.task.update.tiling;
    task.first_piece = class->first_piece;
    task.first_tile = class->first_tile;
    task.tiles = class->tiles;
    task.directions = (evs_batch){NULL, EVS_F32, 0};
    task.stage = stage;
    task.f64 = class->f64;
    return task;
}

static evs_status step_batch(evs_optimizer *optimizer, const evs_class *class, int64_t first,
                             int64_t matrices) {
    evs_context *context = optimizer->context;
    const evs_matrices *all = &optimizer->matrices;
    const int64_t tiles_each = class->tiles / class->pieces;
    evs_matrix_task task = class_task(optimizer, class, EVS_STAGE_PACK);
    task.first_piece = first;
    task.first_tile += (first - class->first_piece) * tiles_each;
    task.tiles = matrices * tiles_each;
    task.directions = evs_iteration_input(all->workspace, class->shape);
    EVS_TRY(context->backend->matrix_stage(context, &task));
    EVS_TRY(measure_batch(context, class, matrices));

    const evs_iteration iteration = {
        context,        group_of(optimizer, first), class->shape, matrices,
        all->workspace, class->norm.per_tensor,     all->factors};
    EVS_TRY(evs_iterate(&iteration, &task.directions));
    task.stage = EVS_STAGE_APPLY;
    return context->backend->matrix_stage(context, &task);
}

static evs_status step_class(evs_optimizer *optimizer, const evs_class *class) {
    const int64_t end = class->first_piece + class->pieces;
    for (int64_t first = class->first_piece, next = first; first < end; first = next) {
        while (next < min_i64(end, first + class->capacity) &&
               iterate_alike(group_of(optimizer, first), group_of(optimizer, next)))
            next++;
        EVS_TRY(step_batch(optimizer, class, first, next - first));
    }
    return EVS_OK;
}

static evs_status stage_shards(evs_optimizer *optimizer, evs_matrix_stage stage) {
    evs_matrices *all = &optimizer->matrices;
    for (int64_t i = 0; i < all->num_classes; i++) {
        if (!evs_is_shard(all->classes[i].shape))
            continue;
        const evs_matrix_task task = class_task(optimizer, &all->classes[i], stage);
        EVS_TRY(optimizer->context->backend->matrix_stage(optimizer->context, &task));
        all->unfinished = stage == EVS_STAGE_PACK;
    }
    return EVS_OK;
}

evs_status evs_step_matrices(evs_optimizer *optimizer) {
    const evs_matrices *all = &optimizer->matrices;
    for (int64_t i = 0; i < all->num_classes; i++)
        if (!evs_is_shard(all->classes[i].shape))
            EVS_TRY(step_class(optimizer, &all->classes[i]));
    return stage_shards(optimizer, EVS_STAGE_PACK);
}

evs_status evs_optimizer_apply_directions(evs_optimizer *optimizer) {
    EVS_REQUIRE_POINTER(optimizer);
    return optimizer->matrices.unfinished ? stage_shards(optimizer, EVS_STAGE_APPLY) : EVS_OK;
}
