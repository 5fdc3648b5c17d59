/* From the caller's description of a parameter to an entry. */
#include <inttypes.h>

#include "core/optimizer/optimizer.h"
#include "math/rules.h"

static evs_status choose_formats(evs_entry *entry, const evs_param *param) {
    const bool half = evs_is(param->weight.dtype, EVS_HALVES);
    EVS_REQUIRE((unsigned)param->weights <= EVS_WEIGHTS_MASTER, "weights: %d is an unknown format",
                (int)param->weights);
    EVS_REQUIRE((unsigned)param->moments <= EVS_MOMENTS_F32, "moments: %d is an unknown format",
                (int)param->moments);
    EVS_REQUIRE(half || param->weights != EVS_WEIGHTS_MASTER,
                "weights: a master is for f16 and bf16; an %s weight takes nearest or auto",
                evs_dtype_name(param->weight.dtype));
    entry->weights = param->weights;
    if (param->weights == EVS_WEIGHTS_AUTO)
        entry->weights = half ? EVS_WEIGHTS_MASTER : EVS_WEIGHTS_NEAREST;
    return EVS_OK;
}

/* All state counts as owned until it is lent. */
static void declare_state(evs_entry *entry, int slot, evs_dtype dtype) {
    entry->dtypes[slot] = (uint8_t)dtype;
    entry->owned |= 1U << slot;
}

static evs_status read_fields(evs_optimizer *optimizer, evs_entry *entry, const evs_param *param) {
    const evs_tensor *weight = &param->weight;
    EVS_TRY_AT(evs_check_tensor(optimizer->context->device, weight, EVS_FLOATS), "weight: ");
    EVS_REQUIRE(param->group >= 0 && param->group < optimizer->num_groups,
                "group: is %d, but there are %" PRId64 " groups", param->group,
                optimizer->num_groups);
    EVS_REQUIRE((uint64_t)param->offset <= EVS_MAX_BYTES,
                "offset: %" PRId64 " is negative or too large", param->offset);
    EVS_TRY(choose_formats(entry, param));

    entry->count = evs_count(weight);
    entry->ndim = weight->ndim;
    memcpy(entry->shape, weight->shape, (size_t)weight->ndim * sizeof *entry->shape);
    entry->order = evs_memory_order(weight);
    entry->group = param->group;
    entry->in_norm = param->in_norm;
    entry->offset = param->offset;
    entry->dtypes[EVS_SLOT_GRAD] = (uint8_t)weight->dtype;
    EVS_TRY(evs_bind_slot(entry, EVS_SLOT_WEIGHT, weight));

    const evs_group *group = &optimizer->groups[param->group];
    declare_state(entry, EVS_SLOT_STEP, EVS_I64);
    for (int i = 0; i < rule_traits(group->rule).moments + group->amsgrad; i++)
        declare_state(entry, EVS_SLOT_MOMENT + i, weight->dtype == EVS_F64 ? EVS_F64 : EVS_F32);
    if (entry->weights == EVS_WEIGHTS_MASTER)
        declare_state(entry, EVS_SLOT_MASTER, EVS_F32);
    return EVS_OK;
}

evs_status evs_read_param(evs_optimizer *optimizer, int64_t index, const evs_param *param) {
    evs_entry *entry = &optimizer->entries[index];
    EVS_REQUIRE(param->size == sizeof *param,
                "params[%" PRId64 "].size: is %zu, not %zu; initialise the struct with "
                "EVS_PARAM_INIT",
                index, param->size, sizeof *param);
    if (param->name) {
        EVS_HOST_ALLOC(entry->name, strlen(param->name) + 1);
        memcpy(entry->name, param->name, strlen(param->name));
    }
    entry->id = param->id < 0 ? index : param->id;
    EVS_TRY_AT(read_fields(optimizer, entry, param), "%s.", evs_path_of(optimizer, index, -1).text);
    EVS_TRY(evs_lend_state(optimizer, index, param->state, param->num_state, false));
    EVS_TRY(evs_lend_state(optimizer, index, param->outputs, param->num_outputs, true));
    if (!param->copy)
        return EVS_OK;
    EVS_TRY_AT(evs_check_companion(optimizer, entry, param->copy, EVS_HALVES),
               "%s: ", evs_path_of(optimizer, index, EVS_SLOT_COPY).text);
    return evs_bind_slot(entry, EVS_SLOT_COPY, param->copy);
}
