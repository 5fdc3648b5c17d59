/* Lion (Chen et al., 2023):
 *   p = p (1 - lr wd) - lr sign(b1 m + (1 - b1) g);  m = b2 m + (1 - b2) g */
#ifndef EVS_MATH_RULES_LION_H
#define EVS_MATH_RULES_LION_H

#include "math/rules/descent.h"

enum {
    LION_LR,
    LION_DECAY,
    LION_BETA1,
    LION_ONE_MINUS_BETA1,
    LION_BETA2,
    LION_ONE_MINUS_BETA2,
    LION_CAUTIOUS_DECAY
};

EVS_INLINE evs_schema lion_schema(void) {
    evs_schema schema =
        new_schema("Lion", EVS_OPTION(beta1) | EVS_OPTION(beta2) | EVS_OPTION(cautious_decay));
    schema.moments[0] = EVS_MOMENT("exp_avg", EVS_SIGNED_MEAN);
    schema.tells_update = true;
    return schema;
}

EVS_INLINE void lion_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    (void)facts;
    c[LION_LR] = hyper->lr.value;
    c[LION_DECAY] = hyper->lr.value * hyper->weight_decay;
    c[LION_BETA1] = hyper->beta1;
    c[LION_ONE_MINUS_BETA1] = 1 - hyper->beta1;
    c[LION_BETA2] = hyper->beta2;
    c[LION_ONE_MINUS_BETA2] = 1 - hyper->beta2;
    c[LION_CAUTIOUS_DECAY] = hyper->cautious_decay;
}

EVS_INLINE vreal lion_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    const vreal m = moments->values[0];
    /* In a replay, some signs differ, but no size. */
    const vreal blend =
        moments->replays ? m : vfma(vsplat(c[LION_BETA1]), m, c[LION_ONE_MINUS_BETA1] * g);
    const vreal sign = vselect(blend > 0, vsplat(1), vselect(blend < 0, vsplat(-1), blend));
    advance(moments, 0, vfma(vsplat(c[LION_BETA2]), m, c[LION_ONE_MINUS_BETA2] * g));
    return descend_with(c[LION_CAUTIOUS_DECAY], moments, p, c[LION_DECAY], c[LION_LR], sign);
}

#endif
