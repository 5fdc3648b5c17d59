/* A group's options, by the table in tasks/options.h. */
#include "base/sizes.h"
#include "core/optimizer/muon/polynomials.h"
#include "core/optimizer/record.h"
#include "tasks/matrix_task.h"

typedef struct range {
    double least, most;
    const char *text;
} range;

static const range ANY = {-DBL_MAX, DBL_MAX, NULL};
static const range FINITE = {-DBL_MAX, DBL_MAX, "be finite"};
static const range AMOUNT = {0, DBL_MAX, "be finite and not negative"};
static const range POSITIVE = {DBL_MIN, DBL_MAX, "be finite and positive"};
static const range NOT_POSITIVE = {-DBL_MAX, 0, "be finite and not positive"};
static const range LIMIT = {DBL_MIN, INFINITY, "be positive"};
static const range BELOW_ONE = {0, 1 - DBL_EPSILON / 2, "be at least 0 and below 1"};
static const range FRACTION = {0, 1, "lie between 0 and 1"};
static const range ADJUSTMENT = {0, EVS_LR_ADJUSTMENTS - 1, "be an evs_lr_adjustment"};
static const range ITERATIONS = {0, 99, "be 0 to 99"};
static const range COEFFICIENT = {-64, 64, "lie between -64 and 64"};

#define LARGEST_OVERSHOOT 0.01

typedef struct option {
    const char *name;
    size_t offset;
    const range *range;
    evs_dtype dtype;
    unsigned flags;
    int32_t count;
} option;

#define DTYPE_OF(type)                                                                             \
    _Generic((type){0}, double                                                                     \
             : EVS_F64, bool                                                                       \
             : EVS_BOOL, int32_t                                                                   \
             : EVS_I32, uint64_t                                                                   \
             : EVS_U64, evs_scalar : 0)

static const option OPTIONS[EVS_NUM_OPTIONS] = {
#define ROW(name, field, type, allowed, flags)                                                     \
    {#field,     offsetof(evs_group, field),                                                       \
     &(allowed), (evs_dtype)DTYPE_OF(type),                                                        \
     flags,      sizeof((evs_group *)0)->field / (sizeof(type))},
    EVS_OPTIONS(ROW) /* NOLINT(bugprone-sizeof-expression): most are no arrays, and count 1 */
#undef ROW
};

static const void *field_of(const evs_group *group, const option *o) {
    return (const char *)group + o->offset;
}

static double number_in(const evs_group *group, const option *o, int32_t i) {
    const void *field = field_of(group, o);
    switch (o->dtype) {
    case EVS_F64:
        return ((const double *)field)[i];
    case EVS_BOOL:
        return *(const bool *)field;
    case EVS_I32:
        return ((const int32_t *)field)[i];
    case EVS_U64:
        return (double)*(const uint64_t *)field;
    default:
        return ((const evs_scalar *)field)->value;
    }
}

/* Of an array, the first that isn't 0. */
static double value_of(const evs_group *group, const option *o) {
    int32_t i = 0;
    while (i + 1 < o->count && number_in(group, o, i) == 0)
        i++;
    return number_in(group, o, i);
}

static bool is_same_array(const evs_group *a, const evs_group *b, const option *o) {
    return memcmp(field_of(a, o), field_of(b, o), (size_t)o->count * evs_dtype_size(o->dtype)) == 0;
}

static bool has_option(evs_options of_rule, const option *o) {
    return (o->flags & EVS_IN_EVERY_RULE) || (of_rule >> (o - OPTIONS) & 1);
}

/* A schedule may end just below zero, and PyTorch goes on. The step uses such a value as it is. */
static bool is_excused(const option *o, double value) {
    return value < 0 && (o->flags & EVS_MAY_BE_NEGATIVE
                             ? is_finite(value)
                             : (o->flags & EVS_MAY_OVERSHOOT) && value > -LARGEST_OVERSHOOT);
}

static evs_status check_range(const evs_group *group, const option *o, bool scheduled) {
    const evs_scalar *scalar = o->dtype ? NULL : field_of(group, o);
    if (scalar && scalar->pointer)
        return evs_check_pointer(scalar->pointer, scalar->dtype,
                                 EVS_ONLY(EVS_F32) | EVS_ONLY(EVS_F64));
    for (int32_t i = 0; i < o->count; i++) {
        const double value = number_in(group, o, i);
        EVS_REQUIRE((value >= o->range->least && value <= o->range->most) ||
                        (scheduled && is_excused(o, value)),
                    "%s %g, but must %s", o->count > 1 ? "has" : "is", value, o->range->text);
    }
    return EVS_OK;
}

static bool is_set(const evs_group *group, const evs_group *defaults, const option *o) {
    return o->flags & EVS_UNSET_IF_NEGATIVE ? value_of(group, o) >= 0
                                            : value_of(group, o) != value_of(defaults, o);
}

evs_status evs_read_group(const evs_group *given, bool scheduled, evs_group *group) {
    const evs_group defaults = EVS_GROUP_INIT(given->rule);
    *group = defaults;
    EVS_TRY(evs_read_struct(group, given, EVS_FIRST_GROUP_SIZE, "EVS_GROUP_INIT"));
    const evs_schema schema = evs_schema_of(group->rule);
    EVS_REQUIRE(schema.title, "rule: %d is an unknown rule", (int)group->rule);
    for (const option *o = OPTIONS; o < OPTIONS + EVS_NUM_OPTIONS; o++) {
        if (o->count > 1 && is_same_array(group, &defaults, o))
            continue;
        EVS_TRY_AT(check_range(group, o, scheduled), "%s: ", o->name);
        EVS_REQUIRE(has_option(schema.options, o) || !is_set(group, &defaults, o),
                    "%s: the rule %s has no such option; leave it at its default", o->name,
                    schema.title);
    }
    EVS_REQUIRE(group->rule != EVS_RMSPROP || group->alpha <= 1, "alpha: is %g, but must %s",
                group->alpha, FRACTION.text);
    if (group->rule == EVS_MUON)
        EVS_TRY(evs_check_polynomials(group));
    EVS_REQUIRE(!group->stack || !group->flatten, "stack: is set, but so is flatten");
    EVS_REQUIRE(!group->warmup_init || group->relative_step, "warmup_init: needs relative_step");
    EVS_REQUIRE(
        group->rule != EVS_ADAMW_SCHEDULE_FREE || group->beta1 > 0,
        "beta1: is %g, but must be above 0, or the weights would hold nothing of their average",
        group->beta1);
    /* A schedule may take the momentum away, and PyTorch goes on. */
    EVS_REQUIRE(scheduled || group->rule != EVS_SGD || !group->nesterov ||
                    (group->momentum > 0 && group->dampening == 0),
                "nesterov: needs a momentum above 0 and no dampening");
    return EVS_OK;
}

evs_status evs_check_group(const evs_group *group, bool scheduled) {
    EVS_REQUIRE_POINTER(group);
    evs_group unused;
    EVS_TRY_AT(evs_read_group(group, scheduled, &unused), "group.");
    return EVS_OK;
}

static bool decides_state(const evs_schema *schema, const option *o) {
    evs_options adding = 0;
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        adding |= schema->moments[i].added_by;
    return has_option(schema->options, o) &&
           (o->flags & EVS_DECIDES_STATE || adding >> (o - OPTIONS) & 1);
}

evs_options evs_other_state(const evs_group *a, const evs_group *b) {
    const evs_schema schema = evs_schema_of(a->rule);
    for (const option *o = OPTIONS; o < OPTIONS + EVS_NUM_OPTIONS; o++)
        if (decides_state(&schema, o) &&
            (o->count > 1 ? !is_same_array(a, b, o)
                          : (value_of(a, o) == 0) != (value_of(b, o) == 0)))
            return (evs_options)1 << (o - OPTIONS);
    return 0;
}

evs_options evs_first_difference(const evs_group *a, const evs_group *b, evs_options among) {
    for (; among; among &= among - 1)
        if (evs_option_value(a, among) != evs_option_value(b, among))
            return among & -among;
    return 0;
}

evs_status evs_check_same_state(const evs_group *before, const evs_group *after) {
    const char *cure = "decides the state and cannot change; create a new optimizer";
    EVS_REQUIRE(before->rule == after->rule, "rule: %s", cure);
    const evs_options other = evs_other_state(before, after);
    EVS_REQUIRE(!other, "%s%s: %s", evs_option_name(other),
                OPTIONS[__builtin_ctzll(other)].dtype == EVS_F64 ? " (0 or not)" : "", cure);
    return EVS_OK;
}

double evs_option_value(const evs_group *group, evs_options one) {
    return value_of(group, &OPTIONS[__builtin_ctzll(one)]);
}

bool evs_is_option_on(const evs_group *group, evs_options one) {
    return evs_option_value(group, one) != 0;
}

const char *evs_option_name(evs_options one) {
    return OPTIONS[__builtin_ctzll(one)].name;
}

bool evs_is_omitted_if_zero(evs_options one) {
    return OPTIONS[__builtin_ctzll(one)].flags & EVS_OMITTED_IF_ZERO;
}

evs_hyper evs_hyper_of(const evs_group *group) {
    evs_hyper hyper = {.rule = group->rule};
#define COPY(name, field, type, allowed, flags) hyper.name = group->field;
    EVS_KERNEL_OPTIONS(COPY)
#undef COPY
    return hyper;
}

int32_t evs_option_count(void) {
    return EVS_NUM_OPTIONS;
}

evs_status evs_describe_option(int32_t index, evs_option_info *info) {
    EVS_REQUIRE_POINTER(info);
    EVS_REQUIRE_SIZE(info, "info.", EVS_OPTION_INFO_INIT);
    EVS_REQUIRE(index >= 0 && index < EVS_NUM_OPTIONS, "index: is %d, but there are %d options",
                index, EVS_NUM_OPTIONS);
    const option *o = &OPTIONS[index];
    *info = (evs_option_info){sizeof *info, o->name, o->range->text, o->offset, 0,
                              o->dtype,     0,       o->count};
    for (int32_t rule = 0; rule < evs_rule_count(); rule++) {
        const evs_schema schema = evs_schema_of((evs_rule)rule);
        info->rules |= (uint64_t)has_option(schema.options, o) << rule;
        info->decides_state |= (uint64_t)decides_state(&schema, o) << rule;
    }
    return EVS_OK;
}
