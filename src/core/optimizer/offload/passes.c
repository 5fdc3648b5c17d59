/* The update of parameters whose state is staged. It is the usual kernel over a chunk's tiles, with
 * the parameter's tables pointed at the staging memory. */
#include "core/optimizer/offload/staging.h"
#include "core/tables.h"

static bool is_staged(const evs_optimizer *optimizer, int64_t param) {
    return evs_stages_state(optimizer, param, optimizer->tables->sum.tiling.tile_size);
}

evs_status evs_await_collected(evs_optimizer *optimizer, bool for_sum) {
    if (!optimizer->staging || !optimizer->grads_on_host)
        return EVS_OK;
    EVS_EACH_PARAM (param, &optimizer->bucket) {
        const evs_param_record *record = &optimizer->records[param];
        if (record->grad_on_host && optimizer->staging->params[param].written_by &&
            !(for_sum ? record->summed : is_staged(optimizer, param)))
            return evs_ring_precede_stream(&optimizer->staging->ring);
    }
    return EVS_OK;
}

evs_status evs_reach_host_state(evs_optimizer *optimizer) {
    evs_staging *staging = optimizer->staging;
    if (!staging)
        return EVS_OK;
    EVS_EACH_PARAM (param, &optimizer->bucket) {
        if (!optimizer->grads[param] || !evs_count_sums(optimizer->records[param].rule))
            continue;
        if (staging->params[param].written_by > staging->ring.preceded)
            EVS_TRY(evs_ring_precede_stream(&staging->ring));
        if (is_staged(optimizer, param)) /* its description still points at its last chunk */
            EVS_TRY(evs_patch_tables(optimizer, &param, 1));
    }
    return EVS_OK;
}

static evs_status update_chunk(evs_optimizer *optimizer, const evs_chunk *chunk, char *place,
                               const void *its_kernel) {
    evs_context *context = optimizer->context;
    const evs_step_tables *tables = optimizer->tables;
    evs_param_desc desc = evs_desc_in_tables(optimizer, chunk->param);
    for (int i = 0; i < chunk->num_parts; i++) {
        void *origin = evs_staged_origin(&chunk->parts[i], place);
        const int slot = chunk->parts[i].slot;
        if (slot == EVS_SLOT_GRAD)
            EVS_TRY(context->backend->send(context,
                                           (void *)&tables->prepare.steps[chunk->param].grad,
                                           (void *)&origin, sizeof origin));
        else
            desc.data[slot] = desc.data[EVS_SLOT_OUT + slot] = origin;
    }
    EVS_TRY(context->backend->send(context, (void *)&tables->params.descs[chunk->param], &desc,
                                   sizeof desc));
    const evs_update_kernel *kernel = its_kernel;
    evs_update_task task = kernel->task;
    task.elements = chunk->end - chunk->begin;
    task.tiles = evs_tiles_within(kernel->first_tiles[chunk->param], task.tiling.tile_size,
                                  chunk->begin, chunk->end);
    return context->backend->update(context, &task);
}

static bool has_work(const evs_optimizer *optimizer, int64_t param) {
    return (optimizer->grads[param] || optimizer->records[param].outputs) &&
           is_staged(optimizer, param);
}

/* Within a bucket there is no need to guess who is next, and a whole step has no other. */
static void link_bucket(evs_optimizer *optimizer) {
    int64_t before = -1;
    EVS_EACH_PARAM (param, &optimizer->bucket) {
        if (!has_work(optimizer, param))
            continue;
        if (before >= 0)
            optimizer->staging->params[before].next[EVS_STEPPING] = param;
        before = param;
    }
    if (before >= 0 && optimizer->open.phase == EVS_CLOSED)
        optimizer->staging->params[before].next[EVS_STEPPING] = -1;
}

evs_status evs_update_staged(evs_optimizer *optimizer) {
    if (!optimizer->staging)
        return EVS_OK;
    link_bucket(optimizer);
    EVS_EACH_PARAM (param, &optimizer->bucket) {
        if (!has_work(optimizer, param))
            continue;
        const evs_update_kernel *kernel = optimizer->tables->kernels;
        while (kernel->first_tiles[param] == kernel->first_tiles[param + 1])
            kernel++;
        const evs_pass pass =
            optimizer->records[param].grad_on_host ? EVS_PASS_UPDATE_STORED : EVS_PASS_UPDATE;
        EVS_TRY(evs_visit(optimizer, param, pass));
        EVS_TRY(evs_pass_chunks(optimizer, param, pass, update_chunk, kernel));
    }
    return EVS_OK;
}
