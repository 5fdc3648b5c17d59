/* What is decided once a step, in f64: the skip, the clip and the loss scale. */
#ifndef EVS_MATH_STEP_DECISION_H
#define EVS_MATH_STEP_DECISION_H

#include "tasks/scalar.h"
#include "tasks/step_task.h"

/* The host can't refuse a learning rate that lies on the device. Threads may share the groups. */
EVS_INLINE bool has_bad_lr(const evs_prepare_task *task, int64_t first, int64_t stride) {
    bool bad = false;
    for (int64_t i = first; i < task->groups_to_check; i += stride)
        bad |= !is_finite(read_scalar(task->hypers[i].lr));
    return bad;
}

/* Whether a finite gradient could leave a weight or moment infinite for good. No element exceeds
 * the norm, and no mean of squares the largest square. A fifth is left for rounding it up. */
EVS_INLINE bool could_overflow(const evs_prepare_task *task, double clipped_norm, double factor) {
    if (task->squares)
        return clipped_norm * clipped_norm > 0.8 * task->largest_grad;
    return factor > 1 && clipped_norm > task->largest_grad;
}

EVS_INLINE bool skips_tensor(const evs_prepare_task *task, int64_t param) {
    const double norm = task->tensor_sums ? sqrt(task->tensor_sums[param]) : 0;
    return !is_finite(norm) || could_overflow(task, norm, 1);
}

EVS_INLINE evs_distance read_distance(void *const *totals) {
    evs_distance distance = {0, 0, 0, 0, 0};
    if (totals[EVS_TOTAL_D]) {
        distance.d = *(const double *)totals[EVS_TOTAL_D];
        distance.d_max = *(const double *)totals[EVS_TOTAL_D_MAX];
        distance.d_hat = *(const double *)totals[EVS_TOTAL_D_HAT];
        distance.numerator = *(const double *)totals[EVS_TOTAL_D_NUMERATOR];
        distance.k = *(const int64_t *)totals[EVS_TOTAL_K];
    }
    return distance;
}

/* Reads nothing that a prepare task writes, so each thread can work it out for itself. */
EVS_INLINE evs_decision decide_step(const evs_prepare_task *task, bool bad_lr) {
    evs_decision decision = {NAN, 1, bad_lr || read_scalar(task->found_inf) != 0,
                             read_distance(task->totals)};
    if (!task->measured)
        return decision;
    const double scale = read_scalar(task->grad_scale);
    decision.norm = sqrt(*(const double *)task->totals[EVS_TOTAL_SUM_SQUARES]) / scale;
    const double quotient = task->max_grad_norm / (decision.norm + 1e-6);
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

/* At the end of a step that judged each tensor. Its first decision may have skipped them all. */
EVS_INLINE int64_t count_skipped_tensors(const evs_prepare_task *task) {
    int64_t count = 0;
    for (int64_t i = 0; i < task->tensors; i++)
        count += skips_tensor(task, i);
    return task->decision->skip ? 1 : count;
}

/* Runs once a step; or where each tensor is judged, before the first and after the last. */
EVS_INLINE void record_step(const evs_prepare_task *task, evs_decision decision) {
    int64_t *skipped = (int64_t *)task->totals[EVS_TOTAL_SKIPPED_STEPS];
    int64_t *streak = (int64_t *)task->totals[EVS_TOTAL_SKIP_STREAK];
    if (task->tensor_sums && !task->measured) {
        *task->decision = decision;
        return;
    }
    const int64_t skips = task->tensor_sums ? count_skipped_tensors(task) : decision.skip;
    *task->decision = decision;
    *skipped += skips;
    *streak = skips ? *streak + 1 : 0;
    *(double *)task->totals[EVS_TOTAL_GRAD_NORM] = decision.norm;
    if (task->totals[EVS_TOTAL_LOSS_SCALE])
        adapt_loss_scale(&task->loss_scale, decision.skip,
                         (float *)task->totals[EVS_TOTAL_LOSS_SCALE],
                         (int64_t *)task->totals[EVS_TOTAL_GOOD_STEPS]);
}

#endif
