/* StableAdamW (Wortsman et al., 2023), as optimi has it. The betas carry the bias correction, and a
 * tensor whose v is out of date gets a smaller step. It runs Adam's update:
 *   S = lr / max(1, sqrt(mean(g^2 / max(v, eps^2))));  p = p (1 - S wd) - S m / (sqrt(v) + eps) */
#ifndef EVS_MATH_RULES_STABLE_ADAMW_H
#define EVS_MATH_RULES_STABLE_ADAMW_H

#include "math/rules/adam.h"

enum { STABLE_ADAMW_LEAST_V = ADAM_CAUTIOUS_DECAY + 1 };
enum { STABLE_ADAMW_SUM_RATIO, STABLE_ADAMW_SUMS };

EVS_INLINE evs_schema stable_adamw_schema(void) {
    return two_moment_schema("StableAdamW", EVS_OPTION(max_lr));
}

EVS_INLINE void stable_adamw_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    const double size = hyper->lr.value / fmax(1.0, root_mean(facts, STABLE_ADAMW_SUM_RATIO));
    c[ADAM_ONE_MINUS_BETA1] = (1 - hyper->beta1) / bias_correction(hyper->beta1, facts->t);
    c[ADAM_ONE_MINUS_BETA2] = (1 - hyper->beta2) / bias_correction(hyper->beta2, facts->t);
    c[ADAM_BETA1] = 1 - c[ADAM_ONE_MINUS_BETA1];
    c[ADAM_BETA2] = 1 - c[ADAM_ONE_MINUS_BETA2];
    c[ADAM_RSQRT_C2] = 1;
    c[ADAM_EPS] = hyper->eps;
    c[ADAM_STEP_SIZE] = size;
    c[ADAM_DECAY] = (hyper->max_lr > 0 ? size / hyper->max_lr : size) * hyper->weight_decay;
    c[STABLE_ADAMW_LEAST_V] =
        fmax(hyper->eps * hyper->eps, facts->weight == EVS_F64 ? DBL_MIN : FLT_MIN);
}

EVS_INLINE void stable_adamw_reduce(const real *c, vreal p, vreal g, evs_moments *moments,
                                    vreal *sums) {
    (void)p;
    advance_moments(c, g, moments);
    const vreal v = vmax(moments->values[ADAM_V], vsplat(c[STABLE_ADAMW_LEAST_V]));
    sums[STABLE_ADAMW_SUM_RATIO] = sums[STABLE_ADAMW_SUM_RATIO] + g * g / v;
}

#endif
