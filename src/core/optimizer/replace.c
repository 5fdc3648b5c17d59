/* evs_optimizer_set_params. The new records are tried in place, and the old ones come back if
 * anything fails. */
#include <stdlib.h>

#include "core/optimizer/muon/muon.h"
#include "core/optimizer/offload/staging.h"

/* Whether the tables need only new addresses and keys. */
static bool is_laid_out_alike(const evs_param_record *a, const evs_param_record *b) {
    return a->ndim == b->ndim && !memcmp(a->shape, b->shape, sizeof a->shape) &&
           !memcmp(&a->order, &b->order, sizeof a->order) &&
           !memcmp(a->dtypes, b->dtypes, EVS_SLOT_GRAD) &&
           !memcmp(a->dtypes + EVS_SLOT_SIDE, b->dtypes + EVS_SLOT_SIDE,
                   EVS_SLOTS - EVS_SLOT_SIDE) &&
           a->group == b->group && a->in_norm == b->in_norm && a->offload == b->offload &&
           a->weights == b->weights && a->moments == b->moments && !a->strided && !b->strided;
}

static evs_status check_all_lent(const evs_optimizer *optimizer, int64_t param) {
    const uint32_t owned = optimizer->records[param].owned;
    EVS_REQUIRE(!owned, "%s: is missing; a parameter that replaces another must lend all its state",
                evs_path_of(optimizer, param, __builtin_ctz(owned)).text);
    return EVS_OK;
}

static evs_status try_records(evs_optimizer *optimizer, const int64_t *indices,
                              const evs_param *params, int64_t count, const evs_param_record *old) {
    bool other_matrices = false;
    for (int64_t i = 0; i < count; i++) {
        const evs_param_record *record = &optimizer->records[indices[i]];
        EVS_TRY(evs_read_param(optimizer, indices[i], &params));
        EVS_TRY(check_all_lent(optimizer, indices[i]));
        other_matrices = other_matrices || ((record->rule == EVS_MUON || old[i].rule == EVS_MUON) &&
                                            !is_laid_out_alike(record, &old[i]));
    }
    EVS_TRY(evs_remap_regions(optimizer, indices, count));
    if (!other_matrices)
        return EVS_OK;
    EVS_TRY(evs_sort_matrices(optimizer, &optimizer->matrices));
    return evs_prepare_batches(optimizer, optimizer->matrices);
}

/* Frees what `loser` has and `winner` doesn't. */
static void free_replaced(const evs_optimizer *loser, const evs_optimizer *winner) {
    if (loser->regions != winner->regions)
        free(loser->regions);
    if (loser->matrices != winner->matrices)
        evs_free_matrices(loser->context, loser->matrices);
}

static void go_back(evs_optimizer *optimizer, const evs_optimizer *before, const int64_t *indices,
                    int64_t count, const evs_param_record *old) {
    for (int64_t i = 0; i < count; i++) {
        evs_release_record(&optimizer->records[indices[i]]);
        optimizer->records[indices[i]] = old[i];
    }
    free_replaced(optimizer, before);
    *optimizer = *before;
}

static void go_on(evs_optimizer *optimizer, const evs_optimizer *before, const int64_t *indices,
                  int64_t count, evs_param_record *old) {
    free_replaced(before, optimizer);
    for (int64_t i = 0; i < count; i++) {
        evs_param_record *record = &optimizer->records[indices[i]];
        optimizer->tables_current = optimizer->tables_current && is_laid_out_alike(record, &old[i]);
        if (optimizer->tables_current) {
            record->dtypes[EVS_SLOT_GRAD] = old[i].dtypes[EVS_SLOT_GRAD];
            optimizer->tables_current = evs_patch_tables(optimizer, &indices[i], 1) == EVS_OK;
        }
        record->moved = old[i].moved;
        record->applied_in = old[i].applied_in;
        record->stepped_in = old[i].stepped_in;
        if (evs_was_stepped(optimizer, indices[i])) /* its state may be another now */
            optimizer->tables->has_steps = false;
        evs_release_record(&old[i]);
    }
    /* The new tensors may lie where a gradient does, or was found safe. */
    for (int64_t i = 0; i < optimizer->num_params; i++) {
        optimizer->grads[i] = NULL;
        evs_leave_host(optimizer, i);
        optimizer->records[i].safe_starts = (evs_extent){0, 0};
    }
    optimizer->grads_on_host = 0;
    optimizer->measured = optimizer->grads_writable = optimizer->outputs_newest = false;
}

/* A step that has measured nothing depends on no parameter's tiles. */
static evs_status check_moment(const evs_optimizer *optimizer) {
    EVS_REQUIRE_POINTER(optimizer);
    const bool independent =
        optimizer->open.phase == EVS_DECIDED && !optimizer->open.folded && !optimizer->gaps_left;
    return independent && !evs_shards_wait(optimizer->matrices)
               ? EVS_OK
               : evs_check_between_steps(optimizer);
}

evs_status evs_optimizer_set_params(evs_optimizer *optimizer, const int64_t *indices,
                                    const evs_param *params, int64_t count) {
    EVS_TRY(check_moment(optimizer));
    EVS_TRY_AT(evs_select_listed(optimizer, indices, count), "indices: ");
    EVS_REQUIRE(params || count == 0, "params: is NULL");
    EVS_REQUIRE(!optimizer->context->backend->capturing(optimizer->context),
                "optimizer: its parameters cannot change while a graph is being captured");
    if (optimizer->staging) /* copies may still use the old tensors */
        EVS_TRY(evs_optimizer_synchronize(optimizer));
    evs_param_record *old = NULL;
    EVS_HOST_ALLOC(old, count);
    for (int64_t i = 0; i < count; i++) {
        old[i] = optimizer->records[indices[i]];
        optimizer->records[indices[i]] = (evs_param_record){0};
    }
    const evs_optimizer before = *optimizer;
    const evs_status status = try_records(optimizer, indices, params, count, old);
    if (status == EVS_OK)
        go_on(optimizer, &before, indices, count, old);
    else
        go_back(optimizer, &before, indices, count, old);
    free(old);
    return status;
}
