/* The one table of a group's options. The checks, the kernels' struct and evs_describe_option, and
 * through that the bindings and the docs, all come from it. A rule names those that it has. */
#ifndef EVS_TASKS_OPTIONS_H
#define EVS_TASKS_OPTIONS_H

#include "base/portable.h"

enum {
    EVS_IN_EVERY_RULE = 1,
    EVS_DECIDES_STATE = 2,   /* by being 0 or not, as does any that adds a moment to a rule */
    EVS_MAY_OVERSHOOT = 4,   /* a schedule may leave it just below 0 */
    EVS_MAY_BE_NEGATIVE = 8, /* a schedule may leave it anywhere below 0 */
    EVS_UNSET_IF_NEGATIVE = 16,
    EVS_OMITTED_IF_ZERO = 32 /* in files, since earlier ones lack it */
};

/* X(name, field of evs_group, type, range, flags). core/optimizer/options.c has the ranges. */
#define EVS_KERNEL_OPTIONS(X)                                                                      \
    X(lr, lr, evs_scalar, AMOUNT, EVS_IN_EVERY_RULE | EVS_MAY_BE_NEGATIVE)                         \
    X(weight_decay, weight_decay, double, AMOUNT, EVS_IN_EVERY_RULE | EVS_MAY_OVERSHOOT)           \
    X(seed, seed, uint64_t, ANY, EVS_IN_EVERY_RULE)                                                \
    X(beta1, beta1, double, BELOW_ONE, EVS_MAY_OVERSHOOT)                                          \
    X(beta2, beta2, double, BELOW_ONE, 0)                                                          \
    X(eps, eps, double, AMOUNT, 0)                                                                 \
    X(step_size, step_size, double, FINITE, EVS_UNSET_IF_NEGATIVE)                                 \
    X(momentum, momentum, double, AMOUNT, EVS_MAY_OVERSHOOT)                                       \
    X(dampening, dampening, double, FRACTION, EVS_MAY_OVERSHOOT)                                   \
    X(beta3, beta3, double, BELOW_ONE, 0)                                                          \
    X(alpha, alpha, double, AMOUNT, EVS_MAY_OVERSHOOT)                                             \
    X(t_alpha, t_alpha, double, AMOUNT, 0)                                                         \
    X(t_beta3, t_beta3, double, AMOUNT, 0)                                                         \
    X(ema_decay, ema_decay, double, FRACTION,                                                      \
      EVS_IN_EVERY_RULE | EVS_DECIDES_STATE | EVS_OMITTED_IF_ZERO)                                 \
    X(lr_decay, lr_decay, double, AMOUNT, 0)                                                       \
    X(beta2_decay, beta2_decay, double, NOT_POSITIVE, 0)                                           \
    X(eps1, eps1, double, FINITE, EVS_UNSET_IF_NEGATIVE)                                           \
    X(eps2, eps2, double, AMOUNT, 0)                                                               \
    X(clip_threshold, clip_threshold, double, LIMIT, 0)                                            \
    X(d0, d0, double, POSITIVE, 0)                                                                 \
    X(d_coef, d_coef, double, AMOUNT, 0)                                                           \
    X(growth_rate, growth_rate, double, LIMIT, 0)                                                  \
    X(warmup_steps, warmup_steps, double, AMOUNT, 0)                                               \
    X(r, r, double, COEFFICIENT, 0)                                                                \
    X(weight_lr_power, weight_lr_power, double, AMOUNT, 0)                                         \
    X(max_lr, max_lr, double, AMOUNT, 0)                                                           \
    X(lr_adjustment, lr_adjustment, int32_t, ADJUSTMENT, 0)                                        \
    X(maximize, maximize, bool, ANY, EVS_IN_EVERY_RULE)                                            \
    X(correct_bias, correct_bias, bool, ANY, 0)                                                    \
    X(decoupled_weight_decay, decoupled_weight_decay, bool, ANY, 0)                                \
    X(scale_parameter, scale_parameter, bool, ANY, 0)                                              \
    X(relative_step, relative_step, bool, ANY, 0)                                                  \
    X(warmup_init, warmup_init, bool, ANY, 0)                                                      \
    X(safeguard_warmup, safeguard_warmup, bool, ANY, 0)                                            \
    X(grad_averaging, grad_averaging, bool, ANY, 0)                                                \
    X(trust_clip, trust_clip, bool, ANY, 0)                                                        \
    X(always_adapt, always_adapt, bool, ANY, 0)                                                    \
    X(caution, caution, bool, ANY, 0)                                                              \
    X(cautious_decay, cautious_decay, bool, ANY, EVS_OMITTED_IF_ZERO)                              \
    X(nesterov, nesterov, bool, ANY, 0)

/* No kernel reads these. An array has the type of its numbers. */
#define EVS_HOST_OPTIONS(X)                                                                        \
    X(amsgrad, amsgrad, bool, ANY, 0)                                                              \
    X(centered, centered, bool, ANY, 0)                                                            \
    X(train_mode, train_mode, bool, ANY, 0)                                                        \
    X(initial_accumulator_value, initial_accumulator_value, double, AMOUNT, 0)                     \
    X(flatten, flatten, bool, ANY, EVS_DECIDES_STATE)                                              \
    X(stack, stack, bool, ANY, EVS_DECIDES_STATE | EVS_OMITTED_IF_ZERO)                            \
    X(split, split, int32_t, AMOUNT, EVS_DECIDES_STATE | EVS_OMITTED_IF_ZERO)                      \
    X(normuon_beta2, normuon_beta2, double, BELOW_ONE, EVS_DECIDES_STATE | EVS_OMITTED_IF_ZERO)    \
    X(polar_express, polar_express, bool, ANY, EVS_OMITTED_IF_ZERO)                                \
    X(ns_schedule, ns_schedule, double, COEFFICIENT, EVS_OMITTED_IF_ZERO)                          \
    X(ns_steps, ns_steps, int32_t, ITERATIONS, 0)                                                  \
    X(ns_a, ns_coefficients[0], double, COEFFICIENT, 0)                                            \
    X(ns_b, ns_coefficients[1], double, COEFFICIENT, 0)                                            \
    X(ns_c, ns_coefficients[2], double, COEFFICIENT, 0)

#define EVS_OPTIONS(X) EVS_KERNEL_OPTIONS(X) EVS_HOST_OPTIONS(X)

enum {
#define EVS_ENUMERATOR(name, field, type, range, flags) EVS_OPTION_##name,
    EVS_OPTIONS(EVS_ENUMERATOR)
#undef EVS_ENUMERATOR
        EVS_NUM_OPTIONS
};

/* A set of options, as in EVS_OPTION(beta1) | EVS_OPTION(beta2). */
typedef uint64_t evs_options;
#define EVS_OPTION(name) ((evs_options)1 << EVS_OPTION_##name)

/* A group as kernels see it. */
typedef struct evs_hyper {
#define EVS_FIELD(name, field, type, range, flags) type name;
    EVS_KERNEL_OPTIONS(EVS_FIELD)
#undef EVS_FIELD
    evs_rule rule;
} evs_hyper;

#endif
