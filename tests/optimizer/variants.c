#include "variants.h"

static const struct {
    const char *name;
    evs_rule rule;
    bool amsgrad, maximize, biased, decoupled, step_size, nesterov, no_decay;
    double momentum, dampening, t_alpha, t_beta3;
} variants[NUM_VARIANTS] = {
    {.name = "adamw", .rule = EVS_ADAMW},
    {.name = "adamw amsgrad", .rule = EVS_ADAMW, .amsgrad = true},
    {.name = "adamw maximize", .rule = EVS_ADAMW, .maximize = true},
    {.name = "adam", .rule = EVS_ADAM},
    {.name = "adam amsgrad maximize", .rule = EVS_ADAM, .amsgrad = true, .maximize = true},
    {.name = "transformers", .rule = EVS_TRANSFORMERS_ADAMW},
    {.name = "transformers biased", .rule = EVS_TRANSFORMERS_ADAMW, .biased = true},
    {.name = "transformers step_size maximize",
     .rule = EVS_TRANSFORMERS_ADAMW,
     .step_size = true,
     .maximize = true},
    {.name = "radam", .rule = EVS_RADAM},
    {.name = "radam maximize", .rule = EVS_RADAM, .maximize = true},
    {.name = "radam decoupled", .rule = EVS_RADAM, .decoupled = true},
    {.name = "sgd", .rule = EVS_SGD},
    {.name = "sgd maximize no decay", .rule = EVS_SGD, .maximize = true, .no_decay = true},
    {.name = "sgd momentum", .rule = EVS_SGD, .momentum = 0.9},
    {.name = "sgd dampening maximize",
     .rule = EVS_SGD,
     .momentum = 0.8,
     .dampening = 0.3,
     .maximize = true},
    {.name = "sgd nesterov", .rule = EVS_SGD, .momentum = 0.9, .nesterov = true},
    {.name = "lion", .rule = EVS_LION},
    {.name = "lion maximize no decay", .rule = EVS_LION, .maximize = true, .no_decay = true},
    {.name = "ademamix", .rule = EVS_ADEMAMIX},
    {.name = "ademamix warm-up maximize",
     .rule = EVS_ADEMAMIX,
     .maximize = true,
     .t_alpha = 300,
     .t_beta3 = 700},
};

const int variant_with_moments[NUM_MOMENT_SETS] = {1, 11, 14, 16, 19};

evs_rule next_elementwise(evs_rule rule) {
    evs_rule_info info = EVS_RULE_INFO_INIT;
    do
        rule++;
    while (evs_describe_rule(rule, &info) == EVS_OK && info.matrices);
    return rule;
}

evs_group lively_group(evs_rule rule) {
    evs_group group = EVS_GROUP_INIT(rule);
    group.lr.value = 0.01;
    group.weight_decay = 0.1;
    if (rule == EVS_SGD || rule == EVS_MUON) {
        group.momentum = 0.9;
    } else if (rule != EVS_LION) {
        group.beta2 = 0.99;
        group.eps = 1e-3;
    }
    if (rule == EVS_ADEMAMIX)
        group.beta3 = 0.997;
    return group;
}

evs_group variant_group(int variant) {
    evs_group group = lively_group(variants[variant].rule);
    group.amsgrad = variants[variant].amsgrad;
    group.maximize = variants[variant].maximize;
    group.correct_bias = !variants[variant].biased;
    group.decoupled_weight_decay = variants[variant].decoupled;
    group.momentum = variants[variant].momentum;
    group.dampening = variants[variant].dampening;
    group.t_alpha = variants[variant].t_alpha;
    group.t_beta3 = variants[variant].t_beta3;
    group.nesterov = variants[variant].nesterov;
    if (variants[variant].no_decay)
        group.weight_decay = 0;
    if (variants[variant].step_size)
        group.step_size = 0.003;
    return group;
}

const char *variant_name(int variant) {
    return variants[variant].name;
}

const char *const *moments_of(const evs_group *group) {
    static const char *const none[] = {NULL};
    static const char *const buffer[] = {"momentum_buffer", NULL};
    static const char *const lion[] = {"exp_avg", NULL};
    static const char *const adam[] = {"exp_avg", "exp_avg_sq", NULL};
    static const char *const amsgrad[] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq", NULL};
    static const char *const mix[] = {"exp_avg", "exp_avg_sq", "exp_avg_slow", NULL};
    if (group->rule == EVS_ADEMAMIX)
        return mix;
    if (group->rule == EVS_SGD || group->rule == EVS_MUON)
        return group->momentum > 0 ? buffer : none;
    if (group->rule == EVS_LION)
        return lion;
    return group->amsgrad ? amsgrad : adam;
}
