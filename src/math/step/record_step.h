/* What a decision leaves behind: the totals, the loss scale and the journal. One thread does it. */
#ifndef EVS_MATH_STEP_RECORD_STEP_H
#define EVS_MATH_STEP_RECORD_STEP_H

#include "math/step/decision.h"
#include "math/step/spikes.h"

EVS_INLINE void adapt_loss_scale(const evs_loss_scale *policy, bool back_off, float *scale,
                                 int64_t *good_steps) {
    double next = *scale;
    if (back_off) {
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

EVS_INLINE double unscaled_sum(const evs_prepare_task *task, evs_decision decision, int64_t param) {
    return task->journal.sums[param] / decision.scale / decision.scale;
}

/* With no earlier step to go by, a tensor has at least risen by what it exceeds the limit. */
EVS_INLINE double find_rise(const evs_prepare_task *task, evs_decision decision, int64_t param) {
    const evs_journal_head *head = task->journal.head;
    if (skips_tensor(task, param))
        return INFINITY;
    const bool is_blind = decision.skip == EVS_SKIP_SPIKE && !head->has_applied;
    return unscaled_sum(task, decision, param) -
           (is_blind ? head->spike_limit * head->spike_limit : task->journal.applied[param]);
}

EVS_INLINE void note_skip(const evs_prepare_task *task, evs_decision decision) {
    evs_journal_head *head = task->journal.head;
    head->skipped_step = head->steps;
    head->reason = decision.skip;
    head->skipped_norm = decision.norm;
    head->skipped_limit = task->spikes.deviations != 0 ? head->spike_limit : (double)INFINITY;
    for (int64_t i = 0; i < task->tensors; i++)
        task->journal.rises[i] = task->has_sums ? find_rise(task, decision, i) : 0;
}

EVS_INLINE void note_spike(const evs_prepare_task *task, evs_decision decision) {
    const bool is_spike = decision.skip == EVS_SKIP_SPIKE;
    *(int64_t *)task->totals[EVS_TOTAL_SPIKED] = is_spike;
    if (is_spike || !decision.skip)
        remember_norm(task->spikes, decision.norm, is_spike);
}

/* Runs once a step; or where each tensor is judged, before the first and after the last. */
EVS_INLINE void record_step(const evs_prepare_task *task, evs_decision decision) {
    int64_t *skipped = (int64_t *)task->totals[EVS_TOTAL_SKIPPED_STEPS];
    int64_t *streak = (int64_t *)task->totals[EVS_TOTAL_SKIP_STREAK];
    task->journal.head->grad_scale = decision.scale;
    if (task->judges_tensors && !task->measured) {
        *task->decision = decision;
        return;
    }
    const int64_t skips =
        task->judges_tensors ? count_skipped_tensors(task) : decision.skip != EVS_SKIP_NONE;
    *task->decision = decision;
    *skipped += skips;
    *streak = skips ? *streak + 1 : 0;
    *(double *)task->totals[EVS_TOTAL_GRAD_NORM] = decision.norm;
    task->journal.head->steps++;
    if (skips)
        note_skip(task, decision);
    else if (task->has_sums)
        task->journal.head->has_applied = true;
    if (task->spikes.deviations != 0)
        note_spike(task, decision);
    /* A spike says nothing of the scale, either way. */
    if (task->totals[EVS_TOTAL_LOSS_SCALE] && decision.skip != EVS_SKIP_SPIKE)
        adapt_loss_scale(&task->loss_scale, decision.skip != EVS_SKIP_NONE,
                         (float *)task->totals[EVS_TOTAL_LOSS_SCALE],
                         (int64_t *)task->totals[EVS_TOTAL_GOOD_STEPS]);
}

#endif
