/* SGD with momentum, as PyTorch has it. The buffer starts as the first gradient, undamped:
 *   g += wd p;  b = momentum b + (1 - dampening) g;  p -= lr (g + momentum b if nesterov, else b)
 */
#ifndef EVS_MATH_RULES_SGD_H
#define EVS_MATH_RULES_SGD_H

#include "math/rules/descent.h"

enum { SGD_LR, SGD_L2, SGD_MOMENTUM, SGD_KEEP, SGD_GAIN, SGD_NESTEROV };

EVS_INLINE evs_schema sgd_schema(void) {
    evs_schema schema =
        new_schema("SGD", EVS_OPTION(momentum) | EVS_OPTION(nesterov) | EVS_OPTION(dampening));
    schema.moments[0] = EVS_MOMENT_IF(EVS_OPTION(momentum), "momentum_buffer", EVS_SIGNED_MEAN);
    schema.tells_update = true;
    schema.tells_only_with = EVS_OPTION(momentum);
    schema.tells_only_without = EVS_OPTION(nesterov);
    return schema;
}

EVS_INLINE void sgd_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    const int64_t t = facts->t;
    c[SGD_LR] = hyper->lr.value;
    c[SGD_L2] = hyper->weight_decay;
    c[SGD_MOMENTUM] = hyper->momentum;
    c[SGD_KEEP] = t == 1 ? 0 : hyper->momentum;
    c[SGD_GAIN] = t == 1 ? 1 : 1 - hyper->dampening;
    c[SGD_NESTEROV] = hyper->nesterov;
}

EVS_INLINE vreal sgd_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    g = with_l2(c[SGD_L2], p, g);
    if (keeps(moments, 0)) {
        const vreal buffer =
            advance(moments, 0, vfma(vsplat(c[SGD_KEEP]), moments->values[0], c[SGD_GAIN] * g));
        g = c[SGD_NESTEROV] != 0 ? vfma(vsplat(c[SGD_MOMENTUM]), buffer, g) : buffer;
    }
    return descend(moments, p, 0, c[SGD_LR], g);
}

#endif
