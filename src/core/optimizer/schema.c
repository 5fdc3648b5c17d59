/* From a rule's schema and a parameter's type and shape to its formats and its state. */
#include <inttypes.h>

#include "base/sizes.h"
#include "core/optimizer/muon/shapes.h"
#include "math/rules/list.h"

evs_schema evs_schema_of(evs_rule rule) {
    return schema_of(rule);
}

bool evs_needs_side(evs_rule rule) {
    return count_sums(rule) || schema_of(rule).numbers[0];
}

const char *evs_muon_slot_name(const evs_param_record *record, int slot) {
    if (record->rule == EVS_MUON && slot == EVS_SLOT_ROWS)
        return MUON_ROW_MEANS;
    if (record->moments != EVS_MOMENTS_LINEAR8 || slot >= EVS_SLOT_COPY)
        return NULL;
    return slot % EVS_SLOT_OUT == EVS_SLOT_MOMENT   ? MUON_LINEAR("_codes")
           : slot % EVS_SLOT_OUT == EVS_SLOT_SCALES ? MUON_LINEAR("_scales")
                                                    : NULL;
}

evs_rule evs_reducer_of(evs_rule rule) {
    return reducer_of(rule);
}

int evs_count_sums(evs_rule rule) {
    return count_sums(rule);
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
    /* Who else borrows a formula keeps other things in its moments. */
    const bool is_relative = formula_of(rule) == rule || rule == EVS_ADAMW;
    *info = (evs_rule_info){sizeof *info, NAMES[rule], is_relative ? family_of(rule) : rule,
                            rule == EVS_MUON};
    return EVS_OK;
}

const char *evs_weight_format_name(evs_weight_format format) {
    static const char *const NAMES[] = {"auto",       "nearest", "master",
                                        "stochastic", "split8",  "split16"};
    return (size_t)format < sizeof NAMES / sizeof *NAMES ? NAMES[format] : NULL;
}

const char *evs_moment_format_name(evs_moment_format format) {
    static const char *const NAMES[] = {"auto", "f32", "bf16", "int8", "f16", "linear8"};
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

static uint8_t find_row_dim(int32_t ndim, const evs_group *group) {
    const bool is_stack = group->rule != EVS_MUON || group->stack || (ndim == 3 && !group->flatten);
    return (uint8_t)(is_stack && ndim > 2 ? ndim - 2 : 0);
}

static int64_t own_row_length(const evs_param_record *record) {
    int64_t length = 1;
    for (int32_t i = 0; i < record->ndim - 1; i++)
        length *= record->shape[record->order.dims[i]];
    return length;
}

static evs_status choose_moments(evs_param_record *record, const evs_param *param,
                                 const evs_group *group) {
    const evs_moment_format asked = param->moment_format;
    EVS_REQUIRE(evs_moment_format_name(asked), "%d is an unknown format", (int)asked);
    EVS_REQUIRE(asked <= EVS_MOMENTS_F32 || param->weight.dtype != EVS_F64,
                "%s is not for an f64 weight, which takes f32 (stored as f64) or auto",
                evs_moment_format_name(asked));
    const evs_schema schema = schema_of(group->rule);
    const bool needs_f32 = schema.needs_f32 && evs_is_option_on(group, schema.needs_f32);
    EVS_REQUIRE(
        asked <= EVS_MOMENTS_F32 || !needs_f32,
        "%s is not for %s with %s, which takes a difference of two moments; take f32 or auto",
        evs_moment_format_name(asked), schema.title, evs_option_name(schema.needs_f32));
    EVS_REQUIRE(asked != EVS_MOMENTS_F16 || !schema.needs_range,
                "f16 is not for %s, whose moments leave its range; take bf16", schema.title);
    const bool exact = needs_f32 || param->weight.dtype != EVS_BF16 ||
                       record->weights == EVS_WEIGHTS_MASTER ||
                       record->weights == EVS_WEIGHTS_SPLIT16;
    record->moments = asked != EVS_MOMENTS_AUTO ? asked
                      : exact                   ? EVS_MOMENTS_F32
                                                : EVS_MOMENTS_BF16;
    if (asked == EVS_MOMENTS_LINEAR8 && group->rule != EVS_MUON)
        record->moments = EVS_MOMENTS_INT8;
    if (evs_moment_layout(record) != EVS_MOMENTS_INT8)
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

static evs_dtype full_dtype(const evs_param_record *record) {
    return record->dtypes[EVS_SLOT_WEIGHT] == EVS_F64 ? EVS_F64 : EVS_F32;
}

static bool has_lines(const evs_param_record *record) {
    return record->ndim >= 2 && schema_of(record->rule).rows;
}

bool evs_can_have_moment(const evs_param_record *record, int i) {
    return schema_of(record->rule).moments[i].kind != EVS_NO_MOMENT &&
           !(i == 0 && has_lines(record));
}

void evs_declare_moment(evs_param_record *record, int i, evs_moment_kind kind) {
    const evs_moment_format format = format_for(kind, record->weights, evs_moment_layout(record));
    declare(record, EVS_SLOT_MOMENT + i,
            format == EVS_MOMENTS_INT8 ? code_dtype(kind)
                                       : moment_dtype(format, full_dtype(record)));
    if (format == EVS_MOMENTS_INT8)
        declare(record, EVS_SLOT_SCALES + i,
                record->moments == EVS_MOMENTS_LINEAR8 ? EVS_BF16 : EVS_I16);
}

void evs_declare_average(evs_param_record *record) {
    declare(record, EVS_SLOT_AVERAGE, full_dtype(record));
}

bool evs_starts_as_weight(const evs_param_record *record, int slot) {
    if (evs_is_moment(slot))
        return kind_of(kinds_of(record->family), slot - EVS_SLOT_MOMENT) == EVS_WEIGHT_LIKE;
    return slot == EVS_SLOT_AVERAGE || slot == EVS_SLOT_ORIGIN ||
           (slot == EVS_SLOT_EXTRA && record->weights == EVS_WEIGHTS_MASTER);
}

evs_options evs_starts_as_option(const evs_param_record *record, int slot) {
    return evs_is_moment(slot) ? schema_of(record->rule).moments[slot - EVS_SLOT_MOMENT].starts_as
                               : 0;
}

/* Prodigy's sums are over the whole optimizer. */
bool evs_may_share(const evs_param_record *record, evs_gap gap) {
    return gap == EVS_GAP_TENSOR ? count_sums(record->rule) && record->rule != EVS_PRODIGY
                                 : has_lines(record);
}

static void declare_side(evs_param_record *record, const evs_schema *schema) {
    const evs_moment_format like_weight =
        format_for(EVS_WEIGHT_LIKE, record->weights, record->moments);
    if (schema->origin)
        declare(record, EVS_SLOT_ORIGIN, moment_dtype(like_weight, full_dtype(record)));
    if (has_lines(record)) {
        declare(record, EVS_SLOT_ROWS, full_dtype(record));
        declare(record, EVS_SLOT_COLUMNS, full_dtype(record));
    }
    for (int i = 0; i < EVS_MAX_NUMBERS && schema->numbers[i]; i++)
        declare(record, EVS_SLOT_NUMBER + i, EVS_F64);
}

static void declare_state(evs_param_record *record, const evs_group *group) {
    const evs_schema schema = schema_of(group->rule);
    declare(record, EVS_SLOT_STEP, EVS_I64);
    for (int i = 0; i < EVS_MAX_MOMENTS; i++) {
        const evs_options option = schema.moments[i].added_by;
        if (evs_can_have_moment(record, i) && (!option || evs_is_option_on(group, option))) {
            evs_declare_moment(record, i, schema.moments[i].kind);
            record->kept_moments |= 1U << i;
        }
    }
    declare_side(record, &schema);
    if (group->normuon_beta2 != 0)
        declare(record, EVS_SLOT_ROWS, EVS_F32);
    if (group->ema_decay != 0)
        evs_declare_average(record);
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

    if (has_lines(record))
        record->order = evs_row_major_order(record->ndim);
    record->row_dim = find_row_dim(record->ndim, group);
    const bool whole_matrices = group->rule == EVS_MUON && !param->direction;
    if (whole_matrices)
        EVS_TRY_AT(evs_admit_matrices(record, group), "weight: ");
    EVS_TRY_AT(choose_weights(record, weight->dtype, param->weight_format), "weight_format: ");
    EVS_TRY_AT(choose_moments(record, param, group), "moment_format: ");
    declare_state(record, group);
    if (whole_matrices && evs_moments_in_use(record) != EVS_NO_MOMENTS)
        EVS_TRY_AT(evs_check_matrix_groups(record, group), "moment_format: ");
    return EVS_OK;
}
