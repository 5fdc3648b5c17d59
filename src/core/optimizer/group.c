/* Hyperparameters. */
#include <inttypes.h>

#include "core/optimizer/optimizer.h"
#include "math/rules.h"

static evs_status check_beta(double value) {
    EVS_REQUIRE(value >= 0 && value < 1, "is %g, but must be at least 0 and below 1", value);
    return EVS_OK;
}

static evs_status check_rule_options(const evs_group *group, evs_rule_traits rule) {
    const struct {
        const char *name;
        unsigned option;
        bool used;
    } options[] = {
        {"amsgrad", EVS_HAS_AMSGRAD, group->amsgrad},
        {"correct_bias", EVS_HAS_CORRECT_BIAS, !group->correct_bias},
        {"step_size", EVS_HAS_STEP_SIZE, group->step_size >= 0},
        {"decoupled_weight_decay", EVS_HAS_DECOUPLED_WEIGHT_DECAY, group->decoupled_weight_decay},
    };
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
    return check_rule_options(group, rule);
}

evs_status evs_optimizer_set_group(evs_optimizer *optimizer, int64_t index,
                                   const evs_group *group) {
    EVS_REQUIRE_POINTER(optimizer);
    EVS_REQUIRE_POINTER(group);
    EVS_REQUIRE(index >= 0 && index < optimizer->num_groups,
                "index: is %" PRId64 ", but there are %" PRId64 " groups", index,
                optimizer->num_groups);
    EVS_TRY_AT(evs_check_group(group), "groups[%" PRId64 "].", index);
    evs_group *current = &optimizer->groups[index];
    EVS_REQUIRE(group->rule == current->rule && group->amsgrad == current->amsgrad,
                "groups[%" PRId64 "].%s: decides the state and cannot change; create a new "
                "optimizer",
                index, group->rule == current->rule ? "amsgrad" : "rule");
    *current = *group;
    return EVS_OK;
}
