/* Hyperparameters. */
#include <inttypes.h>

#include "core/optimizer/optimizer.h"
#include "math/rules/list.h"

static evs_status check_beta(double value) {
    EVS_REQUIRE(value >= 0 && value < 1, "is %g, but must be at least 0 and below 1", value);
    return EVS_OK;
}

static evs_status check_momentum(const evs_group *group) {
    EVS_TRY_AT(evs_check_amount(group->momentum), "momentum: ");
    EVS_REQUIRE(group->dampening >= 0 && group->dampening <= 1,
                "dampening: is %g, but must lie between 0 and 1", group->dampening);
    EVS_REQUIRE(group->rule != EVS_SGD || !group->nesterov ||
                    (group->momentum > 0 && group->dampening == 0),
                "nesterov: needs a momentum above 0 and no dampening");
    return EVS_OK;
}

static evs_status check_matrix_options(const evs_group *group) {
    EVS_REQUIRE((unsigned)group->lr_adjustment < EVS_LR_ADJUSTMENTS,
                "lr_adjustment: %d is an unknown adjustment", (int)group->lr_adjustment);
    EVS_REQUIRE(group->ns_steps >= 0 && group->ns_steps < 100,
                "ns_steps: is %d, but must be 0 to 99", group->ns_steps);
    for (int i = 0; i < 3; i++)
        EVS_REQUIRE(fabs(group->ns_coefficients[i]) <= 64,
                    "ns_coefficients[%d]: is %g, but must lie between -64 and 64", i,
                    group->ns_coefficients[i]);
    return EVS_OK;
}

static evs_status check_rule_options(const evs_group *group, evs_rule_traits rule) {
    const evs_group usual = EVS_GROUP_INIT(group->rule);
#define OPTION(field, option)                                                                      \
    { #field, option, group->field != usual.field }
    const struct {
        const char *name;
        unsigned option;
        bool used;
    } options[] = {
        OPTION(beta1, EVS_HAS_BETAS),
        OPTION(beta2, EVS_HAS_BETAS),
        OPTION(eps, EVS_HAS_EPS),
        OPTION(amsgrad, EVS_HAS_AMSGRAD),
        OPTION(correct_bias, EVS_HAS_CORRECT_BIAS),
        {"step_size", EVS_HAS_STEP_SIZE, group->step_size >= 0},
        OPTION(decoupled_weight_decay, EVS_HAS_DECOUPLED_WEIGHT_DECAY),
        OPTION(momentum, EVS_HAS_MOMENTUM),
        OPTION(nesterov, EVS_HAS_MOMENTUM),
        OPTION(dampening, EVS_HAS_DAMPENING),
        OPTION(flatten, EVS_HAS_MATRICES),
        OPTION(lr_adjustment, EVS_HAS_MATRICES),
        OPTION(ns_steps, EVS_HAS_MATRICES),
        OPTION(ns_coefficients[0], EVS_HAS_MATRICES),
        OPTION(ns_coefficients[1], EVS_HAS_MATRICES),
        OPTION(ns_coefficients[2], EVS_HAS_MATRICES),
    };
#undef OPTION
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        EVS_REQUIRE(!options[i].used || (rule.options & options[i].option),
                    "%s: the rule %s has no such option; leave it at its default", options[i].name,
                    rule.name);
    return EVS_OK;
}

evs_status evs_check_group(const evs_group *group) {
    EVS_REQUIRE_SIZE(group, "", EVS_GROUP_INIT);
    const evs_rule_traits rule = rule_traits(group->rule);
    EVS_REQUIRE(rule.name, "rule: %d is an unknown rule", (int)group->rule);
    EVS_TRY_AT(group->lr.pointer ? evs_check_pointer(group->lr.pointer, group->lr.dtype,
                                                     EVS_ONLY(EVS_F32) | EVS_ONLY(EVS_F64))
                                 : evs_check_amount(group->lr.value),
               "lr: ");
    EVS_TRY_AT(check_beta(group->beta1), "beta1: ");
    EVS_TRY_AT(check_beta(group->beta2), "beta2: ");
    EVS_TRY_AT(evs_check_amount(group->eps), "eps: ");
    EVS_TRY_AT(evs_check_amount(group->weight_decay), "weight_decay: ");
    EVS_REQUIRE(is_finite(group->step_size), "step_size: is %g, but must be finite",
                group->step_size);
    EVS_TRY(check_momentum(group));
    EVS_TRY(check_matrix_options(group));
    return check_rule_options(group, rule);
}

static double without_overshoot(double value) {
    return value < 0 && value > -0.01 ? -value : value;
}

/* A schedule may end just below zero, or take the momentum from Nesterov's form, and PyTorch goes
 * on. Only such values are excused; the step uses them as they are. */
static evs_status check_scheduled_group(const evs_group *group) {
    EVS_REQUIRE_SIZE(group, "", EVS_GROUP_INIT);
    evs_group excused = *group;
    excused.lr.value = isfinite(group->lr.value) ? 0 : group->lr.value;
    excused.weight_decay = without_overshoot(group->weight_decay);
    excused.beta1 = without_overshoot(group->beta1);
    excused.momentum = without_overshoot(group->momentum);
    excused.dampening = without_overshoot(group->dampening);
    excused.nesterov = group->nesterov && group->rule != EVS_SGD;
    return evs_check_group(&excused);
}

bool evs_keeps_squares(const evs_optimizer *optimizer) {
    bool any = false;
    for (int64_t i = 0; i < optimizer->num_groups; i++)
        any = any || count_moments(&optimizer->groups[i]) > 1;
    return any;
}

bool evs_has_device_lr(const evs_optimizer *optimizer) {
    bool any = false;
    for (int64_t i = 0; i < optimizer->num_groups; i++)
        any = any || optimizer->groups[i].lr.pointer;
    return any;
}

/* The option that would call for another state, or NULL. */
static const char *changed_state(const evs_group *before, const evs_group *after) {
    return before->rule != after->rule                     ? "rule"
           : before->amsgrad != after->amsgrad             ? "amsgrad"
           : before->flatten != after->flatten             ? "flatten"
           : count_moments(before) != count_moments(after) ? "momentum (0 or not)"
                                                           : NULL;
}

evs_status evs_optimizer_set_group(evs_optimizer *optimizer, int64_t index,
                                   const evs_group *group) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE_POINTER(group);
    EVS_REQUIRE(index >= 0 && index < optimizer->num_groups,
                "index: is %" PRId64 ", but there are %" PRId64 " groups", index,
                optimizer->num_groups);
    EVS_TRY_AT(check_scheduled_group(group), "groups[%" PRId64 "].", index);
    evs_group *current = &optimizer->groups[index];
    const char *changed = changed_state(current, group);
    EVS_REQUIRE(!changed,
                "groups[%" PRId64 "].%s: decides the state and cannot change; create a new "
                "optimizer",
                index, changed);
    *current = *group;
    return EVS_OK;
}
