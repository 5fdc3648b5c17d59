/* The scalar part of a step, in f64: skip or not, the loss scale, and each parameter's turn. */
#ifndef EVS_MATH_STEP_PREPARE_H
#define EVS_MATH_STEP_PREPARE_H

#include "math/rules/list.h"
#include "math/storage/noise_key.h"
#include "math/storage/underflow.h"
#include "tasks/scalar.h"
#include "tasks/step_task.h"

typedef struct evs_decision {
    double norm;
    double factor; /* of every gradient: the clip over the scale */
    bool skip;
} evs_decision;

/* The host can't refuse a learning rate that lies on the device. Threads may share the groups. */
EVS_INLINE bool has_bad_lr(const evs_prepare_task *task, int64_t first, int64_t stride) {
    bool bad = false;
    for (int64_t i = first; i < task->groups_to_check; i += stride)
        bad |= !is_finite(read_scalar(task->groups[i].lr));
    return bad;
}

/* Whether a finite gradient could leave a weight or moment infinite for good. No element exceeds
 * the norm, and no mean of squares the largest square. A fifth is left for rounding it up. */
EVS_INLINE bool could_overflow(const evs_prepare_task *task, double clipped_norm, double factor) {
    if (task->squares)
        return clipped_norm * clipped_norm > 0.8 * task->largest_grad;
    return factor > 1 && clipped_norm > task->largest_grad;
}

/* Reads nothing that a prepare task writes, so each thread can work it out for itself. */
EVS_INLINE evs_decision decide_step(const evs_prepare_task *task, bool bad_lr) {
    const evs_step_options *options = &task->options;
    evs_decision decision = {NAN, 1, bad_lr || read_scalar(options->found_inf) != 0};
    if (!task->measured)
        return decision;
    const double scale = read_scalar(options->grad_scale);
    decision.norm = sqrt(*(const double *)task->totals[EVS_TOTAL_SUM_SQUARES]) / scale;
    const double quotient = options->max_grad_norm / (decision.norm + 1e-6);
    const double clip = quotient < 1 ? quotient : 1;
    decision.factor = clip / scale;
    decision.skip = decision.skip || !is_finite(decision.norm) ||
                    !(scale > 0 && is_finite(scale)) ||
                    could_overflow(task, clip * decision.norm, decision.factor);
    return decision;
}

EVS_INLINE void adapt_loss_scale(const evs_loss_scale *policy, bool skip, float *scale,
                                 int64_t *good_steps) {
    double next = *scale;
    if (skip) {
        next *= policy->backoff_factor;
        *good_steps = 0;
    } else if (++*good_steps >= policy->growth_interval) {
        next *= policy->growth_factor;
        *good_steps = 0;
    }
    /* Written so that a NaN, which only a caller could have stored, becomes the floor. */
    *scale = (float)(next > policy->max ? policy->max : next >= policy->min ? next : policy->min);
}

/* Runs once a step. */
EVS_INLINE void record_step(const evs_prepare_task *task, evs_decision decision) {
    int64_t *skipped = (int64_t *)task->totals[EVS_TOTAL_SKIPPED_STEPS];
    int64_t *streak = (int64_t *)task->totals[EVS_TOTAL_SKIP_STREAK];
    if (decision.skip)
        ++*skipped;
    *streak = decision.skip ? *streak + 1 : 0;
    *(double *)task->totals[EVS_TOTAL_GRAD_NORM] = decision.norm;
    if (task->totals[EVS_TOTAL_LOSS_SCALE])
        adapt_loss_scale(&task->loss_scale, decision.skip,
                         (float *)task->totals[EVS_TOTAL_LOSS_SCALE],
                         (int64_t *)task->totals[EVS_TOTAL_GOOD_STEPS]);
}

/* Returns t, and writes the count back: as t if `advance`. It stops at the largest that its type
 * counts to, and a negative one or NaN counts as 0. */
EVS_INLINE int64_t count_step(const evs_param_desc *desc, bool advance) {
    const void *in = desc->data[EVS_SLOT_STEP];
    void *out = desc->data[EVS_SLOT_OUT + EVS_SLOT_STEP];
    if (desc->step_dtype == EVS_F64) {
        const double count = *(const double *)in;
        const int64_t t = count >= 0 ? (int64_t)fmin(count, 0x1p53 - 1) + 1 : 1;
        *(double *)out = advance ? (double)t : count;
        return t;
    }
    const bool narrow = desc->step_dtype == EVS_I32;
    const int64_t count = narrow ? *(const int32_t *)in : *(const int64_t *)in;
    const int64_t t = count < 0 ? 1 : min_i64(count, (narrow ? INT32_MAX : INT64_MAX) - 1) + 1;
    if (narrow)
        *(int32_t *)out = (int32_t)(advance ? t : count);
    else
        *(int64_t *)out = advance ? t : count;
    return t;
}

EVS_INLINE bool all_aligned(const evs_param_desc *desc, const void *grad) {
    uintptr_t addresses = (uintptr_t)grad;
    EVS_UNROLL
    for (int slot = 0; slot < EVS_SLOT_GRAD; slot++)
        if (is_elementwise(slot))
            addresses |= (uintptr_t)desc->data[slot];
    return vector_aligned((const void *)addresses, 16); /* NOLINT(performance-no-int-to-ptr) */
}

EVS_INLINE void prepare_param(const evs_prepare_task *task, evs_decision decision, int64_t param,
                              const evs_param_desc *desc) {
    evs_group group = task->groups[desc->group];
    evs_param_step *step = &task->steps[param];
    void *grad = task->grads[param];
    const bool update = grad && !decision.skip;
    const int64_t own_t = count_step(desc, update && task->options.step == 0);
    const int64_t t = task->options.step ? task->options.step : own_t;

    step->noise_key = noise_key(group.seed, desc->id, t, desc->offset);
    step->plain = update && all_aligned(desc, grad) && range_shift(decision.factor) == 1;
    step->grad = grad;
    step->formula = formula_of(group.rule);
    step->moments = (uint8_t)count_moments(&group);
    step->update = update;
    step->zero_grad = grad && task->options.zero_grads;

    const bool wide = desc->format.weight == EVS_F64;
    const evs_underflow underflow =
        handle_underflow(group.eps, group.beta2, wide, desc->format.moments == EVS_MOMENTS_BF16);
    double c[EVS_COEFFICIENTS] = {0};
    c[EVS_LEAST_SQUARE] = underflow.least_square;
    group.eps = underflow.eps;
    group.lr.value = read_scalar(group.lr);
    rule_prepare(&group, t, c);
    c[EVS_GRAD_SHIFT] = range_shift(decision.factor);
    c[EVS_GRAD_FACTOR] = (group.maximize ? -decision.factor : decision.factor) / c[EVS_GRAD_SHIFT];
    EVS_UNROLL
    for (int i = 0; i < EVS_COEFFICIENTS; i++) {
        if (wide)
            step->coefficients.f64[i] = c[i];
        else
            step->coefficients.f32[i] = (float)c[i];
    }
}

#endif
