/* LAMB (You et al., 2020), as timm has it. Adam's update is scaled to the size of its tensor:
 *   u = (m / c1) / (sqrt(v / c2) + eps) + wd p;  p -= lr (|p| / |u|) u
 * Without a decay that ratio is 1, unless always_adapt. With caution (Liang et al., 2024), Adam's
 * part is 0 where it goes against g, and is divided by the share of the elements that are left. */
#ifndef EVS_MATH_RULES_LAMB_H
#define EVS_MATH_RULES_LAMB_H

#include "math/rules/adam_family.h"

enum { LAMB_INVERSE_C1 = ADAM_COEFFICIENTS, LAMB_RSQRT_C2, LAMB_CAUTION };
enum { LAMB_SUM_P, LAMB_SUM_U, LAMB_SUM_CROSS, LAMB_SUM_LEFT, LAMB_SUMS };

EVS_INLINE evs_schema lamb_schema(void) {
    evs_schema schema = two_moment_schema(
        "Lamb", EVS_OPTION(correct_bias) | EVS_OPTION(grad_averaging) | EVS_OPTION(trust_clip) |
                    EVS_OPTION(always_adapt) | EVS_OPTION(caution) |
                    EVS_OPTION(decoupled_weight_decay) | EVS_OPTION(max_lr));
    schema.tells_only_without = EVS_OPTION(caution);
    return schema;
}

/* The sums are of a + l2 p, where a is Adam's part, but the update is boost a + l2 p. */
EVS_INLINE double lamb_update_norm(const double *sums, double boost, double l2) {
    const double cross = 2 * (1 - boost) * boost * l2 * sums[LAMB_SUM_CROSS];
    const double decay = (1 - boost * boost) * l2 * l2 * sums[LAMB_SUM_P];
    return sqrt(fmax(boost * boost * sums[LAMB_SUM_U] + cross + decay, 0.0));
}

EVS_INLINE void lamb_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    const double lr = hyper->lr.value;
    adam_family_prepare(hyper, hyper->decoupled_weight_decay, c);
    if (!hyper->grad_averaging)
        c[ADAM_ONE_MINUS_BETA1] = 1;
    if (hyper->max_lr > 0)
        c[ADAM_DECAY] *= lr / hyper->max_lr;
    c[LAMB_INVERSE_C1] = hyper->correct_bias ? 1 / bias_correction(hyper->beta1, facts->t) : 1;
    c[LAMB_RSQRT_C2] = hyper->correct_bias ? 1 / sqrt(bias_correction(hyper->beta2, facts->t)) : 1;
    c[LAMB_CAUTION] = hyper->caution;
    if (!facts->reduced)
        return;
    const double boost =
        hyper->caution ? 1 / fmax(facts->sums[LAMB_SUM_LEFT] / facts->count, 1e-3) : 1;
    const double weight_norm = fabs(1 - c[ADAM_DECAY]) * sqrt(facts->sums[LAMB_SUM_P]);
    const double update_norm = lamb_update_norm(facts->sums, boost, c[ADAM_L2]);
    const bool adapts = hyper->weight_decay != 0 || hyper->always_adapt;
    double trust = adapts && weight_norm > 0 && update_norm > 0 ? weight_norm / update_norm : 1;
    if (hyper->trust_clip)
        trust = fmin(trust, 1.0);
    c[ADAM_STEP_SIZE] = lr * trust * boost;
    c[ADAM_DECAY] += lr * trust * c[ADAM_L2];
}

EVS_INLINE vreal lamb_direction(const real *c, vreal g, evs_moments *moments) {
    advance_moments(c, g, moments);
    const vreal root =
        vfma(vsqrt(moments->values[ADAM_V]), vsplat(c[LAMB_RSQRT_C2]), vsplat(c[ADAM_EPS]));
    const vreal a = c[LAMB_INVERSE_C1] * moments->values[ADAM_M] / root;
    return c[LAMB_CAUTION] != 0 ? vselect(a * g <= 0, vsplat(0), a) : a;
}

EVS_INLINE void lamb_reduce(const real *c, vreal p, vreal g, evs_moments *moments, vreal *sums) {
    const vreal a = lamb_direction(c, g, moments);
    const vreal u = with_l2(c[ADAM_L2], p, a);
    sums[LAMB_SUM_P] = vfma(p, p, sums[LAMB_SUM_P]);
    sums[LAMB_SUM_U] = vfma(u, u, sums[LAMB_SUM_U]);
    sums[LAMB_SUM_CROSS] = vfma(a, p, sums[LAMB_SUM_CROSS]);
    sums[LAMB_SUM_LEFT] = sums[LAMB_SUM_LEFT] + vselect(a != 0, vsplat(1), vsplat(0));
}

EVS_INLINE vreal lamb_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    return descend(moments, p, c[ADAM_DECAY], c[ADAM_STEP_SIZE], lamb_direction(c, g, moments));
}

#endif
