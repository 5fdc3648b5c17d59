#include "variants.h"

#include <string.h>

typedef struct setting {
    const char *option;
    double value;
} setting;

static const struct {
    const char *name;
    evs_rule rule;
    bool amsgrad, maximize, biased, decoupled, step_size, nesterov, no_decay;
    double momentum, dampening, t_alpha, t_beta3;
    setting others[5];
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
    {.name = "adamw average", .rule = EVS_ADAMW, .others = {{"ema_decay", 0.9}}},
    {.name = "sgd average", .rule = EVS_SGD, .others = {{"ema_decay", 0.75}}},
    {.name = "rmsprop", .rule = EVS_RMSPROP},
    {.name = "rmsprop momentum maximize", .rule = EVS_RMSPROP, .momentum = 0.5, .maximize = true},
    {.name = "adamw cautious", .rule = EVS_ADAMW, .others = {{"cautious_decay", 1}}},
    {.name = "lion cautious", .rule = EVS_LION, .others = {{"cautious_decay", 1}}},
    {.name = "adagrad", .rule = EVS_ADAGRAD},
    {.name = "adagrad decay first value",
     .rule = EVS_ADAGRAD,
     .others = {{"lr_decay", 0.01}, {"initial_accumulator_value", 0.25}}},
    {.name = "schedule-free", .rule = EVS_ADAMW_SCHEDULE_FREE},
    {.name = "schedule-free warm-up average",
     .rule = EVS_ADAMW_SCHEDULE_FREE,
     .others = {{"warmup_steps", 20}, {"r", 0.5}, {"weight_lr_power", 1.5}, {"ema_decay", 0.9}}},
    {.name = "adafactor", .rule = EVS_ADAFACTOR},
    {.name = "adafactor clip maximize average",
     .rule = EVS_ADAFACTOR,
     .maximize = true,
     .others = {{"clip_threshold", 0.5}, {"beta2_decay", -0.5}, {"ema_decay", 0.9}}},
    {.name = "transformers adafactor", .rule = EVS_TRANSFORMERS_ADAFACTOR},
    {.name = "transformers adafactor momentum lr",
     .rule = EVS_TRANSFORMERS_ADAFACTOR,
     .others = {{"beta1", 0.8}, {"relative_step", 0}, {"scale_parameter", 0}}},
    {.name = "transformers adafactor warm-up",
     .rule = EVS_TRANSFORMERS_ADAFACTOR,
     .others = {{"warmup_init", 1}, {"eps2", 2}}},
    {.name = "stable adamw", .rule = EVS_STABLE_ADAMW},
    {.name = "stable adamw max_lr maximize",
     .rule = EVS_STABLE_ADAMW,
     .maximize = true,
     .others = {{"max_lr", 0.5}}},
    {.name = "lamb", .rule = EVS_LAMB},
    {.name = "lamb caution clip", .rule = EVS_LAMB, .others = {{"caution", 1}, {"trust_clip", 1}}},
    {.name = "lamb decoupled biased",
     .rule = EVS_LAMB,
     .biased = true,
     .decoupled = true,
     .others = {{"max_lr", 0.02}, {"grad_averaging", 0}}},
    {.name = "lamb no decay always",
     .rule = EVS_LAMB,
     .no_decay = true,
     .others = {{"always_adapt", 1}}},
    {.name = "prodigy", .rule = EVS_PRODIGY, .biased = true, .decoupled = true},
    {.name = "prodigy corrected safeguard no momentum",
     .rule = EVS_PRODIGY,
     .others = {{"safeguard_warmup", 1}, {"beta1", 0}}},
    {.name = "rmsprop centered", .rule = EVS_RMSPROP, .others = {{"centered", 1}}},
    {.name = "rmsprop centered momentum",
     .rule = EVS_RMSPROP,
     .momentum = 0.5,
     .others = {{"centered", 1}}},
};

const int variant_with_moments[NUM_MOMENT_SETS] = {1, 11, 14, 16, 19};

evs_rule next_elementwise(evs_rule rule) {
    evs_rule_info info = EVS_RULE_INFO_INIT;
    do
        rule++;
    while (evs_describe_rule(rule, &info) == EVS_OK && info.needs_matrices);
    return rule;
}

evs_group lively_group(evs_rule rule) {
    evs_group group = EVS_GROUP_INIT(rule);
    group.lr.value = 0.01;
    group.weight_decay = 0.1;
    if (rule == EVS_SGD || rule == EVS_MUON) {
        group.momentum = 0.9;
    } else if (rule == EVS_ADAFACTOR || rule == EVS_TRANSFORMERS_ADAFACTOR) {
        group.eps1 = 1e-3;
    } else if (rule == EVS_RMSPROP || rule == EVS_ADAGRAD) {
        group.eps = 1e-3;
    } else if (rule != EVS_LION) {
        group.beta2 = 0.99;
        group.eps = 1e-3;
    }
    if (rule == EVS_ADEMAMIX)
        group.beta3 = 0.997;
    if (rule == EVS_PRODIGY) {
        group.lr.value = 0.25;
        group.d0 = 0.01;
        group.growth_rate = 1.001;
    }
    return group;
}

static void set_option(evs_group *group, setting given) {
    evs_option_info option = EVS_OPTION_INFO_INIT;
    for (int32_t i = 0; evs_describe_option(i, &option) == EVS_OK; i++) {
        char *field = (char *)group + option.offset;
        if (strcmp(option.name, given.option) == 0 && option.dtype == EVS_BOOL)
            *field = (char)(given.value != 0);
        else if (strcmp(option.name, given.option) == 0)
            memcpy(field, &given.value, sizeof given.value);
    }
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
    for (const setting *other = variants[variant].others; other->option; other++)
        set_option(&group, *other);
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
    static const char *const squares[][2] = {
        [EVS_RMSPROP] = {"square_avg"}, [EVS_ADAGRAD] = {"sum"},
        [EVS_ADAFACTOR] = {"variance"}, [EVS_TRANSFORMERS_ADAFACTOR] = {"exp_avg_sq"},
        [EVS_PRODIGY] = {"exp_avg_sq"}, [EVS_ADAMW_SCHEDULE_FREE] = {"exp_avg_sq"}};
    if (group->rule >= EVS_RMSPROP && group->rule <= EVS_ADAMW_SCHEDULE_FREE)
        return squares[group->rule];
    if (group->rule == EVS_ADEMAMIX)
        return mix;
    if (group->rule == EVS_SGD || group->rule == EVS_MUON)
        return group->momentum > 0 ? buffer : none;
    if (group->rule == EVS_LION)
        return lion;
    return group->amsgrad ? amsgrad : adam;
}
