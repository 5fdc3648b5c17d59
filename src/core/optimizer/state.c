/* State by name: lent and listed. */
#include <inttypes.h>

#include "core/optimizer/optimizer.h"
#include "core/storage.h"

static int slot_limit(int64_t param) {
    return param == EVS_WHOLE_OPTIMIZER ? EVS_TOTALS : EVS_SLOT_SUMS;
}

/* The weight has a slot, and can have an output, but isn't state. */
static int first_state_slot(int64_t param) {
    return param == EVS_WHOLE_OPTIMIZER ? 0 : EVS_SLOT_WEIGHT + 1;
}

static bool has_slot(const evs_optimizer *optimizer, int64_t param, int slot) {
    if (param == EVS_WHOLE_OPTIMIZER)
        return evs_slot_tensor(optimizer, param, slot).dtype != 0;
    return optimizer->records[param].dtypes[slot] && (slot < EVS_SLOT_OUT || slot >= EVS_SLOT_SIDE);
}

static evs_status find_slot(const evs_optimizer *optimizer, int64_t param, int first,
                            const char *name, int *slot) {
    EVS_REQUIRE(name, "the name is NULL");
    for (*slot = first; *slot < slot_limit(param); ++*slot)
        if (has_slot(optimizer, param, *slot) &&
            strcmp(name, evs_slot_name(optimizer, param, *slot)) == 0)
            return EVS_OK;
    evs_set_error(" exist here");
    for (int i = slot_limit(param) - 1; i >= first; i--)
        if (has_slot(optimizer, param, i))
            evs_prefix_error("%s\"%s\"", i > first ? ", " : "", evs_slot_name(optimizer, param, i));
    evs_prefix_error("the name \"%.100s\" is unknown; only ", name);
    return EVS_INVALID_ARGUMENT;
}

static evs_status check_like(const evs_tensor *tensor, const evs_tensor *model, bool single,
                             evs_dtypes allowed) {
    EVS_TRY(evs_check_tensor(model->device, tensor, allowed));
    return single ? evs_check_one_element(tensor)
                  : evs_check_same_shape(tensor, model->ndim, model->shape, "the weight");
}

static evs_status check_lent(const evs_param_record *record, int slot, bool output,
                             const evs_tensor *tensor, const evs_tensor *model) {
    if (slot == EVS_SLOT_STEP)
        return check_like(tensor, model, true,
                          EVS_ONLY(model->dtype) |
                              (output ? 0 : EVS_ONLY(EVS_I32) | EVS_ONLY(EVS_F64)));
    if (slot > EVS_SLOT_ORIGIN)
        return evs_check_flat(model->device, tensor, model->dtype, evs_count(model));
    if (!is_elementwise(slot))
        return evs_check_scales(model->device, tensor, EVS_ONLY(model->dtype), record->count);
    EVS_TRY(check_like(tensor, model, false, EVS_ONLY(model->dtype)));
    const bool codes = slot != EVS_SLOT_EXTRA && evs_is(model->dtype, EVS_CODES);
    return codes ? evs_check_codes(tensor, record->order) : EVS_OK;
}

static evs_status lend_slot(evs_optimizer *optimizer, int64_t param, int slot, bool output,
                            const evs_tensor *tensor) {
    const evs_tensor model = evs_slot_tensor(optimizer, param, slot);
    if (param == EVS_WHOLE_OPTIMIZER) {
        EVS_TRY(model.ndim ? evs_check_flat(model.device, tensor, model.dtype, evs_count(&model))
                           : check_like(tensor, &model, true, EVS_ONLY(model.dtype)));
        optimizer->totals[slot] = tensor->data;
        return EVS_OK;
    }
    evs_param_record *record = &optimizer->records[param];
    const evs_tensor pinned = evs_read_pinned(optimizer, tensor);
    EVS_TRY(check_lent(record, slot, output, record->offload ? &pinned : tensor, &model));
    if (record->offload)
        EVS_TRY(evs_check_pinned(optimizer, &pinned));
    if (!output)
        record->owned &= ~(1U << slot);
    else if (evs_count(tensor) > 0 && (is_elementwise(slot) ? evs_same_elements(tensor, &model)
                                                            : tensor->data == model.data))
        return EVS_OK; /* in place after all */
    return evs_bind_slot(record, output ? EVS_SLOT_OUT + slot : slot, tensor);
}

evs_status evs_lend_state(evs_optimizer *optimizer, int64_t param, const evs_named_tensor *list,
                          int64_t count, bool outputs) {
    const char *field = outputs ? "outputs" : "state";
    EVS_REQUIRE(count >= 0 && count <= EVS_MAX_STATE_TENSORS,
                "%s.num_%s: is %" PRId64 ", but must be 0 to %d",
                evs_path_of(optimizer, param, -1).text, field, count, EVS_MAX_STATE_TENSORS);
    EVS_REQUIRE(list || count == 0, "%s.%s: is NULL", evs_path_of(optimizer, param, -1).text,
                field);
    uint32_t seen = 0;
    for (int64_t i = 0; i < count; i++) {
        int slot = 0;
        EVS_TRY_AT(
            find_slot(optimizer, param, outputs ? 0 : first_state_slot(param), list[i].name, &slot),
            "%s.%s[%" PRId64 "]: ", evs_path_of(optimizer, param, -1).text, field, i);
        EVS_REQUIRE(!outputs || slot < EVS_SLOT_OUT,
                    "%s: is updated in place, and can have no output",
                    evs_path_of(optimizer, param, slot).text);
        EVS_TRY_AT(seen >> slot & 1 ? EVS_REFUSE("is given twice")
                                    : lend_slot(optimizer, param, slot, outputs, &list[i].tensor),
                   "%s: ", evs_path_of(optimizer, param, slot + (outputs ? EVS_SLOT_OUT : 0)).text);
        seen |= 1U << slot;
    }
    return EVS_OK;
}

static evs_status check_owner(const evs_optimizer *optimizer, int64_t param) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE(param >= EVS_WHOLE_OPTIMIZER && param < optimizer->num_params,
                "param: is %" PRId64 ", but there are %" PRId64 " parameters", param,
                optimizer->num_params);
    return EVS_OK;
}

evs_status evs_optimizer_list_state(const evs_optimizer *optimizer, int64_t param,
                                    evs_named_tensor *list, int64_t capacity, int64_t *count) {
    EVS_TRY(check_owner(optimizer, param));
    EVS_REQUIRE_POINTER(count);
    EVS_REQUIRE(capacity >= 0, "capacity: %" PRId64 " is negative", capacity);
    EVS_REQUIRE(list || capacity == 0, "list: is NULL");
    *count = 0;
    for (int slot = first_state_slot(param); slot < slot_limit(param); slot++) {
        if (has_slot(optimizer, param, slot) && (*count)++ < capacity)
            list[*count - 1] = (evs_named_tensor){evs_slot_name(optimizer, param, slot),
                                                  evs_slot_tensor(optimizer, param, slot)};
    }
    return EVS_OK;
}

evs_status evs_optimizer_get_state(const evs_optimizer *optimizer, int64_t param, const char *name,
                                   evs_tensor *tensor) {
    EVS_TRY(check_owner(optimizer, param));
    EVS_REQUIRE_POINTER(tensor);
    int slot = 0;
    EVS_TRY_AT(find_slot(optimizer, param, first_state_slot(param), name, &slot), "name: ");
    *tensor = evs_slot_tensor(optimizer, param, slot);
    return EVS_OK;
}

evs_storage evs_storage_in(const evs_optimizer *optimizer, int64_t param, int slot) {
    evs_storage storage = {.values = evs_slot_tensor(optimizer, param, slot)};
    if (evs_partner_of(slot) >= 0)
        storage.extra = evs_slot_tensor(optimizer, param, evs_partner_of(slot));
    return storage;
}

evs_status evs_optimizer_get_storage(const evs_optimizer *optimizer, int64_t param,
                                     const char *name, evs_storage *storage) {
    EVS_TRY(check_owner(optimizer, param));
    EVS_REQUIRE(param != EVS_WHOLE_OPTIMIZER, "param: the whole optimizer has no weight or moment");
    EVS_REQUIRE_POINTER(name);
    EVS_REQUIRE_POINTER(storage);
    const evs_param_record *record = &optimizer->records[param];
    const evs_schema schema = evs_schema_of(record->rule);
    EVS_EACH_INPUT (slot, EVS_SLOT_WEIGHT) {
        if (!record->dtypes[slot] || !is_elementwise(slot) || slot == EVS_SLOT_EXTRA)
            continue;
        const char *own = evs_is_moment(slot) ? schema.moments[slot - EVS_SLOT_MOMENT].name
                                              : evs_record_slot_name(record, slot);
        if (strcmp(name, own) == 0) {
            *storage = evs_storage_in(optimizer, param, slot);
            return EVS_OK;
        }
    }
    return EVS_REFUSE("name: \"%.100s\" is neither \"weight\" nor a moment of %s", name,
                      evs_path_of(optimizer, param, -1).text);
}
