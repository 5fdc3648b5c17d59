/* Muon's workspace and tables. All that can fail for want of memory or a BLAS fails here. */
#include <stdlib.h>

#include "core/optimizer/optimizer.h"

/* Returns the bytes that the largest batch takes. Batches are made even: a last one with a single
 * matrix would leave most of a GPU idle. */
static size_t size_batches(const evs_context *context, evs_matrices *all, size_t limit) {
    size_t most = 0;
    for (evs_family *family = all->families; family < all->families + all->num_families; family++) {
        if (evs_is_shard(family->shape))
            continue;
        const size_t each = evs_iteration_bytes(context, family->shape);
        const int64_t fitting = limit < each ? 1 : (int64_t)(limit / each);
        family->capacity = divide_up(family->pieces, divide_up(family->pieces, fitting));
        most = each * (size_t)family->capacity > most ? each * (size_t)family->capacity : most;
    }
    return most;
}

/* `counts` is room for a number per piece. */
static void add_norm_tables(evs_family *family, void *workspace, evs_tables *tables,
                            int64_t *counts) {
    const int64_t count = family->shape.rows * family->shape.columns;
    for (int64_t i = 0; i < family->capacity; i++)
        counts[i] = count;
    family->sum.tiling = evs_add_tiling(tables, counts, family->capacity,
                                        evs_sum_tile_size(counts, family->capacity));
    const evs_table data = evs_add_table(tables, family->capacity, sizeof(void *));
    const evs_table sources = evs_add_table(tables, family->capacity, sizeof(evs_source));
    const evs_table ends = evs_add_table(tables, family->capacity, sizeof(int64_t));
    family->sum.data = data.device;
    family->sum.sources = sources.device;
    family->norm.tile_ends = ends.device;

    const evs_batch input = evs_iteration_input(workspace, family->shape);
    for (int64_t i = 0; tables->host && i < family->capacity; i++) {
        ((void **)data.host)[i] = (float *)input.data + i * input.stride;
        ((evs_source *)sources.host)[i] = (evs_source){count, EVS_DENSE, input.dtype, true};
        ((int64_t *)ends.host)[i] = (i + 1) * (family->sum.tiling.tiles / family->capacity);
    }
}

static void add_pieces(evs_matrices *all, int64_t tile_size, evs_tables *tables, int64_t *counts) {
    for (int64_t i = 0; i < all->num_pieces; i++)
        counts[i] = all->pieces[i].end - all->pieces[i].begin;
    all->task.update.tiling = evs_add_tiling(tables, counts, all->num_pieces, tile_size);
    const evs_table pieces = evs_add_table(tables, all->num_pieces, sizeof *all->pieces);
    all->task.pieces = pieces.device;
    if (pieces.host)
        memcpy(pieces.host, all->pieces, (size_t)all->num_pieces * sizeof *all->pieces);
    for (int64_t i = 0, first = 0; i < all->num_families; i++) {
        evs_family *family = &all->families[i];
        family->first_tile = first;
        for (int64_t piece = 0; piece < family->pieces; piece++)
            first += divide_up(counts[family->first_piece + piece], tile_size);
        family->tiles = first - family->first_tile;
    }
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
    for (evs_family *family = all->families; family < all->families + all->num_families; family++) {
        add_norm_tables(family, all->workspace, tables, d->counts);
        most_tiles = family->sum.tiling.tiles > most_tiles ? family->sum.tiling.tiles : most_tiles;
    }
    const size_t written = tables->bytes;
    double *tile_sums = evs_add_scratch(tables, most_tiles, sizeof(double));
    double *norms = evs_add_scratch(tables, all->num_pieces, sizeof(double));
    all->task.factors = all->factors = evs_add_scratch(tables, all->num_pieces, sizeof(float));
    for (evs_family *family = all->families; family < all->families + all->num_families; family++) {
        family->norm.tile_sums = family->sum.tile_sums = tile_sums;
        family->norm.per_tensor = norms;
    }
    return written;
}

static evs_status allocate_workspace(evs_context *context, evs_matrices *all, int64_t bytes) {
    EVS_TRY(evs_alloc(context, (size_t)bytes, &all->workspace));
    /* The padding between matrices is read, though never used. */
    const evs_tensor workspace =
        evs_tensor_view(context->device, all->workspace, EVS_U8, 1, &bytes);
    return evs_fill(context, &workspace, 0);
}

/* A batch's other launches have fewer threads than its stages. */
static evs_status check_stages(const evs_context *context, const evs_matrices *all) {
    for (evs_family *family = all->families; family < all->families + all->num_families; family++) {
        const bool shards = evs_is_shard(family->shape);
        const int64_t tiles =
            shards ? family->tiles : family->tiles / family->pieces * family->capacity;
        EVS_TRY_AT(evs_check_tiles(context, tiles, all->task.update.tiling.tile_size), "Muon: %s ",
                   shards                 ? "the shards are"
                   : family->capacity > 1 ? "options.workspace_limit allows a batch that is"
                                          : "a matrix is");
    }
    return EVS_OK;
}

evs_status evs_plan_matrices(evs_optimizer *optimizer, size_t workspace_limit) {
    evs_context *context = optimizer->context;
    evs_matrices *all = &optimizer->matrices;
    if (all->num_pieces == 0)
        return EVS_OK;
    const int64_t bytes = (int64_t)size_batches(context, all, workspace_limit);
    if (bytes) {
        const char *blas = NULL;
        EVS_TRY_AT(evs_blas_name(context, &blas), "Muon: ");
        EVS_TRY_AT(allocate_workspace(context, all, bytes), "Muon's workspace: ");
    }
    int64_t *counts = NULL;
    EVS_HOST_ALLOC(counts, all->num_pieces);
    const evs_status status =
        evs_build_tables(context, lay_out, &(draft){context, all, counts}, &all->tables);
    free(counts);
    return status == EVS_OK ? check_stages(context, all) : status;
}

void evs_free_matrices(evs_optimizer *optimizer) {
    evs_free(optimizer->context, optimizer->matrices.workspace);
    evs_free(optimizer->context, optimizer->matrices.tables);
    free(optimizer->matrices.pieces);
    free(optimizer->matrices.families);
}
