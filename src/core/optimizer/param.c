/* From the caller's description of a parameter to its record. */
#include <inttypes.h>

#include "base/sizes.h"
#include "core/optimizer/optimizer.h"
#include "core/storage.h"

static evs_status read_fields(evs_optimizer *optimizer, evs_param_record *record,
                              const evs_param *param) {
    const evs_tensor *weight = &param->weight;
    EVS_TRY_AT(evs_check_tensor(optimizer->context->device, weight, EVS_FLOATS), "weight: ");
    EVS_REQUIRE(param->group >= 0 && param->group < optimizer->num_groups,
                "group: is %d, but there are %" PRId64 " groups", param->group,
                optimizer->num_groups);
    record->group = param->group;
    record->in_norm = param->in_norm;
    record->offload = param->offload;
    EVS_REQUIRE(!param->offload || param->num_outputs == 0,
                "offload: is set, but offloaded state is updated in place, and there are outputs");
    EVS_TRY(evs_resolve_param(record, param, &optimizer->groups[param->group]));
    if (evs_needs_side(record->rule) || record->dtypes[EVS_SLOT_ROWS])
        EVS_HOST_ALLOC(record->side, 1);
    return evs_bind_slot(record, EVS_SLOT_WEIGHT, weight);
}

/* Codes mean nothing without their scales. */
static evs_status check_code_outputs(const evs_optimizer *optimizer, int64_t index) {
    const evs_param_record *record = &optimizer->records[index];
    for (int i = 0; record->count && i < EVS_MAX_MOMENTS; i++) {
        const int codes = EVS_SLOT_OUT + EVS_SLOT_MOMENT + i;
        const int scales = EVS_SLOT_OUT + EVS_SLOT_SCALES + i;
        EVS_REQUIRE(!record->dtypes[EVS_SLOT_SCALES + i] ||
                        !record->dtypes[codes] == !record->dtypes[scales],
                    "%s: is missing; codes and their scales both have an output, or neither",
                    evs_path_of(optimizer, index, record->dtypes[codes] ? scales : codes).text);
    }
    return EVS_OK;
}

static evs_status read_direction(const evs_optimizer *optimizer, evs_param_record *record,
                                 const evs_tensor *direction) {
    EVS_TRY(evs_check_companion(optimizer, record, direction, EVS_ONLY(EVS_F32)));
    EVS_REQUIRE(evs_is_dense(direction, record->order),
                "has the strides %s, but must be dense, in the weight's memory order",
                evs_format_shape(direction->ndim, direction->strides).text);
    return evs_bind_slot(record, EVS_SLOT_DIRECTION, direction);
}

static evs_status read_sums(const evs_optimizer *optimizer, evs_param_record *record, evs_gap gap,
                            const evs_tensor *sums) {
    const char *title = evs_schema_of(record->rule).title;
    if (!sums) {
        EVS_REQUIRE(gap != EVS_GAP_TENSOR || !evs_may_share(record, gap) ||
                        !(record->offset || evs_shares_sums(record)),
                    "is NULL, but this is a shard, and %s needs sums over the whole tensor", title);
        return EVS_OK;
    }
    EVS_REQUIRE(evs_may_share(record, gap), "is given, but %s takes no such sums of this parameter",
                title);
    EVS_TRY(evs_check_flat(optimizer->context->device, sums, EVS_F64,
                           evs_side_length(record, EVS_SLOT_SUMS + (int)gap)));
    return evs_bind_slot(record, EVS_SLOT_SUMS + (int)gap, sums);
}

evs_status evs_widen_param(const evs_param *given, evs_param *param) {
    *param = (evs_param)EVS_PARAM_INIT;
    return evs_read_struct(param, given, EVS_FIRST_PARAM_SIZE, "EVS_PARAM_INIT");
}

static evs_status read_widened(evs_optimizer *optimizer, int64_t index, const evs_param *param) {
    evs_param_record *record = &optimizer->records[index];
    if (param->name)
        EVS_TRY(evs_copy_text(&record->name, param->name));
    record->id = param->id < 0 ? 0 : param->id;
    EVS_TRY_AT(read_fields(optimizer, record, param), "%s.",
               evs_path_of(optimizer, index, -1).text);
    EVS_TRY(evs_lend_state(optimizer, index, param->state, param->num_state, false));
    EVS_TRY(evs_lend_state(optimizer, index, param->outputs, param->num_outputs, true));
    EVS_TRY(check_code_outputs(optimizer, index));
    if (param->direction)
        EVS_TRY_AT(read_direction(optimizer, record, param->direction),
                   "%s: ", evs_path_of(optimizer, index, EVS_SLOT_DIRECTION).text);
    for (int gap = 0; gap < EVS_GAPS; gap++)
        EVS_TRY_AT(read_sums(optimizer, record, (evs_gap)gap, param->sums[gap]),
                   "%s: ", evs_path_of(optimizer, index, EVS_SLOT_SUMS + gap).text);
    if (!param->half_copy)
        return EVS_OK;
    EVS_TRY_AT(evs_check_companion(optimizer, record, param->half_copy, EVS_HALVES),
               "%s: ", evs_path_of(optimizer, index, EVS_SLOT_COPY).text);
    return evs_bind_slot(record, EVS_SLOT_COPY, param->half_copy);
}

evs_status evs_read_param(evs_optimizer *optimizer, int64_t index, const evs_param **next) {
    evs_param param;
    EVS_TRY_AT(evs_widen_param(*next, &param), "params[%" PRId64 "].", index);
    *next = (const evs_param *)((const char *)*next + (*next)->struct_size);
    return read_widened(optimizer, index, &param);
}
