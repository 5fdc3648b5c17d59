/* What is worked out once for each parameter and step, in f64: its count and its coefficients. */
#ifndef EVS_MATH_STEP_PREPARE_H
#define EVS_MATH_STEP_PREPARE_H

#include "math/rules/list.h"
#include "math/step/record_step.h"
#include "math/storage/noise_key.h"
#include "math/storage/underflow.h"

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

EVS_INLINE bool all_aligned(const evs_param_desc *desc, const void *grad, const void *origin) {
    uintptr_t addresses = (uintptr_t)grad | (uintptr_t)origin;
    EVS_UNROLL
    for (int slot = 0; slot < EVS_SLOT_GRAD; slot++)
        if (is_elementwise(slot))
            addresses |= (uintptr_t)desc->data[slot];
    return vector_aligned((const void *)addresses, 16); /* NOLINT(performance-no-int-to-ptr) */
}

/* `facts` has what only the caller knows. The parameter's numbers change only if it is updated. */
EVS_INLINE void set_coefficients(const evs_prepare_task *task, evs_decision decision, int64_t param,
                                 const evs_param_desc *desc, bool update, evs_facts *facts) {
    double *numbers[EVS_MAX_NUMBERS];
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_NUMBERS; i++) {
        numbers[i] = update && task->sides
                         ? (double *)side_data(&task->sides[param], EVS_SLOT_NUMBER + i)
                         : NULL;
        facts->numbers[i] = numbers[i] ? *numbers[i] : 0;
    }
    facts->weight = desc->format.weight;
    facts->distance = decision.distance;

    evs_hyper hyper = task->hypers[desc->group];
    const bool wide = desc->format.weight == EVS_F64;
    const evs_underflow underflow =
        handle_underflow(hyper.eps, hyper.beta2, wide, desc->format.moments == EVS_MOMENTS_BF16);
    double c[EVS_COEFFICIENTS] = {0};
    c[EVS_LEAST_SQUARE] = underflow.least_square;
    hyper.eps = underflow.eps;
    hyper.lr.value = read_scalar(hyper.lr);
    rule_prepare(&hyper, facts, c);
    c[EVS_GRAD_SHIFT] = range_shift(decision.factor);
    c[EVS_GRAD_FACTOR] = (hyper.maximize ? -decision.factor : decision.factor) / c[EVS_GRAD_SHIFT];
    c[EVS_AVERAGE_GAIN] = 1 - hyper.ema_decay;

    evs_param_step *step = &task->steps[param];
    EVS_UNROLL
    for (int i = 0; i < EVS_COEFFICIENTS; i++) {
        if (wide)
            step->coefficients.f64[i] = c[i];
        else
            step->coefficients.f32[i] = (float)c[i];
    }
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_NUMBERS; i++)
        if (numbers[i])
            *numbers[i] = facts->numbers[i];
}

EVS_INLINE evs_facts facts_at(int64_t t) {
    const evs_facts facts = {t, EVS_F32, {0}, {0, 0, 0, 0, 0}, false, {0}, 0};
    return facts;
}

EVS_INLINE void prepare_param(const evs_prepare_task *task, evs_decision decision, int64_t param,
                              const evs_param_desc *desc) {
    evs_param_step *step = &task->steps[param];
    void *grad = task->grads[param];
    const void *origin = task->sides ? side_data(&task->sides[param], EVS_SLOT_ORIGIN) : NULL;
    const bool update = grad && !decision.skip && !skips_tensor(task, param);
    step->grad = grad;
    step->update = update;
    step->zero_grad = grad && task->zero_grads;
    step->plain = update && all_aligned(desc, grad, origin) && range_shift(decision.factor) == 1;
    if (update && task->has_sums)
        task->journal.applied[param] = unscaled_sum(task, decision, param);
    /* Without a gradient or an output, nothing of it is touched: its memory may be gone. */
    if (!grad && !desc->format.outputs)
        return;

    const evs_hyper *hyper = &task->hypers[desc->group];
    const uint64_t seed = hyper->seed;
    const evs_rule rule = hyper->rule;
    const int64_t own_t = count_step(desc, update && task->advance_counts);
    evs_facts facts = facts_at(task->t ? task->t : own_t);
    set_coefficients(task, decision, param, desc, update, &facts);
    step->t = facts.t;
    step->noise_key = noise_key(seed, desc->id, facts.t, desc->offset);
    step->formula = formula_of(rule);
}

#endif
