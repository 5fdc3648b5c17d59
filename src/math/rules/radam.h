/* RAdam (Liu et al., 2020). r estimates how many gradients v stands for, and tends to R. Until
 * r > 5 the step is plain momentum; from then on it is Adam's, damped by k:
 *   p -= lr (m / c1) k sqrt(c2) / (sqrt(v) + eps) */
#ifndef EVS_MATH_RULES_RADAM_H
#define EVS_MATH_RULES_RADAM_H

#include "math/rules/adam_family.h"

enum { RADAM_RECTIFIED = ADAM_COEFFICIENTS };

EVS_INLINE evs_schema radam_schema(void) {
    return adam_family_schema("RAdam", EVS_OPTION(decoupled_weight_decay));
}

EVS_INLINE void radam_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    const int64_t t = facts->t;
    adam_family_prepare(hyper, hyper->decoupled_weight_decay, c);
    const double c2 = bias_correction(hyper->beta2, t);
    const double limit = 2 / (1 - hyper->beta2) - 1;
    const double r = limit - 2 * (double)t * (1 - c2) / c2;
    c[RADAM_RECTIFIED] = r > 5;
    c[ADAM_STEP_SIZE] = hyper->lr.value / bias_correction(hyper->beta1, t);
    if (r > 5)
        c[ADAM_STEP_SIZE] *= sqrt(c2 * (r - 4) * (r - 2) * limit / ((limit - 4) * (limit - 2) * r));
}

EVS_INLINE vreal radam_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    advance_moments(c, with_l2(c[ADAM_L2], p, g), moments);
    vreal direction = moments->values[ADAM_M];
    if (c[RADAM_RECTIFIED] != 0)
        direction = direction / (vsqrt(moments->values[ADAM_V]) + c[ADAM_EPS]);
    return descend(moments, p, c[ADAM_DECAY], c[ADAM_STEP_SIZE], direction);
}

#endif
