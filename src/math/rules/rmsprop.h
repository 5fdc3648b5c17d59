/* RMSprop (Hinton, 2012), centered as an option (Graves, 2013), as PyTorch has it:
 *   g += wd p;  v = alpha v + (1 - alpha) g^2;  m = alpha m + (1 - alpha) g if centered, else 0
 *   b = momentum b + g / (sqrt(v - m^2) + eps);  p -= lr b */
#ifndef EVS_MATH_RULES_RMSPROP_H
#define EVS_MATH_RULES_RMSPROP_H

#include "math/rules/descent.h"

enum { RMSPROP_LR, RMSPROP_L2, RMSPROP_KEEP, RMSPROP_GAIN, RMSPROP_EPS, RMSPROP_MOMENTUM };
enum { RMSPROP_V, RMSPROP_B, RMSPROP_M };

EVS_INLINE evs_schema rmsprop_schema(void) {
    evs_schema schema = new_schema("RMSprop", EVS_OPTION(alpha) | EVS_OPTION(eps) |
                                                  EVS_OPTION(momentum) | EVS_OPTION(centered));
    schema.moments[RMSPROP_V] = EVS_MOMENT("square_avg", EVS_MEAN_OF_SQUARES);
    schema.moments[RMSPROP_B] =
        EVS_MOMENT_IF(EVS_OPTION(momentum), "momentum_buffer", EVS_SIGNED_MEAN);
    schema.moments[RMSPROP_M] = EVS_MOMENT_IF(EVS_OPTION(centered), "grad_avg", EVS_SIGNED_MEAN);
    schema.needs_f32 = EVS_OPTION(centered); /* v - m^2 cancels */
    return schema;
}

EVS_INLINE void rmsprop_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    (void)facts;
    c[RMSPROP_LR] = hyper->lr.value;
    c[RMSPROP_L2] = hyper->weight_decay;
    c[RMSPROP_KEEP] = hyper->alpha;
    c[RMSPROP_GAIN] = 1 - hyper->alpha;
    c[RMSPROP_EPS] = hyper->eps;
    c[RMSPROP_MOMENTUM] = hyper->momentum;
}

EVS_INLINE vreal rmsprop_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    vreal *x = moments->values;
    g = with_l2(c[RMSPROP_L2], p, g);
    vreal v =
        advance(moments, RMSPROP_V, vfma(c[RMSPROP_GAIN] * g, g, c[RMSPROP_KEEP] * x[RMSPROP_V]));
    if (keeps(moments, RMSPROP_M)) {
        advance(moments, RMSPROP_M, vfma(vsplat(c[RMSPROP_GAIN]), g - x[RMSPROP_M], x[RMSPROP_M]));
        /* Under a steady gradient, rounding would take it below 0. */
        v = vmax(vfma(-x[RMSPROP_M], x[RMSPROP_M], v), REAL_EPSILON * v);
    }
    vreal direction = g / (vsqrt(v) + c[RMSPROP_EPS]);
    if (keeps(moments, RMSPROP_B))
        direction =
            advance(moments, RMSPROP_B, vfma(vsplat(c[RMSPROP_MOMENTUM]), x[RMSPROP_B], direction));
    return descend(moments, p, 0, c[RMSPROP_LR], direction);
}

#endif
