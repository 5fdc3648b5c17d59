/* From a checked file into an optimizer's tensors, converting where the formats differ.
 *
 * It goes over the state twice. The first pass only checks and takes memory, so that the second can
 * fail only if the disk or the device does. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/optimizer/file/file.h"
#include "core/storage.h"

typedef struct restoring {
    evs_optimizer *optimizer;
    evs_saved saved;
    int64_t *sources;
    bool with_weights;
    bool writes; /* the second pass */
    evs_file_transfer transfer;
    evs_workspace scratch; /* for what is converted: one weight or moment at a time */
    size_t used;
    int64_t param;
} restoring;

static const evs_param_record *saved_record(const restoring *r) {
    return &r->saved.outline.records[r->sources[r->param]];
}

static const evs_file_tensor *saved_slot(const restoring *r, int slot) {
    return slot < 0 ? NULL : r->saved.params[r->sources[r->param]].slots[slot];
}

static evs_dtype saved_dtype(const restoring *r, int slot) {
    return saved_slot(r, slot) ? saved_slot(r, slot)->dtype : (evs_dtype)0;
}

static evs_tensor own_slot(const restoring *r, int slot) {
    return evs_slot_tensor(r->optimizer, r->param, slot);
}

static evs_status read_into(restoring *r, const evs_tensor *to, const evs_file_tensor *from) {
    return r->writes ? evs_read_tensor(&r->transfer, to, from->offset)
                     : evs_prepare_transfer(&r->transfer, to);
}

static evs_status read_slot(restoring *r, int slot, evs_tensor to) {
    to = evs_in_file_order(to, slot, saved_record(r)->order);
    return saved_slot(r, slot) ? read_into(r, &to, saved_slot(r, slot)) : EVS_OK;
}

static evs_status copy_slot(restoring *r, int slot) {
    return read_slot(r, slot, evs_where_it_lies(r->optimizer, r->param, slot));
}

static evs_status reset_slot(const restoring *r, int slot) {
    return r->writes && own_slot(r, slot).dtype ? evs_reset_slot(r->optimizer, r->param, slot)
                                                : EVS_OK;
}

/* Laid out as the saved slot is. */
static evs_tensor new_scratch(restoring *r, int slot, evs_dtype dtype) {
    evs_tensor tensor = evs_record_tensor(saved_record(r), slot);
    tensor.dtype = dtype;
    tensor.device = r->optimizer->context->device;
    tensor.data = r->scratch.data ? (char *)r->scratch.data + r->used : NULL;
    r->used += (evs_bytes(&tensor) + 15) / 16 * 16;
    r->scratch.bytes = r->used > r->scratch.bytes ? r->used : r->scratch.bytes;
    return tensor;
}

static evs_status fetch_slot(restoring *r, int slot, evs_tensor *fetched) {
    *fetched = new_scratch(r, slot, saved_dtype(r, slot));
    return read_slot(r, slot, *fetched);
}

static evs_status convert(const restoring *r, const evs_storage *to, const evs_storage *from) {
    return r->writes ? evs_convert(r->optimizer->context, to, from) : EVS_OK;
}

/* A weight with its master or remainder, a moment with its scales, or a tensor by itself. */
static evs_status restore_pair(restoring *r, int values) {
    const int extra = evs_partner_of(values);
    const evs_storage to = evs_storage_in(r->optimizer, r->param, values);
    const bool regroups = evs_is(to.values.dtype, EVS_CODES) &&
                          evs_is(saved_dtype(r, values), EVS_CODES) &&
                          !evs_is_dense(&to.values, saved_record(r)->order);
    if (!regroups && to.values.dtype == saved_dtype(r, values) &&
        to.extra.dtype == saved_dtype(r, extra)) {
        EVS_TRY(copy_slot(r, values));
        return extra < 0 ? EVS_OK : copy_slot(r, extra);
    }
    r->used = 0;
    evs_storage from = {0};
    EVS_TRY(fetch_slot(r, values, &from.values));
    if (saved_slot(r, extra))
        EVS_TRY(fetch_slot(r, extra, &from.extra));
    if (!regroups)
        return convert(r, &to, &from);
    const evs_storage decoded = {.values = new_scratch(r, values, EVS_F32)};
    EVS_TRY(convert(r, &decoded, &from));
    return convert(r, &to, &decoded);
}

static evs_status restore_weight(restoring *r) {
    EVS_TRY(restore_pair(r, EVS_SLOT_WEIGHT));
    const evs_storage copy = {.values = own_slot(r, EVS_SLOT_COPY)};
    const evs_storage weight = {own_slot(r, EVS_SLOT_WEIGHT), own_slot(r, EVS_SLOT_EXTRA)};
    return copy.values.dtype ? convert(r, &copy, &weight) : EVS_OK;
}

/* The weight stays as the caller has loaded it. */
static evs_status restore_extra(restoring *r) {
    const evs_storage to = {own_slot(r, EVS_SLOT_WEIGHT), own_slot(r, EVS_SLOT_EXTRA)};
    if (!to.extra.dtype || !saved_slot(r, EVS_SLOT_EXTRA) ||
        to.values.dtype != saved_record(r)->dtypes[EVS_SLOT_WEIGHT])
        return reset_slot(r, EVS_SLOT_EXTRA);
    if (to.extra.dtype == saved_dtype(r, EVS_SLOT_EXTRA))
        return copy_slot(r, EVS_SLOT_EXTRA);
    r->used = 0;
    evs_storage from = {.values = to.values};
    EVS_TRY(fetch_slot(r, EVS_SLOT_EXTRA, &from.extra));
    return convert(r, &to, &from);
}

static evs_status restore_count(const restoring *r) {
    const evs_tensor to = own_slot(r, EVS_SLOT_STEP);
    const int64_t count = r->saved.params[r->sources[r->param]].count;
    const int64_t most = to.dtype == EVS_I32   ? INT32_MAX
                         : to.dtype == EVS_F64 ? (int64_t)1 << 53
                                               : INT64_MAX;
    EVS_REQUIRE(count <= most, "has taken %" PRId64 " steps, more than its count of %s holds",
                count, evs_dtype_name(to.dtype));
    return r->writes ? evs_write_count(r->optimizer->context, &to, count) : EVS_OK;
}

static evs_status restore_param(restoring *r) {
    const evs_param_record *record = &r->optimizer->records[r->param];
    for (int slot = !r->with_weights; !r->writes && slot < EVS_SLOT_OUT; slot++)
        EVS_TRY(evs_check_input_writable(r->optimizer, r->param, slot));
    EVS_TRY(restore_count(r));
    if (record->count)
        EVS_TRY(r->with_weights ? restore_weight(r) : restore_extra(r));
    EVS_EACH_INPUT (slot, EVS_SLOT_MOMENT) {
        const bool is_whole =
            evs_is_moment(slot) || slot == EVS_SLOT_AVERAGE || slot >= EVS_SLOT_SIDE;
        if (is_whole && record->dtypes[slot] && evs_slot_bytes(record, slot, record->count))
            EVS_TRY(saved_slot(r, slot) ? restore_pair(r, slot) : reset_slot(r, slot));
    }
    return EVS_OK;
}

static evs_status restore_tensors(restoring *r) {
    for (r->param = 0; r->param < r->optimizer->num_params; r->param++)
        EVS_TRY_AT(restore_param(r), "%s: ", evs_path_of(r->optimizer, r->param, -1).text);
    for (int slot = 0; slot < EVS_TOTALS; slot++) {
        const evs_tensor total = evs_slot_tensor(r->optimizer, EVS_WHOLE_OPTIMIZER, slot);
        if (total.dtype && r->saved.totals[slot])
            EVS_TRY(read_into(r, &total, r->saved.totals[slot]));
        else if (total.dtype && r->writes && evs_kind_of_total(slot) == EVS_FOR_SPIKES)
            EVS_TRY(evs_fill(r->optimizer->context, &total, 0)); /* they are another run's */
    }
    return evs_optimizer_synchronize(r->optimizer);
}

static evs_status count_steps(const restoring *r, int64_t *steps) {
    int64_t most = 0;
    for (int64_t i = 0; i < r->saved.outline.num_params; i++)
        most = r->saved.params[i].count > most ? r->saved.params[i].count : most;
    EVS_TRY(evs_read_bytes(r->transfer.file, steps, sizeof *steps,
                           r->saved.totals[EVS_TOTAL_SKIPPED_STEPS]->offset));
    *steps = min_i64(*steps, INT64_MAX / 4) + min_i64(most, INT64_MAX / 4);
    return EVS_OK;
}

static void restore_options(const restoring *r) {
    evs_optimizer *optimizer = r->optimizer;
    const evs_outline *saved = &r->saved.outline;
    for (int64_t i = 0; i < optimizer->num_groups; i++) {
        const evs_scalar lr = optimizer->groups[i].lr;
        optimizer->groups[i] = saved->groups[i];
        if (lr.pointer)
            optimizer->groups[i].lr = lr;
        optimizer->hypers[i] = evs_hyper_of(&optimizer->groups[i]);
    }
    for (int64_t i = 0; i < optimizer->num_params; i++)
        optimizer->records[i].id = saved->records[r->sources[i]].id;
    if (optimizer->loss_scale.struct_size && saved->loss_scale.struct_size)
        optimizer->loss_scale = saved->loss_scale;
    optimizer->tables_current = optimizer->measured = optimizer->outputs_newest = false;
}

static evs_status restore(restoring *r, evs_header *header) {
    evs_optimizer *optimizer = r->optimizer;
    const evs_outline own = evs_outline_of(optimizer);
    EVS_TRY(evs_parse_saved(header, r->transfer.file, &r->saved));
    EVS_HOST_ALLOC(r->sources, own.num_params);
    EVS_TRY(evs_match_saved(&r->saved, &own, r->with_weights, r->sources));
    EVS_TRY(evs_settle_moved(optimizer));
    EVS_TRY(restore_tensors(r));
    EVS_TRY_AT(evs_alloc(optimizer->context, r->scratch.bytes, &r->scratch.data),
               "converting it: ");
    int64_t steps = 0;
    EVS_TRY(count_steps(r, &steps));
    r->writes = optimizer->half_loaded = true;
    EVS_TRY(evs_restart_journal(optimizer, steps));
    EVS_TRY(restore_tensors(r));
    restore_options(r);
    optimizer->half_loaded = false;
    return EVS_OK;
}

evs_status evs_unpack_optimizer(evs_optimizer *optimizer, evs_header *header, int file,
                                bool with_weights) {
    EVS_TRY(evs_check_idle(optimizer));
    restoring r = {.optimizer = optimizer,
                   .with_weights = with_weights,
                   .transfer = {.context = optimizer->context, .file = file}};
    const evs_status status = restore(&r, header);
    evs_end_transfer(&r.transfer);
    evs_free(optimizer->context, r.scratch.data);
    evs_free_saved(&r.saved);
    free(r.sources);
    return status;
}
