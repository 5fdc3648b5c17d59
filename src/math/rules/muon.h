/* Muon (Jordan et al., 2024), as PyTorch has it:
 *   b = momentum b + (1 - momentum) g;  U = (1 - momentum) g + momentum b if nesterov, else b
 *   p = p (1 - lr wd) - lr f(shape) orthogonalised(U) */
#ifndef EVS_MATH_RULES_MUON_H
#define EVS_MATH_RULES_MUON_H

#include "math/rules/descent.h"

enum { MUON_LR, MUON_DECAY, MUON_MOMENTUM, MUON_GAIN, MUON_NESTEROV, MUON_ADJUSTMENT };

EVS_INLINE evs_rule_traits muon_traits(void) {
    const evs_rule_traits traits = {"Muon",
                                    EVS_HAS_MOMENTUM | EVS_HAS_EPS | EVS_HAS_MATRICES,
                                    0,
                                    {EVS_MOMENT("momentum_buffer")}};
    return traits;
}

EVS_INLINE void muon_prepare(const evs_group *group, int64_t t, double *c) {
    (void)t;
    c[MUON_LR] = group->lr.value;
    c[MUON_DECAY] = group->lr.value * group->weight_decay;
    c[MUON_MOMENTUM] = group->momentum;
    c[MUON_GAIN] = 1 - group->momentum;
    c[MUON_NESTEROV] = group->nesterov;
    c[MUON_ADJUSTMENT] = group->lr_adjustment;
}

/* Returns U, not a weight. */
EVS_INLINE vreal muon_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    vreal *buffer = moments->values;
    (void)p;
    const vreal fresh = c[MUON_GAIN] * g;
    *buffer = vfma(vsplat(c[MUON_MOMENTUM]), *buffer, fresh);
    return c[MUON_NESTEROV] != 0 ? vfma(vsplat(c[MUON_MOMENTUM]), *buffer, fresh) : *buffer;
}

EVS_INLINE vreal muon_finish(const real *c, vreal p, vreal direction) {
    return descend(p, c[MUON_DECAY], c[MUON_LR], direction);
}

#endif
