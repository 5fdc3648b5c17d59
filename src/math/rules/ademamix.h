/* AdEMAMix (Pagliardini, Ablin and Grangier, 2024): AdamW, and a slow mean s of the gradient.
 *   s = b3 s + (1 - b3) g;  p = p (1 - lr wd) - lr (m / c1 + alpha s) / (sqrt(v / c2) + eps)
 * alpha may grow linearly from 0, and b3 from b1 so that its half-life grows linearly. */
#ifndef EVS_MATH_RULES_ADEMAMIX_H
#define EVS_MATH_RULES_ADEMAMIX_H

#include "math/elementary.h"
#include "math/rules/adam_family.h"

enum {
    ADEMAMIX_INVERSE_C1 = ADAM_COEFFICIENTS,
    ADEMAMIX_RSQRT_C2,
    ADEMAMIX_ALPHA,
    ADEMAMIX_ONE_MINUS_BETA3
};

enum { ADEMAMIX_SLOW = ADAM_V + 1 };

EVS_INLINE evs_schema ademamix_schema(void) {
    evs_schema schema =
        two_moment_schema("AdEMAMix", EVS_OPTION(beta3) | EVS_OPTION(alpha) | EVS_OPTION(t_alpha) |
                                          EVS_OPTION(t_beta3));
    schema.moments[ADEMAMIX_SLOW] = EVS_MOMENT("exp_avg_slow", EVS_SLOW_MEAN);
    return schema;
}

/* -1 / ln(beta), which is 0 for a beta of 0. */
EVS_INLINE double time_constant(double beta) {
    return beta >= DBL_MIN ? -1 / portable_log(beta) : 0;
}

EVS_INLINE double ademamix_beta3(const evs_hyper *hyper, double t) {
    if (t >= hyper->t_beta3 || hyper->beta3 <= hyper->beta1)
        return hyper->beta3;
    const double done = t / hyper->t_beta3;
    return portable_exp(
        -1 / ((1 - done) * time_constant(hyper->beta1) + done * time_constant(hyper->beta3)));
}

EVS_INLINE void ademamix_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    const int64_t t = facts->t;
    const double now = (double)t;
    adam_family_prepare(hyper, true, c);
    c[ADAM_STEP_SIZE] = hyper->lr.value;
    c[ADEMAMIX_INVERSE_C1] = 1 / bias_correction(hyper->beta1, t);
    c[ADEMAMIX_RSQRT_C2] = 1 / sqrt(bias_correction(hyper->beta2, t));
    c[ADEMAMIX_ALPHA] = now < hyper->t_alpha ? now * hyper->alpha / hyper->t_alpha : hyper->alpha;
    c[ADEMAMIX_ONE_MINUS_BETA3] = 1 - ademamix_beta3(hyper, now);
}

EVS_INLINE vreal ademamix_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    vreal *x = moments->values;
    advance_moments(c, g, moments);
    /* b3 itself, in f32, would put its horizon off by up to a few in ten thousand. */
    advance(moments, ADEMAMIX_SLOW,
            vfma(vsplat(c[ADEMAMIX_ONE_MINUS_BETA3]), g - x[ADEMAMIX_SLOW], x[ADEMAMIX_SLOW]));
    const vreal mix =
        vfma(vsplat(c[ADEMAMIX_ALPHA]), x[ADEMAMIX_SLOW], c[ADEMAMIX_INVERSE_C1] * x[ADAM_M]);
    const vreal root = vfma(vsqrt(x[ADAM_V]), vsplat(c[ADEMAMIX_RSQRT_C2]), vsplat(c[ADAM_EPS]));
    return descend(moments, p, c[ADAM_DECAY], c[ADAM_STEP_SIZE], mix / root);
}

#endif
