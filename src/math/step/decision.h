/* What is decided once a step, in f64: the skip and the clip. */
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
    const double norm = task->judges_tensors ? sqrt(task->journal.sums[param]) : 0;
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

EVS_INLINE evs_skip_reason judge_norm(const evs_prepare_task *task, double norm, double clip,
                                      double factor) {
    if (!is_finite(norm))
        return EVS_SKIP_NONFINITE;
    if (could_overflow(task, clip * norm, factor))
        return EVS_SKIP_OVERFLOW;
    const bool is_spike = task->spikes.deviations != 0 && norm > task->journal.head->spike_limit;
    return is_spike ? EVS_SKIP_SPIKE : EVS_SKIP_NONE;
}

/* Reads nothing that a prepare task writes, so each thread can work it out for itself. */
EVS_INLINE evs_decision decide_step(const evs_prepare_task *task, bool bad_lr) {
    const evs_skip_reason given = bad_lr                              ? EVS_SKIP_LR
                                  : read_scalar(task->found_inf) != 0 ? EVS_SKIP_FOUND_INF
                                                                      : EVS_SKIP_NONE;
    evs_decision decision = {NAN, 1, 1, given, read_distance(task->totals)};
    if (!task->measured)
        return decision;
    const double scale = read_scalar(task->grad_scale);
    const bool is_usable = scale > 0 && is_finite(scale);
    decision.norm = sqrt(*(const double *)task->totals[EVS_TOTAL_SUM_SQUARES]) / scale;
    const double quotient = task->max_grad_norm / (decision.norm + 1e-6);
    const double clip = quotient < 1 ? quotient : 1;
    decision.factor = clip / scale;
    decision.scale = is_usable ? scale : 1;
    decision.skip = given       ? given
                    : is_usable ? judge_norm(task, decision.norm, clip, decision.factor)
                                : EVS_SKIP_GRAD_SCALE;
    return decision;
}

#endif
