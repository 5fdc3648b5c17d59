/* The optimizer's side of a file: the library's own, or one whose state a binding holds. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/optimizer/file/file.h"

evs_outline evs_outline_of(const evs_optimizer *optimizer) {
    return (evs_outline){optimizer->groups,     optimizer->records,    optimizer->num_groups,
                         optimizer->num_params, optimizer->loss_scale, optimizer->skip_spikes != 0};
}

static evs_status outline_param(const evs_outline *outline, const evs_param *param,
                                evs_param_record *record) {
    EVS_TRY_AT(evs_check_tensor(param->weight.device, &param->weight, EVS_FLOATS), "weight: ");
    record->name = (char *)param->name;
    record->group = param->group;
    return evs_resolve_param(record, param, &outline->groups[param->group]);
}

evs_status evs_outline_lent(const evs_optimizer_options *lent, evs_outline *outline) {
    EVS_HOST_ALLOC(outline->groups, lent->num_groups);
    EVS_HOST_ALLOC(outline->records, lent->num_params);
    outline->num_groups = lent->num_groups;
    outline->num_params = lent->num_params;
    outline->judges_spikes = lent->skip_spikes != 0;
    if (lent->loss_scale) {
        EVS_TRY_AT(evs_check_loss_scale(lent->loss_scale), "loss_scale.");
        outline->loss_scale = *lent->loss_scale;
    }
    for (int64_t i = 0; i < lent->num_groups; i++)
        EVS_TRY_AT(evs_read_group(&lent->groups[i], true, &outline->groups[i]),
                   "groups[%" PRId64 "].", i);
    for (int64_t i = 0; i < lent->num_params; i++)
        EVS_TRY_AT(outline_param(outline, &lent->params[i], &outline->records[i]),
                   "params[%" PRId64 "].", i);
    return EVS_OK;
}

evs_total_kinds evs_totals_of(const evs_outline *outline) {
    return evs_total_kinds_for(&outline->loss_scale, outline->judges_spikes,
                               evs_find_distance_group(outline->groups, outline->num_groups));
}

void evs_free_outline(evs_outline *outline) {
    free(outline->groups);
    free(outline->records);
}

evs_tensor evs_in_file_order(evs_tensor tensor, int slot, evs_order order) {
    if (!is_elementwise(slot)) {
        const int64_t count = evs_count(&tensor);
        return evs_tensor_view(tensor.device, tensor.data, tensor.dtype, !evs_is_one_number(slot),
                               &count);
    }
    const evs_tensor own = tensor;
    for (int32_t i = 0; i < own.ndim; i++) {
        tensor.shape[i] = own.shape[order.dims[own.ndim - 1 - i]];
        tensor.strides[i] = own.strides[order.dims[own.ndim - 1 - i]];
    }
    return tensor;
}

evs_tensor evs_where_it_lies(const evs_optimizer *optimizer, int64_t param, int slot) {
    evs_tensor tensor = evs_slot_tensor(optimizer, param, slot);
    if (param != EVS_WHOLE_OPTIMIZER && slot != EVS_SLOT_WEIGHT &&
        optimizer->records[param].offload)
        tensor.device = (evs_device){EVS_CPU, 0};
    return tensor;
}
