/* Gradients that are added up on the host. */
#include "core/optimizer/offload/staging.h"
#include "core/tables.h"

static evs_status check_call(const evs_optimizer *optimizer, int64_t param) {
    EVS_TRY(evs_check_param_index(optimizer, param));
    EVS_REQUIRE(!optimizer->gaps_left, EVS_WAITS_FOR_SUMS);
    EVS_REQUIRE(!evs_step_has_measured(optimizer),
                "optimizer: its open step has measured the gradients, so none can change");
    EVS_REQUIRE(!optimizer->context->backend->capturing(optimizer->context),
                "optimizer: a graph cannot capture gradients on their way to or from the host");
    return EVS_OK;
}

static bool is_staged(const evs_optimizer *optimizer, int64_t param) {
    return evs_stages_grad(optimizer, param, optimizer->tables->sum.tiling.tile_size);
}

/* to = grad + the parameter's gradient, if `adds`. */
static evs_add_task new_sum(const evs_optimizer *optimizer, int64_t param, const evs_tensor *to,
                            const evs_tensor *grad, bool adds) {
    const evs_order order = optimizer->records[param].order;
    const evs_tensor collected = evs_slot_tensor(optimizer, param, EVS_SLOT_GRAD);
    evs_add_task task = {.to = evs_make_view(to, order), .a = evs_make_view(grad, order)};
    if (adds)
        task.b = evs_make_view(&collected, order);
    task.f64 = task.to.dtype == EVS_F64 || task.a.dtype == EVS_F64 || task.b.dtype == EVS_F64;
    return task;
}

static evs_status measure_chunk(evs_optimizer *optimizer, const evs_chunk *chunk, void *origin) {
    evs_context *context = optimizer->context;
    evs_sum_task sum = optimizer->tables->sum;
    sum.elements = chunk->end - chunk->begin;
    sum.tiles = evs_tiles_within(optimizer->tables->first_sum_tiles[chunk->param],
                                 sum.tiling.tile_size, chunk->begin, chunk->end);
    EVS_TRY(context->backend->send(context, (void *)&sum.data[chunk->param], (void *)&origin,
                                   sizeof origin));
    return context->backend->sum(context, &sum);
}

static evs_status add_chunk(evs_optimizer *optimizer, const evs_chunk *chunk, char *place,
                            const void *whole) {
    const evs_chunk_part *part = chunk->parts;
    void *origin = evs_staged_origin(part, place);
    evs_add_task task = *(const evs_add_task *)whole;
    task.begin = chunk->begin;
    task.to.count = chunk->end;
    if (part->in)
        task.b.data = origin;
    if (part->out)
        task.to.data = origin;
    EVS_TRY(optimizer->context->backend->add(optimizer->context, &task));
    return part->out ? measure_chunk(optimizer, chunk, origin) : EVS_OK;
}

static evs_status add(evs_optimizer *optimizer, int64_t param, evs_pass pass,
                      const evs_add_task *task) {
    if (!is_staged(optimizer, param))
        return task->to.count ? optimizer->context->backend->add(optimizer->context, task) : EVS_OK;
    EVS_TRY(evs_visit(optimizer, param, pass));
    return evs_pass_chunks(optimizer, param, pass, add_chunk, task);
}

static evs_status check_host(const evs_optimizer *optimizer, int64_t param,
                             const evs_tensor *host) {
    EVS_TRY(evs_check_grad(optimizer, param, host));
    EVS_REQUIRE(evs_is_dense(host, optimizer->records[param].order),
                "has the strides %s, but must be dense, in the memory order of the state",
                evs_format_shape(host->ndim, host->strides).text);
    return evs_check_pinned(optimizer, host);
}

static evs_status bind_host(evs_optimizer *optimizer, int64_t param, const evs_tensor *host) {
    evs_param_record *record = &optimizer->records[param];
    EVS_TRY(evs_optimizer_set_grad(optimizer, param, host));
    record->safe_starts = (evs_extent){0, 0}; /* so that the next gradient is looked at */
    record->grad_on_host = true;
    optimizer->grads_on_host++;
    return EVS_OK;
}

evs_status evs_optimizer_collect_grad(evs_optimizer *optimizer, int64_t param,
                                      const evs_tensor *grad, const evs_tensor *host) {
    EVS_TRY(check_call(optimizer, param));
    EVS_REQUIRE_POINTER(host);
    const evs_tensor room = evs_read_pinned(optimizer, host);
    EVS_TRY_AT(check_host(optimizer, param, &room), "host: ");
    if (!grad)
        return bind_host(optimizer, param, &room);
    EVS_TRY_AT(evs_check_grad(optimizer, param, grad), "grad: ");
    EVS_REQUIRE(!evs_overlap(grad, &room), "grad: overlaps host");

    evs_param_record *record = &optimizer->records[param];
    const evs_tensor bound = evs_slot_tensor(optimizer, param, EVS_SLOT_GRAD);
    const bool adds = record->grad_on_host;
    EVS_REQUIRE(!adds || (bound.dtype == room.dtype && (bound.data == room.data || !record->count)),
                "host: is not the tensor in which this parameter's gradient has been collected; "
                "take that away first, with evs_optimizer_set_grad");
    if (!adds)
        EVS_TRY(bind_host(optimizer, param, &room));
    optimizer->measured = record->summed = false;
    evs_status status = evs_ensure_tables(optimizer);
    if (status == EVS_OK) {
        const evs_add_task task = new_sum(optimizer, param, &room, grad, adds);
        status = add(optimizer, param, adds ? EVS_PASS_ADD : EVS_PASS_STORE, &task);
    }
    if (status == EVS_OK)
        record->summed = is_staged(optimizer, param);
    else if (!adds)
        evs_optimizer_set_grad(optimizer, param, NULL);
    return status;
}

evs_status evs_optimizer_recall_grad(evs_optimizer *optimizer, int64_t param,
                                     const evs_tensor *grad, const evs_tensor *sum) {
    EVS_TRY(check_call(optimizer, param));
    EVS_REQUIRE_POINTER(grad);
    EVS_REQUIRE_POINTER(sum);
    EVS_REQUIRE(optimizer->records[param].grad_on_host, "%s: has not been collected",
                evs_path_of(optimizer, param, EVS_SLOT_GRAD).text);
    EVS_TRY_AT(evs_check_grad(optimizer, param, grad), "grad: ");
    EVS_TRY_AT(evs_check_grad(optimizer, param, sum), "sum: ");
    EVS_TRY_AT(evs_check_writable(sum), "sum: ");
    const evs_tensor collected = evs_slot_tensor(optimizer, param, EVS_SLOT_GRAD);
    EVS_REQUIRE(!evs_overlap(sum, &collected), "sum: overlaps the collected gradient");
    EVS_REQUIRE(evs_same_elements(sum, grad) || !evs_overlap(sum, grad),
                "sum: overlaps grad, and is not the same tensor");
    EVS_TRY(evs_ensure_tables(optimizer));
    const evs_add_task task = new_sum(optimizer, param, sum, grad, true);
    EVS_TRY(add(optimizer, param, EVS_PASS_RECALL, &task));
    evs_leave_host(optimizer, param);
    return evs_optimizer_set_grad(optimizer, param, sum);
}
