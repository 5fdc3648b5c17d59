/* Adam (Kingma and Ba, 2015), with AMSGrad as an option (Reddi, Kale and Kumar, 2018):
 *   g += wd p;  p -= (lr / c1) m / (sqrt(v / c2) + eps) */
#ifndef EVS_MATH_RULES_ADAM_H
#define EVS_MATH_RULES_ADAM_H

#include "math/rules/adam_family.h"

enum { ADAM_RSQRT_C2 = ADAM_COEFFICIENTS, ADAM_CAUTIOUS_DECAY };

EVS_INLINE evs_schema adam_schema(void) {
    return adam_family_schema("Adam", EVS_OPTION(amsgrad));
}

EVS_INLINE void adam_prepare_with(const evs_hyper *hyper, int64_t t, bool decoupled, double *c) {
    adam_family_prepare(hyper, decoupled, c);
    c[ADAM_STEP_SIZE] = hyper->lr.value / bias_correction(hyper->beta1, t);
    c[ADAM_RSQRT_C2] = 1 / sqrt(bias_correction(hyper->beta2, t));
    c[ADAM_CAUTIOUS_DECAY] = hyper->cautious_decay;
}

EVS_INLINE void adam_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    adam_prepare_with(hyper, facts->t, false, c);
}

EVS_INLINE vreal adam_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    advance_moments(c, with_l2(c[ADAM_L2], p, g), moments);
    vreal v = moments->values[ADAM_V];
    if (keeps(moments, ADAM_MAX_V))
        v = advance(moments, ADAM_MAX_V, vmax(moments->values[ADAM_MAX_V], v));
    const vreal denominator = vfma(vsqrt(v), vsplat(c[ADAM_RSQRT_C2]), vsplat(c[ADAM_EPS]));
    return descend_with(c[ADAM_CAUTIOUS_DECAY], moments, p, c[ADAM_DECAY], c[ADAM_STEP_SIZE],
                        moments->values[ADAM_M] / denominator);
}

#endif
