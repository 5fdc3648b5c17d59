/* The slots of a parameter, and of the optimizer as a whole, as tensors with names. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/optimizer/optimizer.h"

static const struct {
    const char *name;
    evs_dtype dtype;
    evs_total_kind kind;
} TOTALS[EVS_TOTALS] = {
    [EVS_TOTAL_SUM_SQUARES] = {"sum_squares", EVS_F64, EVS_FOR_WATCHING},
    [EVS_TOTAL_GRAD_NORM] = {"grad_norm", EVS_F64, EVS_FOR_WATCHING},
    [EVS_TOTAL_SKIPPED_STEPS] = {"skipped_steps", EVS_I64, EVS_FOR_WATCHING},
    [EVS_TOTAL_SKIP_STREAK] = {"skip_streak", EVS_I64, EVS_FOR_WATCHING},
    [EVS_TOTAL_LOSS_SCALE] = {"loss_scale", EVS_F32, EVS_FOR_LOSS_SCALE},
    [EVS_TOTAL_GOOD_STEPS] = {"good_steps", EVS_I64, EVS_FOR_LOSS_SCALE},
    [EVS_TOTAL_RECENT_NORMS] = {"recent_norms", EVS_F64, EVS_FOR_SPIKES},
    [EVS_TOTAL_RECENT_COUNT] = {"recent_count", EVS_I64, EVS_FOR_SPIKES},
    [EVS_TOTAL_SPIKED] = {"spiked", EVS_I64, EVS_FOR_SPIKES},
    [EVS_TOTAL_D] = {"d", EVS_F64, EVS_FOR_DISTANCE},
    [EVS_TOTAL_D_MAX] = {"d_max", EVS_F64, EVS_FOR_DISTANCE},
    [EVS_TOTAL_D_HAT] = {"d_hat", EVS_F64, EVS_FOR_DISTANCE},
    [EVS_TOTAL_D_NUMERATOR] = {"d_numerator", EVS_F64, EVS_FOR_DISTANCE},
    [EVS_TOTAL_K] = {"k", EVS_I64, EVS_FOR_DISTANCE},
    [EVS_TOTAL_D_SUMS] = {"d_progress", EVS_F64, EVS_FOR_DISTANCE},
    [EVS_TOTAL_D_SUMS + 1] = {"d_denom", EVS_F64, EVS_FOR_DISTANCE},
};

_Static_assert(EVS_TOTALS <= EVS_MAX_STATE_TENSORS, "callers list the totals into that much room");

int64_t evs_find_distance_group(const evs_group *groups, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (groups[i].rule == EVS_PRODIGY)
            return i;
    return -1;
}

const char *evs_total_name(int slot) {
    return TOTALS[slot].name;
}

evs_total_kind evs_kind_of_total(int slot) {
    return TOTALS[slot].kind;
}

evs_total_kinds evs_total_kinds_for(const evs_loss_scale *scale, bool spikes,
                                    int64_t distance_group) {
    return EVS_FOR_WATCHING | (scale->struct_size ? EVS_FOR_LOSS_SCALE : 0) |
           (spikes ? EVS_FOR_SPIKES : 0) | (distance_group >= 0 ? EVS_FOR_DISTANCE : 0);
}

evs_tensor evs_total_like(evs_total_kinds kinds, int slot) {
    const bool is_there = kinds & TOTALS[slot].kind;
    return is_there ? evs_tensor_view((evs_device){EVS_CPU, 0}, NULL, TOTALS[slot].dtype,
                                      slot == EVS_TOTAL_RECENT_NORMS, &(int64_t){EVS_RECENT_NORMS})
                    : (evs_tensor){0};
}

const int64_t *evs_strides_of(const evs_param_record *record, int slot) {
    for (const evs_slot_strides *link = record->strided; link; link = link->next)
        if (link->slot == slot)
            return link->strides;
    return NULL;
}

evs_lines evs_lines_in(const evs_param_record *record) {
    evs_lines lines = {.matrices = 1, .rows = record->shape[record->row_dim], .columns = 1};
    for (int32_t d = 0; d < record->ndim; d++)
        if (d != record->row_dim)
            *(d < record->row_dim ? &lines.matrices : &lines.columns) *= record->shape[d];
    return lines;
}

int64_t evs_side_length(const evs_param_record *record, int slot) {
    if (slot == EVS_SLOT_SUMS + EVS_GAP_TENSOR)
        return EVS_MAX_SUMS + 1;
    if (slot >= EVS_SLOT_NUMBER && slot < EVS_SLOT_SUMS)
        return 1;
    const evs_lines lines = evs_lines_in(record);
    if (slot == EVS_SLOT_ROWS || slot == EVS_SLOT_SUMS + EVS_GAP_ROWS)
        return lines.matrices * lines.rows + (slot != EVS_SLOT_ROWS);
    return lines.matrices * lines.columns + (slot != EVS_SLOT_COLUMNS ? lines.matrices + 1 : 0);
}

/* The weight's shape, with the dimensions that they are means over left out, or as 1. */
static evs_tensor lines_tensor(const evs_param_record *record, int slot, evs_tensor tensor) {
    int64_t shape[EVS_MAX_DIMS];
    int32_t ndim = 0;
    for (int32_t d = 0; d < record->ndim; d++) {
        const bool is_over = slot == EVS_SLOT_ROWS ? d > record->row_dim : d == record->row_dim;
        if (!is_over || evs_schema_of(record->rule).keeps_dims)
            shape[ndim++] = is_over ? 1 : record->shape[d];
    }
    return evs_tensor_view(tensor.device, tensor.data, tensor.dtype, ndim, shape);
}

static void *address_of(const evs_param_record *record, int slot) {
    const bool is_kept = slot >= EVS_SLOT_SIDE
                             ? record->side != NULL
                             : slot < EVS_SLOT_OUT || (record->outputs && slot != EVS_SLOT_GRAD);
    return is_kept ? *evs_address_in((evs_param_record *)record, slot) : NULL;
}

evs_tensor evs_record_tensor(const evs_param_record *record, int slot) {
    evs_tensor tensor = {.data = address_of(record, slot),
                         .dtype = (evs_dtype)record->dtypes[slot]};
    if (evs_is_one_number(slot) || (slot > EVS_SLOT_ORIGIN && !tensor.dtype))
        return tensor;
    if (slot == EVS_SLOT_ROWS || slot == EVS_SLOT_COLUMNS)
        return lines_tensor(record, slot, tensor);
    if (!is_elementwise(slot)) {
        const int64_t length = slot >= EVS_SLOT_SIDE ? evs_side_length(record, slot)
                                                     : record->count / EVS_INT8_GROUP_SIZE;
        return evs_tensor_view(tensor.device, tensor.data, tensor.dtype, 1, &length);
    }
    tensor.ndim = record->ndim;
    memcpy(tensor.shape, record->shape, sizeof tensor.shape);
    const int64_t *strides = evs_strides_of(record, slot);
    if (strides)
        memcpy(tensor.strides, strides, sizeof tensor.strides);
    else
        evs_set_dense_strides(&tensor, record->order);
    return tensor;
}

evs_tensor evs_slot_tensor(const evs_optimizer *optimizer, int64_t param, int slot) {
    evs_tensor tensor;
    if (param != EVS_WHOLE_OPTIMIZER) {
        tensor = evs_record_tensor(&optimizer->records[param], slot);
        tensor.data = slot == EVS_SLOT_GRAD ? optimizer->grads[param] : tensor.data;
    } else {
        const evs_total_kinds kinds = evs_total_kinds_for(
            &optimizer->loss_scale, optimizer->skip_spikes != 0, optimizer->distance_group);
        tensor = evs_total_like(kinds, slot);
        tensor.data = optimizer->totals[slot];
    }
    tensor.device = optimizer->context->device;
    return tensor;
}

evs_status evs_check_companion(const evs_optimizer *optimizer, const evs_param_record *record,
                               const evs_tensor *tensor, evs_dtypes allowed) {
    EVS_TRY(evs_check_tensor(optimizer->context->device, tensor, allowed));
    return evs_check_same_shape(tensor, record->ndim, record->shape, "the weight");
}

evs_tensor evs_read_pinned(const evs_optimizer *optimizer, const evs_tensor *given) {
    evs_tensor tensor = *given;
    if (given->device.type == EVS_CPU && given->device.index == 0)
        tensor.device = optimizer->context->device;
    return tensor;
}

evs_status evs_check_pinned(const evs_optimizer *optimizer, const evs_tensor *tensor) {
    evs_context *context = optimizer->context;
    const evs_extent extent = evs_tensor_extent(tensor);
    const char *first = (const char *)tensor->data - ((uintptr_t)tensor->data - extent.begin);
    EVS_REQUIRE(evs_count(tensor) == 0 || (context->backend->bus->is_pinned(context, first) &&
                                           context->backend->bus->is_pinned(
                                               context, first + (extent.end - extent.begin - 1))),
                "is not in pinned host memory; evs_alloc_pinned gives some");
    return EVS_OK;
}

void **evs_address_in(evs_param_record *record, int slot) {
    if (slot >= EVS_SLOT_SIDE)
        return &record->side->data[slot - EVS_SLOT_SIDE];
    return slot < EVS_SLOT_OUT ? &record->data[slot] : &record->outputs->data[slot - EVS_SLOT_OUT];
}

evs_status evs_bind_slot(evs_param_record *record, int slot, const evs_tensor *tensor) {
    evs_slot_strides **link = &record->strided;
    while (*link && (*link)->slot != slot)
        link = &(*link)->next;
    if (is_elementwise(slot) && evs_count(tensor) > 1 && !evs_is_dense(tensor, record->order)) {
        if (!*link)
            EVS_HOST_ALLOC(*link, 1);
        (*link)->slot = slot;
        memcpy((*link)->strides, tensor->strides, (size_t)tensor->ndim * sizeof(int64_t));
    } else if (*link) {
        evs_slot_strides *unused = *link;
        *link = unused->next;
        free(unused);
    }
    if (slot >= EVS_SLOT_OUT && slot < EVS_SLOT_GRAD && !record->outputs)
        EVS_HOST_ALLOC(record->outputs, 1);
    if (slot != EVS_SLOT_GRAD)
        *evs_address_in(record, slot) = tensor->data;
    record->dtypes[slot] = (uint8_t)tensor->dtype;
    return EVS_OK;
}

void evs_release_record(evs_param_record *record) {
    while (record->strided) {
        evs_slot_strides *link = record->strided;
        record->strided = link->next;
        free(link);
    }
    free(record->outputs);
    free(record->side);
    free(record->name);
}

static const char *side_name(const evs_param_record *record, int slot) {
    static const char *const SUMS[EVS_GAPS] = {"sums[EVS_GAP_ROWS]", "sums[EVS_GAP_COLUMNS]",
                                               "sums[EVS_GAP_TENSOR]"};
    const evs_schema schema = evs_schema_of(record->rule);
    return slot >= EVS_SLOT_SUMS     ? SUMS[slot - EVS_SLOT_SUMS]
           : slot >= EVS_SLOT_NUMBER ? schema.numbers[slot - EVS_SLOT_NUMBER]
           : slot == EVS_SLOT_ORIGIN ? schema.origin
           : slot == EVS_SLOT_ROWS   ? schema.rows
                                     : schema.columns;
}

const char *evs_record_slot_name(const evs_param_record *record, int slot) {
    if (evs_muon_slot_name(record, slot))
        return evs_muon_slot_name(record, slot);
    if (slot >= EVS_SLOT_SIDE)
        return side_name(record, slot);
    if (slot >= EVS_SLOT_COPY)
        return slot == EVS_SLOT_COPY ? "half_copy" : slot == EVS_SLOT_GRAD ? "grad" : "direction";
    slot %= EVS_SLOT_OUT;
    if (slot < EVS_SLOT_MOMENT)
        return slot == EVS_SLOT_WEIGHT ? "weight" : "step";
    if (slot == EVS_SLOT_EXTRA)
        return record->weights == EVS_WEIGHTS_MASTER ? "master" : "remainder";
    if (slot == EVS_SLOT_AVERAGE)
        return "weight_ema";
    const evs_schema schema = evs_schema_of(record->rule);
    if (slot >= EVS_SLOT_SCALES)
        return schema.moments[slot - EVS_SLOT_SCALES].scales;
    const int moment = slot - EVS_SLOT_MOMENT;
    return record->dtypes[EVS_SLOT_SCALES + moment] ? schema.moments[moment].codes
                                                    : schema.moments[moment].name;
}

const char *evs_slot_name(const evs_optimizer *optimizer, int64_t param, int slot) {
    return param == EVS_WHOLE_OPTIMIZER ? TOTALS[slot].name
                                        : evs_record_slot_name(&optimizer->records[param], slot);
}

evs_slot_path evs_param_path(const evs_param_record *record, int64_t param) {
    evs_slot_path path;
    if (record->name)
        snprintf(path.text, sizeof path.text, "params[%" PRId64 "] (\"%.200s\")", param,
                 record->name);
    else
        snprintf(path.text, sizeof path.text, "params[%" PRId64 "]", param);
    return path;
}

evs_slot_path evs_path_of(const evs_optimizer *optimizer, int64_t param, int slot) {
    const bool whole = param == EVS_WHOLE_OPTIMIZER;
    evs_slot_path path =
        whole ? (evs_slot_path){"options"} : evs_param_path(&optimizer->records[param], param);
    if (slot < 0)
        return path;

    char *end = path.text + strlen(path.text);
    const size_t room = sizeof path.text - strlen(path.text);
    const char *name = evs_slot_name(optimizer, param, slot);
    const bool is_state =
        whole || slot < EVS_SLOT_OUT || (slot >= EVS_SLOT_SIDE && slot < EVS_SLOT_SUMS);
    if (!whole && (slot == EVS_SLOT_WEIGHT || (slot >= EVS_SLOT_COPY && !is_state)))
        snprintf(end, room, ".%s", name);
    else
        snprintf(end, room, ".%s[\"%s\"]", is_state ? "state" : "outputs", name);
    return path;
}
