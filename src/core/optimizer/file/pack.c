/* From an optimizer to its file's header, whose tensors are views of the live state. */
#include <inttypes.h>

#include "core/optimizer/file/file.h"
#include "tasks/scalar.h"

/* One of the first two holds the tensors. */
typedef struct packing {
    const evs_optimizer *optimizer;
    const evs_optimizer_options *lent;
    evs_outline outline;
    bool with_weights;
    evs_header *header;
} packing;

static evs_tensor named(const evs_named_tensor *list, int64_t count, const char *name) {
    for (int64_t i = 0; i < count; i++)
        if (strcmp(list[i].name, name) == 0)
            return list[i].tensor;
    return (evs_tensor){0};
}

static evs_tensor source_of(const packing *p, int64_t param, int slot) {
    if (p->optimizer)
        return evs_where_it_lies(p->optimizer, param, slot);
    if (param == EVS_WHOLE_OPTIMIZER)
        return named(p->lent->state, p->lent->num_state, evs_total_name(slot));
    const evs_param *own = &p->lent->params[param];
    return slot == EVS_SLOT_WEIGHT ? own->weight
                                   : named(own->state, own->num_state,
                                           evs_record_slot_name(&p->outline.records[param], slot));
}

static evs_status add_text(const packing *p, const char *list, int64_t index, const char *name,
                           const char *text) {
    return evs_add_metadata(p->header, evs_key_of(list, index, name).text, text);
}

static evs_status add_field(const packing *p, const char *list, int64_t index, const void *owner,
                            evs_field field) {
    return add_text(p, list, index, field.name, evs_field_text(owner, field).text);
}

static evs_key decimal(int64_t number) {
    return evs_field_text(&number, (evs_field){.dtype = EVS_I64});
}

static evs_status fetch_lr(const packing *p, evs_group *group) {
    evs_scalar lr = group->lr;
    union {
        float f32;
        double f64;
    } on_host = {0};
    if (!lr.pointer)
        return EVS_OK;
    EVS_TRY(evs_download(p->optimizer->context, &on_host, lr.pointer, evs_dtype_size(lr.dtype)));
    lr.pointer = &on_host;
    group->lr = (evs_scalar)EVS_HOST_SCALAR(read_scalar(lr));
    EVS_REQUIRE(is_finite(group->lr.value), "lr: is %g on the device, but must be finite",
                group->lr.value);
    return EVS_OK;
}

static evs_status add_group(const packing *p, int64_t index) {
    evs_group group = p->outline.groups[index];
    EVS_TRY_AT(fetch_lr(p, &group), "groups[%" PRId64 "].", index);
    evs_rule_info rule = EVS_RULE_INFO_INIT;
    EVS_TRY(evs_describe_rule(group.rule, &rule));
    EVS_TRY(add_text(p, "groups", index, "rule", rule.name));
    evs_field field;
    evs_key room;
    for (int32_t option = 0; option < EVS_NUM_OPTIONS; option++)
        for (int32_t i = 0; evs_option_field(group.rule, option, i, &room, &field); i++)
            if (!evs_is_omitted_if_zero((evs_options)1 << option) ||
                memcmp((char *)&group + field.offset, &(double){0}, evs_dtype_size(field.dtype)) !=
                    0)
                EVS_TRY(add_field(p, "groups", index, &group, field));
    return EVS_OK;
}

static evs_status add_slot(const packing *p, int64_t param, int slot) {
    const evs_param_record *record = &p->outline.records[param];
    const evs_key key = evs_key_of("params", param, evs_record_slot_name(record, slot));
    const evs_tensor source = source_of(p, param, slot);
    const evs_tensor model = evs_record_tensor(record, slot);
    const bool is_count = slot == EVS_SLOT_STEP;
    EVS_REQUIRE((is_count || source.dtype == model.dtype) &&
                    evs_count(&source) == evs_count(&model),
                "%s: is missing, or not as the formats say", key.text);
    const evs_tensor view = evs_in_file_order(source, slot, record->order);
    return evs_add_file_tensor(p->header, key.text, is_count ? EVS_I64 : view.dtype, &view, 0);
}

static evs_status add_state(const packing *p, int64_t param) {
    const evs_param_record *record = &p->outline.records[param];
    EVS_TRY(add_text(p, "params", param, "weights", evs_weight_format_name(record->weights)));
    EVS_TRY(add_text(p, "params", param, "moments", evs_moment_format_name(record->moments)));
    EVS_EACH_INPUT (slot, EVS_SLOT_STEP)
        if (record->dtypes[slot])
            EVS_TRY(add_slot(p, param, slot));
    return EVS_OK;
}

static evs_status add_param(const packing *p, int64_t param) {
    const evs_param_record *record = &p->outline.records[param];
    int64_t order[EVS_MAX_DIMS];
    for (int32_t i = 0; i < record->ndim; i++)
        order[i] = record->order.dims[record->ndim - 1 - i];
    if (record->name)
        EVS_TRY(add_text(p, "params", param, "name", record->name));
    EVS_TRY(add_text(p, "params", param, "group", decimal(record->group).text));
    EVS_TRY(add_text(p, "params", param, "dtype",
                     evs_file_dtype_name((evs_dtype)record->dtypes[EVS_SLOT_WEIGHT])));
    EVS_TRY(
        add_text(p, "params", param, "shape", evs_format_shape(record->ndim, record->shape).text));
    EVS_TRY(add_text(p, "params", param, "order", evs_format_shape(record->ndim, order).text));
    EVS_TRY(add_text(p, "params", param, "id", decimal(record->id).text));
    EVS_TRY(add_text(p, "params", param, "offset", decimal(record->offset).text));
    if (p->with_weights)
        EVS_TRY(add_slot(p, param, EVS_SLOT_WEIGHT));
    return source_of(p, param, EVS_SLOT_STEP).dtype ? add_state(p, param) : EVS_OK;
}

static evs_status add_totals(const packing *p) {
    const evs_loss_scale *scale = &p->outline.loss_scale;
    for (size_t i = 0; scale->struct_size && i < EVS_NUM_LOSS_SCALE_FIELDS; i++)
        EVS_TRY(add_field(p, "loss_scale", -1, scale, EVS_LOSS_SCALE_FIELDS[i]));
    const evs_total_kinds kinds = evs_totals_of(&p->outline);
    for (int slot = 0; slot < EVS_TOTALS; slot++) {
        const evs_tensor model = evs_total_like(kinds, slot);
        if (!model.dtype)
            continue;
        const evs_tensor total = source_of(p, EVS_WHOLE_OPTIMIZER, slot);
        EVS_REQUIRE(total.dtype == model.dtype, "%s: is missing", evs_total_name(slot));
        EVS_TRY(evs_add_file_tensor(p->header, evs_total_name(slot), total.dtype, &total, 0));
    }
    return EVS_OK;
}

static evs_status pack(const packing *p) {
    EVS_TRY(evs_add_metadata(p->header, EVS_VERSION_KEY, decimal(EVS_FILE_VERSION).text));
    EVS_TRY(evs_add_metadata(p->header, "groups", decimal(p->outline.num_groups).text));
    EVS_TRY(evs_add_metadata(p->header, "params", decimal(p->outline.num_params).text));
    for (int64_t i = 0; i < p->outline.num_groups; i++)
        EVS_TRY(add_group(p, i));
    for (int64_t i = 0; i < p->outline.num_params; i++)
        EVS_TRY(add_param(p, i));
    return add_totals(p);
}

evs_status evs_pack_optimizer(evs_optimizer *optimizer, bool with_weights, evs_header *header) {
    EVS_TRY(evs_check_idle(optimizer));
    EVS_REQUIRE(!optimizer->half_loaded, EVS_HALF_LOADED);
    EVS_TRY(evs_optimizer_synchronize(optimizer));
    return pack(&(packing){optimizer, NULL, evs_outline_of(optimizer), with_weights, header});
}

evs_status evs_pack_lent(const evs_optimizer_options *lent, bool with_weights, evs_header *header) {
    packing p = {.lent = lent, .with_weights = with_weights, .header = header};
    evs_status status = evs_outline_lent(lent, &p.outline);
    if (status == EVS_OK)
        status = pack(&p);
    evs_free_outline(&p.outline);
    return status;
}
