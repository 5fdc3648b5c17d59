/* The AdamW of Hugging Face's transformers before 4.50, and of MIOpen. Its eps is not bias
 * corrected, and the decay comes last:
 *   p -= S m / (sqrt(v) + eps);  p -= lr wd p,  with S = lr sqrt(c2) / c1 */
#ifndef EVS_MATH_RULES_TRANSFORMERS_ADAMW_H
#define EVS_MATH_RULES_TRANSFORMERS_ADAMW_H

#include "math/rules/adam_family.h"

EVS_INLINE evs_schema transformers_adamw_schema(void) {
    return adam_family_schema("TransformersAdamW",
                              EVS_OPTION(correct_bias) | EVS_OPTION(step_size));
}

EVS_INLINE void transformers_adamw_prepare(const evs_hyper *hyper, const evs_facts *facts,
                                           double *c) {
    const int64_t t = facts->t;
    adam_family_prepare(hyper, true, c);
    if (hyper->step_size >= 0)
        c[ADAM_STEP_SIZE] = hyper->step_size;
    else if (hyper->correct_bias)
        c[ADAM_STEP_SIZE] = hyper->lr.value * sqrt(bias_correction(hyper->beta2, t)) /
                            bias_correction(hyper->beta1, t);
    else
        c[ADAM_STEP_SIZE] = hyper->lr.value;
}

EVS_INLINE vreal transformers_adamw_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    advance_moments(c, g, moments);
    const vreal direction =
        moments->values[ADAM_M] / (vsqrt(moments->values[ADAM_V]) + c[ADAM_EPS]);
    const vreal moved = descend(moments, p, 0, c[ADAM_STEP_SIZE], direction);
    return c[ADAM_DECAY] == 0 ? moved
                              : vfma(vsplat(-c[ADAM_DECAY]), moments->replays ? p : moved, moved);
}

#endif
