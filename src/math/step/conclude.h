/* The end of a reduce pass, in f64: from a parameter's sums to the coefficients of its update. */
#ifndef EVS_MATH_STEP_CONCLUDE_H
#define EVS_MATH_STEP_CONCLUDE_H

#include "math/step/prepare.h"

/* What a conclusion does for one parameter. */
typedef struct evs_conclusion {
    int sums; /* how many it folds from `tile_sums` */
    int64_t tiles;
    const double *tile_sums;
    double *shared; /* with its other shards, or NULL */
    bool reduces;
    bool whole; /* its rule adds up all parameters */
} evs_conclusion;

EVS_INLINE evs_conclusion plan_conclusion(const evs_prepare_task *task, int64_t param) {
    const evs_param_desc *desc = &task->descs[param];
    const evs_rule rule = task->hypers[desc->group].rule;
    evs_conclusion plan = {0,
                           divide_up(desc->count, EVS_REDUCE_TILE),
                           task->sides[param].tile_sums,
                           (double *)side_data(&task->sides[param], EVS_SLOT_SUMS + EVS_GAP_TENSOR),
                           count_sums(rule) > 0,
                           rule == EVS_PRODIGY};
    if (task->steps[param].update && task->shares == (plan.whole || plan.shared))
        plan.sums = count_sums(rule);
    return plan;
}

EVS_INLINE void read_distance_sums(const evs_prepare_task *task, double *sums) {
    EVS_UNROLL
    for (int i = 0; i < PRODIGY_SUMS; i++)
        sums[i] = *(const double *)task->totals[EVS_TOTAL_D_SUMS + i];
}

EVS_INLINE void share_sums(const evs_prepare_task *task, int64_t param, evs_conclusion plan,
                           const double *sums) {
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_SUMS; i++) {
        if (plan.whole && i < PRODIGY_SUMS)
            task->distance_parts[i * task->tensors + param] =
                task->sides[param].counted ? sums[i] : 0;
        if (plan.shared)
            plan.shared[i] = sums[i];
    }
    if (plan.shared)
        plan.shared[EVS_MAX_SUMS] = plan.sums ? (double)task->descs[param].count : 0;
}

/* `sums` has those that the plan asked for, and then zeros. */
EVS_INLINE void conclude_param(const evs_prepare_task *task, int64_t param, evs_conclusion plan,
                               const double *sums) {
    if (task->shares)
        share_sums(task, param, plan, sums);
    if (task->shares || !plan.reduces || !task->steps[param].update)
        return;
    evs_facts facts = facts_at(task->steps[param].t);
    facts.reduced = true;
    facts.count = plan.shared ? plan.shared[EVS_MAX_SUMS] : (double)task->descs[param].count;
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_SUMS; i++)
        facts.sums[i] = plan.shared ? plan.shared[i] : sums[i];
    if (plan.whole)
        read_distance_sums(task, facts.sums);
    set_coefficients(task, *task->decision, param, &task->descs[param], true, &facts);
}

/* Runs once a step. The parameters meanwhile read the decision's copy. */
EVS_INLINE void record_distance(const evs_prepare_task *task) {
    double sums[PRODIGY_SUMS];
    read_distance_sums(task, sums);
    const evs_distance next =
        next_distance(&task->hypers[task->distance_group], task->decision->distance, sums);
    *(double *)task->totals[EVS_TOTAL_D] = next.d;
    *(double *)task->totals[EVS_TOTAL_D_MAX] = next.d_max;
    *(double *)task->totals[EVS_TOTAL_D_HAT] = next.d_hat;
    *(double *)task->totals[EVS_TOTAL_D_NUMERATOR] = next.numerator;
    *(int64_t *)task->totals[EVS_TOTAL_K] = next.k;
}

#endif
