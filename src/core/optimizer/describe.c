/* evs_describe_param: what an optimizer would make of a parameter. */
#include "base/sizes.h"
#include "core/optimizer/muon/shapes.h"

static evs_tensor shardable_scales(const evs_param_record *record, evs_dtype dtype) {
    int64_t shape[EVS_MAX_DIMS] = {0};
    int32_t ndim = record->ndim ? record->ndim : 1;
    for (int32_t i = 0; i < record->ndim; i++)
        shape[i] = record->shape[record->order.dims[ndim - 1 - i]];
    /* Unless the last is whole groups, all that make a row become one; failing that, all. */
    for (int32_t kept = 2; kept >= 1 && shape[ndim - 1] % EVS_INT8_GROUP_SIZE; kept--)
        for (; ndim > kept; ndim--)
            shape[ndim - 2] *= shape[ndim - 1];
    shape[ndim - 1] /= EVS_INT8_GROUP_SIZE;
    return evs_tensor_view((evs_device){EVS_CPU, 0}, NULL, dtype, ndim, shape);
}

static const char *what_it_is_per(int slot) {
    return is_elementwise(slot)       ? "element"
           : evs_is_one_number(slot)  ? "tensor"
           : slot == EVS_SLOT_ROWS    ? "row"
           : slot == EVS_SLOT_COLUMNS ? "column"
                                      : "group";
}

/* Unless the entry says otherwise, it is a part of itself. */
static void add_slot(evs_param_info *info, const evs_param_record *record, int slot,
                     evs_state_info entry, evs_device device) {
    if (!record->dtypes[slot])
        return;
    const evs_options first = evs_starts_as_option(record, slot);
    const bool is_scales = slot >= EVS_SLOT_SCALES && slot < EVS_SLOT_OUT;
    entry.name = evs_record_slot_name(record, slot);
    entry.part_of = entry.part_of ? entry.part_of : entry.name;
    entry.per = what_it_is_per(slot);
    entry.first = evs_starts_as_weight(record, slot) ? "weight"
                  : first                            ? evs_option_name(first)
                                                     : NULL;
    entry.tensor = is_scales ? shardable_scales(record, (evs_dtype)record->dtypes[slot])
                             : evs_record_tensor(record, slot);
    entry.tensor.device = device;
    info->state[info->num_state++] = entry;
}

static void add_state(evs_param_info *info, evs_param_record *record, evs_device device) {
    const evs_schema schema = evs_schema_of(record->rule);
    add_slot(info, record, EVS_SLOT_STEP, (evs_state_info){0}, device);
    for (int i = 0; i < EVS_MAX_MOMENTS; i++) {
        if (!evs_can_have_moment(record, i))
            continue;
        const evs_moment_spec *moment = &schema.moments[i];
        const evs_state_info entry = {.part_of = moment->name,
                                      .option = moment->added_by ? evs_option_name(moment->added_by)
                                                                 : NULL,
                                      .idle = !record->dtypes[EVS_SLOT_MOMENT + i]};
        evs_declare_moment(record, i, moment->kind);
        add_slot(info, record, EVS_SLOT_MOMENT + i, entry, device);
        add_slot(info, record, EVS_SLOT_SCALES + i, entry, device);
    }
    add_slot(info, record, EVS_SLOT_EXTRA, (evs_state_info){.part_of = "weight"}, device);
    const char *of_side =
        record->rule == EVS_MUON ? evs_option_name(EVS_OPTION(normuon_beta2)) : NULL;
    for (int slot = EVS_SLOT_SIDE; slot < EVS_SLOT_SUMS; slot++)
        add_slot(info, record, slot, (evs_state_info){.option = of_side}, device);
    const evs_state_info average = {.option = evs_option_name(EVS_OPTION(ema_decay)),
                                    .idle = !record->dtypes[EVS_SLOT_AVERAGE]};
    evs_declare_average(record);
    add_slot(info, record, EVS_SLOT_AVERAGE, average, device);
}

evs_status evs_describe_param(const evs_group *group, const evs_param *param,
                              evs_param_info *info) {
    EVS_REQUIRE_POINTER(group);
    EVS_REQUIRE_POINTER(param);
    EVS_REQUIRE_POINTER(info);
    evs_param widened;
    EVS_TRY_AT(evs_widen_param(param, &widened), "param.");
    param = &widened;
    EVS_REQUIRE_SIZE(info, "info.", EVS_PARAM_INFO_INIT);
    evs_group checked;
    EVS_TRY_AT(evs_read_group(group, true, &checked), "group.");
    EVS_TRY_AT(evs_check_dtype(param->weight.dtype, EVS_FLOATS), "param.weight: ");
    EVS_TRY_AT(evs_check_shape(&param->weight), "param.weight: ");
    evs_param_record record = {0};
    EVS_TRY_AT(evs_resolve_param(&record, param, &checked), "param.");

    const evs_order own = evs_memory_order(&param->weight);
    *info = (evs_param_info){.struct_size = sizeof *info,
                             .weight_format = record.weights,
                             .moment_format = record.moments,
                             .reordered = memcmp(&own, &record.order, sizeof own) != 0};
    for (int32_t i = 0; i < record.ndim; i++)
        info->order[i] = record.order.dims[record.ndim - 1 - i];
    if (checked.rule == EVS_MUON && !param->direction) {
        const evs_lines lines = evs_lines_in(&record);
        info->matrices[0] = lines.matrices;
        info->matrices[1] = lines.rows;
        info->matrices[2] = lines.columns;
    }
    for (int gap = 0; gap < EVS_GAPS; gap++)
        if (evs_may_share(&record, (evs_gap)gap))
            info->sums[gap] = evs_side_length(&record, EVS_SLOT_SUMS + gap);
    add_state(info, &record, param->weight.device);
    return EVS_OK;
}
