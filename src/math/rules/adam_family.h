/* The pieces that Adam and its relatives share. */
#ifndef EVS_MATH_RULES_ADAM_FAMILY_H
#define EVS_MATH_RULES_ADAM_FAMILY_H

#include "math/rules/descent.h"

/* Coefficients. A rule numbers its own from ADAM_COEFFICIENTS. */
enum {
    ADAM_BETA1,
    ADAM_ONE_MINUS_BETA1,
    ADAM_BETA2,
    ADAM_ONE_MINUS_BETA2,
    ADAM_EPS,
    ADAM_STEP_SIZE,
    ADAM_L2,    /* weight decay through the gradient: wd */
    ADAM_DECAY, /* weight decay on the weight: lr wd */
    ADAM_COEFFICIENTS
};

enum { ADAM_M, ADAM_V, ADAM_MAX_V };

#define ADAM_OPTIONS (EVS_OPTION(beta1) | EVS_OPTION(beta2) | EVS_OPTION(eps))

EVS_INLINE evs_schema two_moment_schema(const char *title, evs_options options) {
    evs_schema schema = new_schema(title, ADAM_OPTIONS | options);
    schema.moments[ADAM_M] = EVS_MOMENT("exp_avg", EVS_SIGNED_MEAN);
    schema.moments[ADAM_V] = EVS_MOMENT("exp_avg_sq", EVS_MEAN_OF_SQUARES);
    schema.tells_update = true;
    return schema;
}

EVS_INLINE evs_schema adam_family_schema(const char *title, evs_options options) {
    evs_schema schema = two_moment_schema(title, options);
    schema.moments[ADAM_MAX_V] =
        EVS_MOMENT_IF(EVS_OPTION(amsgrad), "max_exp_avg_sq", EVS_MEAN_OF_SQUARES);
    return schema;
}

EVS_INLINE void adam_family_prepare(const evs_hyper *hyper, bool decoupled, double *c) {
    c[ADAM_BETA1] = hyper->beta1;
    c[ADAM_ONE_MINUS_BETA1] = 1 - hyper->beta1;
    c[ADAM_BETA2] = hyper->beta2;
    c[ADAM_ONE_MINUS_BETA2] = 1 - hyper->beta2;
    c[ADAM_EPS] = hyper->eps;
    c[ADAM_L2] = decoupled ? 0 : hyper->weight_decay;
    c[ADAM_DECAY] = decoupled ? hyper->lr.value * hyper->weight_decay : 0;
}

/* m = b1 m + (1 - b1) g and v = b2 v + (1 - b2) g^2 */
EVS_INLINE void advance_moments(const real *c, vreal g, evs_moments *moments) {
    const vreal *x = moments->values;
    advance(moments, ADAM_M, vfma(vsplat(c[ADAM_BETA1]), x[ADAM_M], c[ADAM_ONE_MINUS_BETA1] * g));
    advance(moments, ADAM_V, vfma(c[ADAM_ONE_MINUS_BETA2] * g, g, c[ADAM_BETA2] * x[ADAM_V]));
}

#endif
