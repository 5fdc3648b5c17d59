/* SGD with momentum, as PyTorch has it. The buffer starts as the first gradient, undamped:
 *   g += wd p;  b = momentum b + (1 - dampening) g;  p -= lr (g + momentum b if nesterov, else b)
 */
#ifndef EVS_MATH_RULES_SGD_H
#define EVS_MATH_RULES_SGD_H

#include "math/rules/descent.h"

enum { SGD_LR, SGD_L2, SGD_MOMENTUM, SGD_KEEP, SGD_GAIN, SGD_NESTEROV };

EVS_INLINE evs_rule_traits sgd_traits(void) {
    const evs_rule_traits traits = {
        "SGD", EVS_HAS_MOMENTUM | EVS_HAS_DAMPENING, 0, {EVS_MOMENT("momentum_buffer")}};
    return traits;
}

EVS_INLINE void sgd_prepare(const evs_group *group, int64_t t, double *c) {
    c[SGD_LR] = group->lr.value;
    c[SGD_L2] = group->weight_decay;
    c[SGD_MOMENTUM] = group->momentum;
    c[SGD_KEEP] = t == 1 ? 0 : group->momentum;
    c[SGD_GAIN] = t == 1 ? 1 : 1 - group->dampening;
    c[SGD_NESTEROV] = group->nesterov;
}

EVS_INLINE vreal sgd_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    vreal *buffer = moments->values;
    g = with_l2(c[SGD_L2], p, g);
    if (moments->count > 0) {
        *buffer = vfma(vsplat(c[SGD_KEEP]), *buffer, c[SGD_GAIN] * g);
        g = c[SGD_NESTEROV] != 0 ? vfma(vsplat(c[SGD_MOMENTUM]), *buffer, g) : *buffer;
    }
    return descend(p, 0, c[SGD_LR], g);
}

#endif
