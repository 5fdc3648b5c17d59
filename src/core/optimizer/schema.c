/* From a rule's schema and a parameter's type and shape to its formats and its state. */
#include <inttypes.h>

#include "base/sizes.h"
#include "core/optimizer/muon/shapes.h"
#include "math/rules/list.h"

evs_schema evs_schema_of(evs_rule rule) {
    return schema_of(rule);
}

int32_t evs_rule_count(void) {
#define ONE(value, name, family) 1,
    return sizeof(char[]){EVS_RULES(ONE)};
#undef ONE
}

evs_status evs_describe_rule(evs_rule rule, evs_rule_info *info) {
#define NAME(value, name, family) [value] = #name,
    static const char *const NAMES[] = {EVS_RULES(NAME)};
#undef NAME
    EVS_REQUIRE_POINTER(info);
    EVS_REQUIRE_SIZE(info, "info.", EVS_RULE_INFO_INIT);
    EVS_REQUIRE(schema_of(rule).title, "rule: %d is an unknown rule", (int)rule);
    *info = (evs_rule_info){sizeof *info, NAMES[rule], family_of(rule), rule == EVS_MUON};
    return EVS_OK;
}

const char *evs_weight_format_name(evs_weight_format format) {
    static const char *const NAMES[] = {"auto",       "nearest", "master",
                                        "stochastic", "split8",  "split16"};
    return (size_t)format < sizeof NAMES / sizeof *NAMES ? NAMES[format] : NULL;
}

const char *evs_moment_format_name(evs_moment_format format) {
    static const char *const NAMES[] = {"auto", "f32", "bf16", "int8", "f16"};
    return (size_t)format < sizeof NAMES / sizeof *NAMES ? NAMES[format] : NULL;
}

static evs_status choose_weights(evs_param_record *record, evs_dtype dtype,
                                 evs_weight_format asked) {
    EVS_REQUIRE(evs_weight_format_name(asked), "%d is an unknown format", (int)asked);
    const evs_weight_format last = dtype == EVS_BF16  ? EVS_WEIGHTS_SPLIT16
                                   : dtype == EVS_F16 ? EVS_WEIGHTS_MASTER
                                                      : EVS_WEIGHTS_NEAREST;
    EVS_REQUIRE(asked <= last, "%s is not for an %s weight, which takes %s or auto",
                evs_weight_format_name(asked), evs_dtype_name(dtype),
                dtype == EVS_F16 ? "master, nearest" : "nearest");
    const evs_weight_format usual = dtype == EVS_BF16 ? EVS_WEIGHTS_STOCHASTIC : last;
    record->weights = asked == EVS_WEIGHTS_AUTO ? usual : asked;
    return EVS_OK;
}

static int64_t own_row_length(const evs_param_record *record) {
    int64_t length = 1;
    for (int32_t i = 0; i < record->ndim - 1; i++)
        length *= record->shape[record->order.dims[i]];
    return length;
}

static evs_status choose_moments(evs_param_record *record, const evs_param *param) {
    const evs_moment_format asked = param->moment_format;
    EVS_REQUIRE(evs_moment_format_name(asked), "%d is an unknown format", (int)asked);
    EVS_REQUIRE(asked <= EVS_MOMENTS_F32 || param->weight.dtype != EVS_F64,
                "%s is not for an f64 weight, which takes f32 (stored as f64) or auto",
                evs_moment_format_name(asked));
    const bool exact = param->weight.dtype != EVS_BF16 || record->weights == EVS_WEIGHTS_MASTER ||
                       record->weights == EVS_WEIGHTS_SPLIT16;
    record->moments = asked != EVS_MOMENTS_AUTO ? asked
                      : exact                   ? EVS_MOMENTS_F32
                                                : EVS_MOMENTS_BF16;
    if (asked != EVS_MOMENTS_INT8)
        return EVS_OK;
    if ((param->row_length ? param->row_length : own_row_length(record)) % EVS_INT8_GROUP_SIZE) {
        record->moments = EVS_MOMENTS_BF16;
        return EVS_OK;
    }
    EVS_REQUIRE(record->count == 0 || (record->count | record->offset) % EVS_INT8_GROUP_SIZE == 0,
                "int8 needs whole groups of %d, but this shard has %" PRId64
                " elements from offset %" PRId64 "; cut it elsewhere, or take bf16",
                EVS_INT8_GROUP_SIZE, record->count, record->offset);
    return EVS_OK;
}

/* All state counts as owned until it is lent. */
static void declare(evs_param_record *record, int slot, evs_dtype dtype) {
    record->dtypes[slot] = (uint8_t)dtype;
    record->owned |= 1U << slot;
}

void evs_declare_moment(evs_param_record *record, int i, evs_moment_kind kind) {
    const evs_dtype full = record->dtypes[EVS_SLOT_WEIGHT] == EVS_F64 ? EVS_F64 : EVS_F32;
    const evs_moment_format format = format_for(kind, record->moments);
    declare(record, EVS_SLOT_MOMENT + i,
            format == EVS_MOMENTS_INT8 ? code_dtype(kind) : moment_dtype(format, full));
    if (format == EVS_MOMENTS_INT8)
        declare(record, EVS_SLOT_SCALES + i, EVS_I16);
}

static void declare_state(evs_param_record *record, const evs_group *group) {
    const evs_schema schema = schema_of(group->rule);
    declare(record, EVS_SLOT_STEP, EVS_I64);
    for (int i = 0; i < count_moments(schema, true); i++)
        if (!schema.moments[i].added_by || evs_is_option_on(group, schema.moments[i].added_by))
            evs_declare_moment(record, record->num_moments++, schema.moments[i].kind);
    if (record->weights == EVS_WEIGHTS_MASTER)
        declare(record, EVS_SLOT_EXTRA, EVS_F32);
    if (record->weights == EVS_WEIGHTS_SPLIT8 || record->weights == EVS_WEIGHTS_SPLIT16)
        declare(record, EVS_SLOT_EXTRA, record->weights == EVS_WEIGHTS_SPLIT8 ? EVS_I8 : EVS_I16);
}

evs_status evs_resolve_param(evs_param_record *record, const evs_param *param,
                             const evs_group *group) {
    const evs_tensor *weight = &param->weight;
    EVS_REQUIRE((uint64_t)param->offset <= EVS_MAX_BYTES,
                "offset: %" PRId64 " is negative or too large", param->offset);
    EVS_REQUIRE(param->row_length >= 0, "row_length: %" PRId64 " is negative", param->row_length);
    EVS_REQUIRE(!param->direction || group->rule == EVS_MUON, "direction: is for Muon alone");
    record->count = evs_count(weight);
    record->ndim = weight->ndim;
    memcpy(record->shape, weight->shape, (size_t)weight->ndim * sizeof *record->shape);
    record->order = evs_memory_order(weight);
    record->offset = param->offset;
    record->rule = group->rule;
    record->family = family_of(group->rule);
    record->dtypes[EVS_SLOT_WEIGHT] = record->dtypes[EVS_SLOT_GRAD] = (uint8_t)weight->dtype;

    const bool whole_matrices = group->rule == EVS_MUON && !param->direction;
    if (whole_matrices)
        EVS_TRY_AT(evs_admit_matrices(record, group), "weight: ");
    EVS_TRY_AT(choose_weights(record, weight->dtype, param->weight_format), "weight_format: ");
    EVS_TRY_AT(choose_moments(record, param), "moment_format: ");
    declare_state(record, group);
    if (whole_matrices && evs_moments_in_use(record) != EVS_NO_MOMENTS)
        EVS_TRY_AT(evs_check_matrix_groups(record, group), "moment_format: ");
    return EVS_OK;
}
