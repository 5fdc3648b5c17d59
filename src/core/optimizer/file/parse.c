/* From a file's header to what it holds. Nothing in it is trusted. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/optimizer/file/file.h"

static evs_status find_text(evs_header *header, const char *key, const char **text) {
    *text = evs_find_metadata(header, key);
    EVS_REQUIRE(*text, "%s: is missing from the metadata", key);
    return EVS_OK;
}

static evs_status read_field(evs_header *header, const char *key, void *owner, evs_field field) {
    const char *text = NULL;
    EVS_TRY(find_text(header, key, &text));
    EVS_TRY_AT(evs_read_field(text, owner, field), "%s: ", key);
    return EVS_OK;
}

static evs_status read_natural(evs_header *header, const char *key, int64_t most, int64_t *number) {
    EVS_TRY(read_field(header, key, number, (evs_field){.dtype = EVS_I64}));
    EVS_REQUIRE(*number <= most, "%s: is %" PRId64 ", but can be at most %" PRId64, key, *number,
                most);
    return EVS_OK;
}

static evs_status read_list(evs_header *header, const char *key, int64_t *numbers, int32_t *count) {
    const char *text = NULL;
    EVS_TRY(find_text(header, key, &text));
    EVS_TRY_AT(evs_read_list(text, numbers, count), "%s: ", key);
    return EVS_OK;
}

static const char *rule_name(int rule) {
    evs_rule_info info = EVS_RULE_INFO_INIT;
    return rule < evs_rule_count() && evs_describe_rule((evs_rule)rule, &info) == EVS_OK ? info.name
                                                                                         : NULL;
}

static const char *weight_format_name(int format) {
    return evs_weight_format_name((evs_weight_format)format);
}

static const char *moment_format_name(int format) {
    return evs_moment_format_name((evs_moment_format)format);
}

static const char *float_name(int dtype) {
    return dtype <= EVS_F64 ? evs_file_dtype_name((evs_dtype)dtype) : NULL;
}

/* `*choice` is the first number to try. */
static evs_status read_choice(evs_header *header, const char *key, const char *(*name_of)(int),
                              int *choice) {
    const char *text = NULL;
    EVS_TRY(find_text(header, key, &text));
    for (; name_of(*choice); ++*choice)
        if (strcmp(text, name_of(*choice)) == 0)
            return EVS_OK;
    return EVS_REFUSE("%s: is \"%.40s\", which evenstep " EVS_VERSION " doesn't know", key, text);
}

static evs_status check_version(evs_header *header) {
    EVS_REQUIRE(evs_find_metadata(header, EVS_VERSION_KEY),
                "is safetensors, but not a file of evenstep's optimizer: its metadata lacks "
                "\"" EVS_VERSION_KEY "\"");
    int64_t version = 0;
    EVS_TRY(read_natural(header, EVS_VERSION_KEY, INT64_MAX, &version));
    EVS_REQUIRE(version == EVS_FILE_VERSION,
                "has version %" PRId64 ", but this evenstep reads version %d%s", version,
                EVS_FILE_VERSION, version ? "; upgrade evenstep" : "");
    return EVS_OK;
}

static evs_status read_group(evs_header *header, int64_t index, evs_group *group) {
    int rule = 0;
    EVS_TRY(read_choice(header, evs_key_of("groups", index, "rule").text, rule_name, &rule));
    evs_group read = EVS_GROUP_INIT((evs_rule)rule);
    evs_field field;
    evs_key room;
    for (int32_t option = 0; option < EVS_NUM_OPTIONS; option++) {
        for (int32_t i = 0; evs_option_field(read.rule, option, i, &room, &field); i++) {
            const evs_key key = evs_key_of("groups", index, field.name);
            if (!evs_is_omitted_if_zero((evs_options)1 << option) ||
                evs_find_metadata(header, key.text))
                EVS_TRY(read_field(header, key.text, &read, field));
        }
    }
    EVS_TRY_AT(evs_read_group(&read, true, group), "groups.%" PRId64 ".", index);
    return EVS_OK;
}

static evs_status read_layout(evs_header *header, int64_t index, evs_tensor *weight,
                              evs_order *order) {
    int dtype = EVS_F16;
    EVS_TRY(read_choice(header, evs_key_of("params", index, "dtype").text, float_name, &dtype));
    weight->dtype = (evs_dtype)dtype;
    EVS_TRY(
        read_list(header, evs_key_of("params", index, "shape").text, weight->shape, &weight->ndim));
    EVS_TRY_AT(evs_check_shape(weight), "params.%" PRId64 ": ", index);
    int64_t dims[EVS_MAX_DIMS];
    int32_t count = 0;
    const evs_key key = evs_key_of("params", index, "order");
    EVS_TRY(read_list(header, key.text, dims, &count));
    unsigned seen = 0;
    for (int32_t i = 0; i < count; i++) {
        seen |= dims[i] < count ? 1U << dims[i] : 0;
        order->dims[count - 1 - i] = (uint8_t)dims[i];
    }
    EVS_REQUIRE(count == weight->ndim && seen + 1 == 1U << count,
                "%s: doesn't list each dimension once", key.text);
    evs_set_dense_strides(weight, *order);
    return EVS_OK;
}

static evs_status read_formats(evs_header *header, int64_t index, evs_param *param) {
    int weights = EVS_WEIGHTS_AUTO + 1;
    int moments = EVS_MOMENTS_AUTO + 1;
    EVS_TRY(read_choice(header, evs_key_of("params", index, "weights").text, weight_format_name,
                        &weights));
    EVS_TRY(read_choice(header, evs_key_of("params", index, "moments").text, moment_format_name,
                        &moments));
    param->weight_format = (evs_weight_format)weights;
    param->moment_format = (evs_moment_format)moments;
    return EVS_OK;
}

static evs_status read_record(evs_header *header, const evs_outline *outline, int64_t index,
                              bool has_state) {
    evs_param_record *record = &outline->records[index];
    evs_param param = EVS_PARAM_INIT;
    evs_order order = {{0}};
    int64_t group = 0;
    EVS_TRY(read_natural(header, evs_key_of("params", index, "group").text, outline->num_groups - 1,
                         &group));
    EVS_TRY(read_natural(header, evs_key_of("params", index, "id").text, INT64_MAX, &record->id));
    EVS_TRY(
        read_natural(header, evs_key_of("params", index, "offset").text, INT64_MAX, &param.offset));
    EVS_TRY(read_layout(header, index, &param.weight, &order));
    if (has_state)
        EVS_TRY(read_formats(header, index, &param));
    /* As a shard's, the formats and the order are taken as they are, not chosen again. */
    param.row_length = EVS_INT8_GROUP_SIZE;
    param.direction = outline->groups[group].rule == EVS_MUON ? &param.weight : NULL;
    EVS_TRY_AT(evs_resolve_param(record, &param, &outline->groups[group]), "params.%" PRId64 ".",
               index);
    record->order = order;
    record->group = (int32_t)group;
    record->name = (char *)evs_find_metadata(header, evs_key_of("params", index, "name").text);
    return EVS_OK;
}

static evs_status find_tensor(evs_header *header, const char *key, const evs_tensor *model,
                              const evs_file_tensor **found) {
    *found = evs_find_file_tensor(header, key);
    EVS_REQUIRE(*found, "%s: is missing from the tensors", key);
    EVS_REQUIRE((*found)->dtype == model->dtype, "%s: holds %s, but must hold %s", key,
                evs_dtype_name((*found)->dtype), evs_dtype_name(model->dtype));
    EVS_TRY_AT(evs_check_same_shape(&(*found)->view, model->ndim, model->shape, "the metadata"),
               "%s: ", key);
    return EVS_OK;
}

static evs_status read_count(int file, const evs_file_tensor *tensor, int64_t *count) {
    EVS_TRY(evs_read_bytes(file, count, sizeof *count, tensor->offset));
    EVS_REQUIRE(*count >= 0, "%s: is %" PRId64 ", but a count can't be negative", tensor->key,
                *count);
    return EVS_OK;
}

static evs_status read_param(evs_header *header, int file, const evs_saved *saved, int64_t index) {
    const bool has_state = evs_find_metadata(header, evs_key_of("params", index, "moments").text);
    const bool has_weight =
        evs_find_file_tensor(header, evs_key_of("params", index, "weight").text);
    EVS_TRY(read_record(header, &saved->outline, index, has_state));
    const evs_param_record *record = &saved->outline.records[index];
    struct evs_saved_param *param = &saved->params[index];
    EVS_EACH_INPUT (slot, EVS_SLOT_WEIGHT) {
        if (!record->dtypes[slot] || !(slot == EVS_SLOT_WEIGHT ? has_weight : has_state))
            continue;
        const evs_tensor model =
            evs_in_file_order(evs_record_tensor(record, slot), slot, record->order);
        EVS_TRY(find_tensor(header,
                            evs_key_of("params", index, evs_record_slot_name(record, slot)).text,
                            &model, &param->slots[slot]));
    }
    return has_state ? read_count(file, param->slots[EVS_SLOT_STEP], &param->count) : EVS_OK;
}

static evs_status read_loss_scale(evs_header *header, evs_loss_scale *scale) {
    if (!evs_find_file_tensor(header, evs_total_name(EVS_TOTAL_LOSS_SCALE)))
        return EVS_OK;
    *scale = (evs_loss_scale)EVS_LOSS_SCALE_INIT;
    for (size_t i = 0; i < EVS_NUM_LOSS_SCALE_FIELDS; i++) {
        const evs_field field = EVS_LOSS_SCALE_FIELDS[i];
        EVS_TRY(read_field(header, evs_key_of("loss_scale", -1, field.name).text, scale, field));
    }
    EVS_TRY_AT(evs_check_loss_scale(scale), "loss_scale.");
    return EVS_OK;
}

static evs_status read_total(evs_header *header, int file, evs_total_kinds kinds, int slot,
                             const evs_file_tensor **total) {
    const evs_tensor model = evs_total_like(kinds, slot);
    if (!model.dtype)
        return EVS_OK;
    EVS_TRY(find_tensor(header, evs_total_name(slot), &model, total));
    if (model.dtype == EVS_I64)
        return read_count(file, *total, &(int64_t){0});
    float scale = 1;
    if (slot == EVS_TOTAL_LOSS_SCALE)
        EVS_TRY(evs_read_bytes(file, &scale, sizeof scale, (*total)->offset));
    EVS_REQUIRE(scale > 0 && is_finite(scale), "loss_scale: is %g, but must be positive and finite",
                scale);
    return EVS_OK;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* What we don't know may be a later release's, and would change the run. Others' notes may stay. */
static evs_status check_all_used(const evs_header *header) {
    for (const evs_metadata *m = header->metadata; m < header->metadata + header->num_metadata; m++)
        EVS_REQUIRE(m->used || !(starts_with(m->key, "groups.") || starts_with(m->key, "params.") ||
                                 starts_with(m->key, "loss_scale.")),
                    "%.100s: is in the metadata, but evenstep " EVS_VERSION " has no use for it",
                    m->key);
    for (const evs_file_tensor *t = header->tensors; t < header->tensors + header->num_tensors; t++)
        EVS_REQUIRE(t->used, "%.100s: is a tensor that evenstep " EVS_VERSION " has no use for",
                    t->key);
    return EVS_OK;
}

evs_status evs_parse_saved(evs_header *header, int file, evs_saved *saved) {
    evs_sort_header(header);
    EVS_TRY(check_version(header));
    evs_outline *outline = &saved->outline;
    /* Each has entries of its own, so a small file can't ask for much memory. */
    const int64_t most = min_i64(header->num_metadata, EVS_MAX_PARAMS);
    EVS_TRY(read_natural(header, "groups", most, &outline->num_groups));
    EVS_TRY(read_natural(header, "params", most, &outline->num_params));
    EVS_HOST_ALLOC(outline->groups, outline->num_groups);
    EVS_HOST_ALLOC(outline->records, outline->num_params);
    EVS_HOST_ALLOC(saved->params, outline->num_params);
    for (int64_t i = 0; i < outline->num_groups; i++)
        EVS_TRY(read_group(header, i, &outline->groups[i]));
    for (int64_t i = 0; i < outline->num_params; i++)
        EVS_TRY(read_param(header, file, saved, i));
    EVS_TRY(read_loss_scale(header, &outline->loss_scale));
    outline->judges_spikes = evs_find_file_tensor(header, evs_total_name(EVS_TOTAL_RECENT_NORMS));
    const evs_total_kinds kinds = evs_totals_of(outline);
    for (int slot = 0; slot < EVS_TOTALS; slot++)
        EVS_TRY(read_total(header, file, kinds, slot, &saved->totals[slot]));
    return check_all_used(header);
}

void evs_free_saved(evs_saved *saved) {
    evs_free_outline(&saved->outline);
    free(saved->params);
}
