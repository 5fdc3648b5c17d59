/* The staging memory's life, and the guesses that keep its ring full. */
#include "core/optimizer/offload/staging.h"

#include <stdlib.h>

#include "core/optimizer/muon/muon.h"

static size_t useful_bytes(const evs_optimizer *optimizer, size_t limit) {
    size_t bytes = 0;
    for (int64_t i = 0; i < optimizer->num_params && bytes < limit; i++)
        if (optimizer->records[i].offload && evs_is_large(&optimizer->records[i]))
            bytes += evs_most_staged_bytes(&optimizer->records[i]);
    return bytes < limit ? bytes : limit;
}

static evs_status check_lent(const evs_optimizer *optimizer, evs_workspace lent) {
    const evs_extent extent = {(uintptr_t)lent.data, (uintptr_t)lent.data + lent.bytes};
    EVS_TRY(evs_check_room(lent, lent.bytes));
    EVS_REQUIRE(lent.bytes <= EVS_MAX_BYTES, "%zu bytes are more than any device has", lent.bytes);
    EVS_REQUIRE(evs_gap_around(optimizer, extent).end, "overlaps a weight or the state");
    return EVS_OK;
}

evs_status evs_open_staging(evs_optimizer *optimizer, const evs_optimizer_options *options) {
    evs_context *context = optimizer->context;
    evs_workspace memory = options->staging;
    memory.bytes = (memory.data ? memory.bytes : useful_bytes(optimizer, memory.bytes)) / 256 * 256;
    if (memory.bytes == 0)
        return EVS_OK;
    if (memory.data)
        EVS_TRY_AT(check_lent(optimizer, memory), "options.staging: ");
    EVS_HOST_ALLOC(optimizer->staging, 1);
    evs_staging *staging = optimizer->staging;
    staging->unordered = options->unordered_copies;
    staging->round = EVS_NO_ROUND;
    EVS_HOST_ALLOC(staging->params, optimizer->num_params);
    for (int64_t i = 0; i < optimizer->num_params; i++)
        staging->params[i] = (evs_staged_param){.next = {-1, -1}};
    if (!memory.data) {
        EVS_TRY_AT(evs_alloc(context, memory.bytes, &staging->owned), "options.staging: ");
        memory.data = staging->owned;
    }
    staging->ring.context = context;
    staging->ring.memory = memory;
    EVS_TRY(context->backend->bus->open(context, &staging->ring.queues));
    /* The stream may still be using that memory, or be filling the state. */
    return evs_ring_follow_stream(&staging->ring);
}

void evs_close_staging(evs_optimizer *optimizer) {
    evs_staging *staging = optimizer->staging;
    if (!staging)
        return;
    if (staging->ring.queues)
        optimizer->context->backend->bus->close(optimizer->context, staging->ring.queues);
    evs_free(optimizer->context, staging->owned);
    free(staging->params);
    free(staging);
}

void evs_forget_fetched(evs_optimizer *optimizer) {
    if (optimizer->staging)
        evs_ring_drop_ahead(&optimizer->staging->ring);
}

evs_status evs_optimizer_synchronize(evs_optimizer *optimizer) {
    EVS_REQUIRE_POINTER(optimizer);
    evs_context *context = optimizer->context;
    evs_forget_fetched(optimizer); /* the caller may now write what it came from */
    EVS_TRY(evs_synchronize(context));
    return optimizer->staging
               ? context->backend->bus->drain(context, optimizer->staging->ring.queues)
               : EVS_OK;
}

evs_status evs_end_round(evs_optimizer *optimizer) {
    evs_staging *staging = optimizer->staging;
    if (!staging || staging->round == EVS_NO_ROUND)
        return EVS_OK;
    const evs_round ended = staging->round;
    staging->params[staging->last].next[ended] = -1;
    staging->round = EVS_NO_ROUND;
    evs_ring_drop_ahead(&staging->ring);
    return ended == EVS_STEPPING && !staging->unordered ? evs_ring_precede_stream(&staging->ring)
                                                        : EVS_OK;
}

static evs_status begin_round(evs_optimizer *optimizer, evs_round round) {
    evs_staging *staging = optimizer->staging;
    EVS_TRY(evs_end_round(optimizer));
    if (round == EVS_STEPPING && !staging->unordered)
        EVS_TRY(evs_ring_follow_stream(&staging->ring));
    staging->round = round;
    staging->rounds++;
    staging->trust = staging->ring.memory.bytes;
    return EVS_OK;
}

evs_status evs_visit(evs_optimizer *optimizer, int64_t param, evs_pass pass) {
    evs_staging *staging = optimizer->staging;
    const evs_round round = pass <= EVS_PASS_ADD ? EVS_COLLECTING : EVS_STEPPING;
    if (pass == EVS_PASS_UPDATE && round == staging->round && param == staging->last &&
        staging->recalled)
        return EVS_OK; /* the second half of one visit */
    if (round != staging->round || staging->params[param].visited_in == staging->rounds)
        EVS_TRY(begin_round(optimizer, round));
    else
        staging->params[staging->last].next[round] = param;
    staging->params[param].visited_in = staging->rounds;
    staging->last = param;
    staging->recalled = pass == EVS_PASS_RECALL;
    return EVS_OK;
}

/* Returns false if nothing is likely to follow that can be fetched. */
static bool guess_next(const evs_optimizer *optimizer, const evs_chunk *before, evs_chunk *next) {
    const evs_staging *staging = optimizer->staging;
    const int64_t tile = optimizer->tables->sum.tiling.tile_size;
    if (before->end < optimizer->records[before->param].count) {
        *next = evs_cut_chunk(optimizer, before->param, before->pass, before->end);
        return true;
    }
    if (before->pass == EVS_PASS_RECALL && evs_stages_state(optimizer, before->param, tile)) {
        *next = evs_cut_chunk(optimizer, before->param, EVS_PASS_UPDATE, 0);
        return true;
    }
    const int64_t param = staging->params[before->param].next[staging->round];
    if (param < 0 || staging->params[param].visited_in == staging->rounds ||
        !evs_stages_grad(optimizer, param, tile))
        return false;
    const bool stored = optimizer->records[param].grad_on_host;
    const evs_pass pass = staging->round == EVS_COLLECTING ? EVS_PASS_ADD
                          : !stored                        ? EVS_PASS_UPDATE
                          : staging->recalled              ? EVS_PASS_RECALL
                                                           : EVS_PASS_UPDATE_STORED;
    if (pass < EVS_PASS_UPDATE ? !stored : !evs_stages_state(optimizer, param, tile))
        return false;
    *next = evs_cut_chunk(optimizer, param, pass, 0);
    return true;
}

static evs_status fetch(evs_staging *staging, const evs_chunk *chunk, bool *fetched) {
    return evs_ring_fetch(&staging->ring, chunk, staging->params[chunk->param].written_by, fetched);
}

static evs_status fetch_ahead(evs_optimizer *optimizer, const evs_chunk *used) {
    evs_staging *staging = optimizer->staging;
    for (bool more = true; more && evs_ring_bytes_ahead(&staging->ring) < staging->trust;) {
        const evs_chunk *last = evs_ring_last_ahead(&staging->ring);
        evs_chunk next;
        more = guess_next(optimizer, last ? last : used, &next);
        if (more)
            EVS_TRY(fetch(staging, &next, &more));
    }
    return EVS_OK;
}

static bool is_same(const evs_chunk *a, const evs_chunk *b) {
    return a->param == b->param && a->pass == b->pass && a->begin == b->begin && a->end == b->end;
}

static evs_status bring(evs_staging *staging, const evs_chunk *chunk) {
    const evs_chunk *guessed = evs_ring_first_ahead(&staging->ring);
    const bool right = guessed && is_same(guessed, chunk);
    staging->trust = (guessed && !right ? 0 : staging->trust) + chunk->bytes;
    if (right)
        return EVS_OK;
    evs_ring_drop_ahead(&staging->ring);
    return fetch(staging, chunk, &(bool){false}); /* with none ahead, there is room */
}

evs_status evs_pass_chunks(evs_optimizer *optimizer, int64_t param, evs_pass pass,
                           evs_chunk_fn *use, const void *argument) {
    evs_staging *staging = optimizer->staging;
    for (int64_t begin = 0; begin < optimizer->records[param].count;) {
        const evs_chunk chunk = evs_cut_chunk(optimizer, param, pass, begin);
        char *place = NULL;
        EVS_TRY(bring(staging, &chunk));
        EVS_TRY(evs_ring_begin_use(&staging->ring, &place));
        EVS_TRY(use(optimizer, &chunk, place, argument));
        EVS_TRY(evs_ring_end_use(&staging->ring));
        begin = chunk.end;
        if (begin == optimizer->records[param].count && pass != EVS_PASS_RECALL)
            staging->params[param].written_by = staging->ring.used;
        EVS_TRY(fetch_ahead(optimizer, &chunk));
    }
    return EVS_OK;
}
