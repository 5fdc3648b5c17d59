/* Muon's workspace and tables. All that can fail for want of memory or a BLAS fails here. */
#include <stdlib.h>

#include "core/fill.h"
#include "core/optimizer/muon/muon.h"

static void size_batches(const evs_context *context, evs_matrices *all, size_t limit) {
    for (evs_matrix_set *set = all->sets; set < all->sets + all->num_sets; set++) {
        if (evs_is_shard(set->shape))
            continue;
        const size_t each = evs_iteration_bytes(context, set->shape);
        set->capacity = evs_batch_size(set->pieces, each, limit);
        if (each * (size_t)set->capacity > all->workspace_bytes)
            all->workspace_bytes = each * (size_t)set->capacity;
    }
}

/* `counts` is room for a number per piece. */
static void add_norm_tables(evs_matrix_set *set, evs_tables *tables, int64_t *counts) {
    const int64_t count = set->shape.rows * set->shape.columns;
    for (int64_t i = 0; i < set->capacity; i++)
        counts[i] = count;
    set->sum.tiling =
        evs_add_tiling(tables, counts, set->capacity, evs_sum_tile_size(counts, set->capacity));
    const evs_table sources = evs_add_table(tables, set->capacity, sizeof(evs_source));
    const evs_table ends = evs_add_table(tables, set->capacity, sizeof(int64_t));
    set->sum.sources = sources.device;
    set->norm.tile_ends = ends.device;
    for (int64_t i = 0; tables->host && i < set->capacity; i++) {
        ((evs_source *)sources.host)[i] = (evs_source){count, EVS_DENSE, EVS_F32, true};
        ((int64_t *)ends.host)[i] = (i + 1) * (set->sum.tiling.tiles / set->capacity);
    }
}

static void add_pieces(evs_matrices *all, int64_t tile_size, evs_tables *tables, int64_t *counts) {
    for (int64_t i = 0; i < all->num_pieces; i++) {
        counts[i] = all->pieces[i].end - all->pieces[i].begin;
        all->first_tiles[i + 1] = (int32_t)(all->first_tiles[i] + divide_up(counts[i], tile_size));
    }
    all->task.tiling = evs_add_tiling(tables, counts, all->num_pieces, tile_size);
    const evs_table pieces = evs_add_table(tables, all->num_pieces, sizeof *all->pieces);
    all->task.pieces = pieces.device;
    if (pieces.host)
        memcpy(pieces.host, all->pieces, (size_t)all->num_pieces * sizeof *all->pieces);
}

typedef struct draft {
    const evs_context *context;
    evs_matrices *all;
    int64_t *counts;
} draft;

static size_t lay_out(void *what, evs_tables *tables) {
    const draft *d = what;
    evs_matrices *all = d->all;
    add_pieces(all, d->context->backend->update_tile(EVS_VARIANT_STRIDED, 0), tables, d->counts);
    int64_t most_tiles = 0;
    for (evs_matrix_set *set = all->sets; set < all->sets + all->num_sets; set++) {
        add_norm_tables(set, tables, d->counts);
        most_tiles = set->sum.tiling.tiles > most_tiles ? set->sum.tiling.tiles : most_tiles;
    }
    const size_t written = tables->bytes;
    void **inputs = evs_add_scratch(tables, all->num_pieces, sizeof(void *));
    double *tile_sums = evs_add_scratch(tables, most_tiles, sizeof(double));
    double *norms = evs_add_scratch(tables, all->num_pieces, sizeof(double));
    all->task.factors = all->factors = evs_add_scratch(tables, all->num_pieces, sizeof(float));
    for (evs_matrix_set *set = all->sets; set < all->sets + all->num_sets; set++) {
        set->sum.data = inputs;
        set->norm.tile_sums = set->sum.tile_sums = tile_sums;
        set->norm.per_tensor = norms;
    }
    return written;
}

static evs_status allocate_workspace(evs_context *context, evs_matrices *all) {
    EVS_TRY(evs_alloc(context, all->workspace_bytes, &all->workspace));
    /* The padding between matrices is read, though never used. */
    return evs_clear(context, all->workspace, all->workspace_bytes);
}

/* A batch's other launches have fewer threads than its stages. */
static evs_status check_stages(const evs_context *context, const evs_matrices *all) {
    for (const evs_matrix_set *set = all->sets; set < all->sets + all->num_sets; set++) {
        const bool shards = evs_is_shard(set->shape);
        const int32_t *firsts = all->first_tiles + set->first_piece;
        EVS_TRY_AT(evs_check_tiles(context,
                                   firsts[shards ? set->pieces : set->capacity] - firsts[0],
                                   all->task.tiling.tile_size),
                   "Muon: %s ",
                   shards              ? "the shards are"
                   : set->capacity > 1 ? "options.workspace_limit allows a batch that is"
                                       : "a matrix is");
    }
    return EVS_OK;
}

evs_status evs_prepare_batches(const evs_optimizer *optimizer, evs_matrices *all) {
    evs_context *context = optimizer->context;
    if (!all)
        return EVS_OK;
    size_batches(context, all, optimizer->workspace_limit);
    if (all->workspace_bytes)
        EVS_TRY_AT(evs_blas_name(context, &(const char *){NULL}), "Muon: ");
    if (!optimizer->workspace_lent)
        EVS_TRY_AT(allocate_workspace(context, all), "Muon's workspace: ");
    EVS_HOST_ALLOC(all->first_tiles, all->num_pieces + 1);
    EVS_HOST_ALLOC(all->inputs, all->num_pieces);
    EVS_HOST_ALLOC(all->chosen, all->num_pieces);
    EVS_HOST_ALLOC(all->waiting, all->num_pieces);
    int64_t *counts = NULL;
    EVS_HOST_ALLOC(counts, all->num_pieces);
    const evs_status status =
        evs_build_tables(context, lay_out, &(draft){context, all, counts}, &all->tables);
    free(counts);
    return status == EVS_OK ? check_stages(context, all) : status;
}

void evs_free_matrices(evs_context *context, evs_matrices *all) {
    if (!all)
        return;
    evs_free(context, all->workspace);
    evs_free(context, all->tables);
    free(all->pieces);
    free(all->sets);
    free(all->first_pieces);
    free(all->first_tiles);
    free(all->inputs);
    free(all->chosen);
    free(all->waiting);
    free(all);
}

evs_status evs_optimizer_workspace_bytes(const evs_optimizer *optimizer, size_t *bytes) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE_POINTER(bytes);
    *bytes = optimizer->matrices ? optimizer->matrices->workspace_bytes : 0;
    return EVS_OK;
}

static bool bucket_has_matrices(const evs_optimizer *optimizer) {
    EVS_EACH_PARAM (param, &optimizer->bucket)
        if (optimizer->records[param].rule == EVS_MUON)
            return true;
    return false;
}

evs_status evs_check_workspace(const evs_optimizer *optimizer, evs_workspace workspace) {
    EVS_REQUIRE(optimizer->workspace_lent || !workspace.data,
                "is given, but the optimizer has its own; create it with workspace_lent");
    const size_t bytes = optimizer->matrices ? optimizer->matrices->workspace_bytes : 0;
    if (!optimizer->workspace_lent || bytes == 0 || !bucket_has_matrices(optimizer))
        return EVS_OK;
    EVS_TRY(evs_check_room(workspace, bytes));
    const evs_extent used = {(uintptr_t)workspace.data, (uintptr_t)workspace.data + bytes};
    EVS_REQUIRE(evs_gap_around(optimizer, used).end, "overlaps a weight or the state");
    EVS_EACH_PARAM (param, &optimizer->bucket) {
        if (!optimizer->grads[param])
            continue;
        const evs_tensor grad = evs_slot_tensor(optimizer, param, EVS_SLOT_GRAD);
        const evs_extent extent = evs_tensor_extent(&grad);
        EVS_REQUIRE(extent.end <= used.begin || extent.begin >= used.end, "overlaps %s",
                    evs_path_of(optimizer, param, EVS_SLOT_GRAD).text);
    }
    return EVS_OK;
}
