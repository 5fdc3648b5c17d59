/* Prodigy (Mishchenko and Defazio, 2024), as the package prodigyopt has it. It is Adam on d g with
 * the step size S = lr d, where d estimates the distance from the first weights p0 to a solution:
 *   s = b3 s + (d / d0) S g;  numerator = b3 numerator + (d / d0) S sum(g (p0 - p))
 *   d' = max(d, d_coef numerator / sum|s|);  p = p (1 - S wd) - S m / (sqrt(v) + d' eps)
 * Both sums are over all tensors. */
#ifndef EVS_MATH_RULES_PRODIGY_H
#define EVS_MATH_RULES_PRODIGY_H

#include "math/rules/adam_family.h"

enum { PRODIGY_D = ADAM_COEFFICIENTS, PRODIGY_BETA3, PRODIGY_S_GAIN, PRODIGY_PROGRESS_GAIN };
enum { PRODIGY_S = ADAM_V + 1 };
enum { PRODIGY_SUM_PROGRESS, PRODIGY_SUM_S, PRODIGY_SUMS };

/* They steer the one d. */
#define PRODIGY_WHOLE_OPTIONS                                                                      \
    (EVS_OPTION(beta3) | EVS_OPTION(d0) | EVS_OPTION(d_coef) | EVS_OPTION(growth_rate))

EVS_INLINE evs_schema prodigy_schema(void) {
    evs_schema schema = two_moment_schema(
        "Prodigy", PRODIGY_WHOLE_OPTIONS | EVS_OPTION(correct_bias) |
                       EVS_OPTION(decoupled_weight_decay) | EVS_OPTION(safeguard_warmup));
    schema.moments[ADAM_M].added_by = EVS_OPTION(beta1);
    schema.moments[PRODIGY_S] = EVS_MOMENT("s", EVS_SLOW_MEAN);
    schema.origin = "p0";
    schema.needs_range = true;
    schema.whole_options = PRODIGY_WHOLE_OPTIONS;
    schema.tells_only_with = EVS_OPTION(beta1);
    return schema;
}

/* Without a gradient or a learning rate, nothing is learnt of the distance. */
EVS_INLINE evs_distance next_distance(const evs_hyper *hyper, evs_distance now,
                                      const double *sums) {
    if (sums[PRODIGY_SUM_S] == 0)
        return now;
    now.numerator = hyper->beta3 * now.numerator + sums[PRODIGY_SUM_PROGRESS];
    now.d_hat = hyper->d_coef * now.numerator / sums[PRODIGY_SUM_S];
    if (now.d == hyper->d0) /* its first rise has no limit */
        now.d = fmax(now.d, now.d_hat);
    now.d_max = fmax(now.d_max, now.d_hat);
    now.d = fmin(now.d_max, now.d * hyper->growth_rate);
    now.k += now.k < INT64_MAX;
    return now;
}

EVS_INLINE void prodigy_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    if (hyper->lr.value <= 0 || (facts->reduced && facts->sums[PRODIGY_SUM_S] == 0)) {
        c[ADAM_BETA1] = c[ADAM_BETA2] = c[PRODIGY_BETA3] = c[ADAM_EPS] = 1; /* all stays */
        return;
    }
    const double d = facts->distance.d;
    const double next = next_distance(hyper, facts->distance, facts->sums).d;
    const int64_t t = min_i64(facts->distance.k, INT64_MAX - 1) + 1;
    double size = d * hyper->lr.value;
    if (hyper->correct_bias)
        size *= sqrt(bias_correction(hyper->beta2, t)) / bias_correction(hyper->beta1, t);
    adam_family_prepare(hyper, hyper->decoupled_weight_decay, c);
    /* A d g below this has a square that f32 loses. */
    c[ADAM_EPS] = fmax(next * hyper->eps, facts->weight == EVS_F64 ? DBL_MIN : 0x1p-58);
    c[ADAM_STEP_SIZE] = hyper->beta1 == 0 ? size * next / d : size; /* m is then d' g */
    c[ADAM_DECAY] = hyper->decoupled_weight_decay ? size * hyper->weight_decay : 0;
    c[PRODIGY_D] = d;
    c[PRODIGY_BETA3] = hyper->beta3;
    c[PRODIGY_PROGRESS_GAIN] = d / hyper->d0 * size;
    c[PRODIGY_S_GAIN] = d / hyper->d0 * (hyper->safeguard_warmup ? d : size);
}

EVS_INLINE vreal prodigy_next_s(const real *c, vreal g, const evs_moments *moments) {
    return vfma(vsplat(c[PRODIGY_BETA3]), moments->values[PRODIGY_S], c[PRODIGY_S_GAIN] * g);
}

EVS_INLINE void prodigy_reduce(const real *c, vreal p, vreal g, evs_moments *moments, vreal *sums) {
    g = with_l2(c[ADAM_L2], p, g);
    sums[PRODIGY_SUM_PROGRESS] =
        vfma(c[PRODIGY_PROGRESS_GAIN] * g, moments->origin - p, sums[PRODIGY_SUM_PROGRESS]);
    sums[PRODIGY_SUM_S] = vfma(vsplat((real)(c[PRODIGY_D] != 0)),
                               vabs(prodigy_next_s(c, g, moments)), sums[PRODIGY_SUM_S]);
}

EVS_INLINE vreal prodigy_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    vreal *x = moments->values;
    g = with_l2(c[ADAM_L2], p, g);
    advance(moments, PRODIGY_S, prodigy_next_s(c, g, moments));
    advance_moments(c, c[PRODIGY_D] * g, moments);
    return descend(moments, p, c[ADAM_DECAY], c[ADAM_STEP_SIZE],
                   x[ADAM_M] / (vsqrt(x[ADAM_V]) + c[ADAM_EPS]));
}

#endif
