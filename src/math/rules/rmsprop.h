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
    schema.tells_update = true;
    schema.tells_only_with = EVS_OPTION(momentum);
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

/* A replay has the new p in g + wd p, which is then (1 - lr wd / root) times what it was. Where
 * that is near 0, the result is held to the most that v allows. */
EVS_INLINE vreal rmsprop_undo_decay(const real *c, vreal direction, vreal root, bool centered) {
    const real share = c[RMSPROP_GAIN] * (centered ? c[RMSPROP_KEEP] : 1);
    const vreal most = vsplat(1) / vsqrt(vsplat(share));
    const vreal before = direction * root / (root - c[RMSPROP_LR] * c[RMSPROP_L2]);
    return vselect(direction == 0, direction, vselect(vabs(before) < most, before, most));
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
    const vreal root = vsqrt(v) + c[RMSPROP_EPS];
    vreal direction = g / root;
    if (moments->replays && c[RMSPROP_L2] != 0)
        direction = rmsprop_undo_decay(c, direction, root, keeps(moments, RMSPROP_M));
    if (keeps(moments, RMSPROP_B))
        direction =
            advance(moments, RMSPROP_B, vfma(vsplat(c[RMSPROP_MOMENTUM]), x[RMSPROP_B], direction));
    return descend(moments, p, 0, c[RMSPROP_LR], direction);
}

#endif
