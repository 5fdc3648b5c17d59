/* The state that isn't lent: its memory, and its first values. */
#include "core/fill.h"
#include "core/optimizer/optimizer.h"
#include "core/scratch.h"

/* Large tensors start on a GPU's cache line; small ones would waste too much. */
static void *place(char *base, size_t *used, const evs_tensor *tensor) {
    const size_t bytes = evs_bytes(tensor);
    const size_t alignment = bytes >= 1 << 16 ? 256 : bytes >= 1024 ? 64 : 16;
    const size_t start = (*used + alignment - 1) / alignment * alignment;
    *used = start > EVS_MAX_BYTES ? start : start + bytes; /* too much already: never wrap */
    return base && bytes ? base + start : NULL;
}

/* Gives each owned slot on the device, or else on the host, its address and returns the bytes of
 * all. With no base it only counts. */
static size_t place_state(evs_optimizer *optimizer, bool offloaded, char *base) {
    size_t used = offloaded ? 0 : evs_place_journal(optimizer, base);
    for (int slot = 0; !offloaded && slot < EVS_TOTALS; slot++) {
        const evs_tensor total = evs_slot_tensor(optimizer, EVS_WHOLE_OPTIMIZER, slot);
        if (total.dtype && !total.data)
            optimizer->totals[slot] = place(base, &used, &total);
    }
    /* Slot by slot, which keeps the step counts together. */
    EVS_EACH_INPUT (slot, 0)
        for (int64_t i = 0; i < optimizer->num_params; i++) {
            evs_param_record *record = &optimizer->records[i];
            if (record->offload == offloaded && record->owned >> slot & 1) {
                const evs_tensor tensor = evs_slot_tensor(optimizer, i, slot);
                *evs_address_in(record, slot) = place(base, &used, &tensor);
            }
        }
    return used;
}

static double first_number(const evs_optimizer *optimizer, int64_t param, int slot) {
    const evs_param_record *record = &optimizer->records[param];
    const evs_options option = evs_starts_as_option(record, slot);
    return option ? evs_option_value(&optimizer->groups[record->group], option) : 0;
}

static evs_status fill_codes(evs_context *context, const evs_storage *to, double value) {
    char *one = NULL;
    EVS_TRY(evs_get_scratch(context, sizeof(float), &one));
    evs_storage everywhere = {.values = evs_tensor_view(context->device, one, EVS_F32, 0, NULL)};
    EVS_TRY(evs_fill(context, &everywhere.values, value));
    everywhere.values.ndim = to->values.ndim;
    memcpy(everywhere.values.shape, to->values.shape, sizeof to->values.shape);
    return evs_convert(context, to, &everywhere);
}

evs_status evs_reset_slot(evs_optimizer *optimizer, int64_t param, int slot) {
    const evs_storage state = evs_storage_in(optimizer, param, slot);
    if (evs_starts_as_weight(&optimizer->records[param], slot)) {
        evs_storage weight = evs_storage_in(optimizer, param, EVS_SLOT_WEIGHT);
        weight.extra = slot == EVS_SLOT_EXTRA ? (evs_tensor){0} : weight.extra;
        return evs_convert(optimizer->context, &state, &weight);
    }
    const double value = first_number(optimizer, param, slot);
    if (state.extra.dtype && value != 0)
        return fill_codes(optimizer->context, &state, value);
    if (state.extra.dtype)
        EVS_TRY(evs_fill(optimizer->context, &state.extra, 0));
    return evs_fill(optimizer->context, &state.values, value);
}

/* New memory is zeros. The master comes first, since what starts as the weight reads it. */
static evs_status start_param(evs_optimizer *optimizer, int64_t param) {
    const evs_param_record *record = &optimizer->records[param];
    if (record->owned >> EVS_SLOT_EXTRA & 1 && evs_starts_as_weight(record, EVS_SLOT_EXTRA))
        EVS_TRY(evs_reset_slot(optimizer, param, EVS_SLOT_EXTRA));
    EVS_EACH_INPUT (slot, EVS_SLOT_MOMENT)
        if (record->owned >> slot & 1 && slot != EVS_SLOT_EXTRA &&
            (evs_starts_as_weight(record, slot) || first_number(optimizer, param, slot) != 0))
            EVS_TRY_AT(evs_reset_slot(optimizer, param, slot),
                       "%s: ", evs_path_of(optimizer, param, slot).text);
    return EVS_OK;
}

static double first_total(const evs_optimizer *optimizer, int slot) {
    if (slot == EVS_TOTAL_LOSS_SCALE)
        return optimizer->loss_scale.initial;
    const bool is_d =
        slot >= EVS_TOTAL_D && slot <= EVS_TOTAL_D_HAT && optimizer->distance_group >= 0;
    return is_d ? optimizer->groups[optimizer->distance_group].d0 : 0;
}

evs_status evs_allocate_state(evs_optimizer *optimizer) {
    evs_context *context = optimizer->context;
    double firsts[EVS_TOTALS];
    for (int slot = 0; slot < EVS_TOTALS; slot++)
        firsts[slot] = optimizer->totals[slot] ? 0 : first_total(optimizer, slot);
    evs_workspace *pinned = &optimizer->owned_pinned;
    pinned->bytes = place_state(optimizer, true, NULL);
    EVS_TRY_AT(evs_alloc_pinned(context, pinned->bytes, &pinned->data), "the offloaded state: ");
    place_state(optimizer, true, pinned->data);
    const size_t bytes = place_state(optimizer, false, NULL);
    EVS_TRY(evs_alloc(context, bytes, &optimizer->owned_state));
    place_state(optimizer, false, optimizer->owned_state);

    EVS_TRY(evs_clear(context, optimizer->owned_state, bytes));
    EVS_TRY(evs_restart_journal(optimizer, 0));
    for (int slot = 0; slot < EVS_TOTALS; slot++) {
        const evs_tensor total = evs_slot_tensor(optimizer, EVS_WHOLE_OPTIMIZER, slot);
        if (firsts[slot] != 0)
            EVS_TRY(evs_fill(context, &total, firsts[slot]));
    }
    for (int64_t i = 0; i < optimizer->num_params; i++)
        EVS_TRY(start_param(optimizer, i));
    return EVS_OK;
}
