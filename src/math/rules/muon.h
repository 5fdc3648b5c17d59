/* Muon (Jordan et al., 2024), as PyTorch has it:
 *   b = momentum b + (1 - momentum) g;  U = (1 - momentum) g + momentum b if nesterov, else b
 *   p = p (1 - lr wd) - lr f(shape) orthogonalised(U) */
#ifndef EVS_MATH_RULES_MUON_H
#define EVS_MATH_RULES_MUON_H

#include "math/rules/descent.h"

enum {
    MUON_LR,
    MUON_DECAY,
    MUON_MOMENTUM,
    MUON_GAIN,
    MUON_NESTEROV,
    MUON_ADJUSTMENT,
    MUON_CAUTIOUS_DECAY
};

/* NorMuon's state, and the buffer in linear codes. */
#define MUON_ROW_MEANS "second_momentum_buffer"
#define MUON_LINEAR(ending) "momentum_buffer_linear" ending

EVS_INLINE evs_schema muon_schema(void) {
    evs_schema schema =
        new_schema("Muon", EVS_OPTION(momentum) | EVS_OPTION(nesterov) | EVS_OPTION(eps) |
                               EVS_OPTION(flatten) | EVS_OPTION(lr_adjustment) |
                               EVS_OPTION(ns_steps) | EVS_OPTION(ns_a) | EVS_OPTION(ns_b) |
                               EVS_OPTION(ns_c) | EVS_OPTION(ns_schedule) |
                               EVS_OPTION(polar_express) | EVS_OPTION(normuon_beta2) |
                               EVS_OPTION(split) | EVS_OPTION(stack) | EVS_OPTION(cautious_decay));
    schema.moments[0] = EVS_MOMENT_IF(EVS_OPTION(momentum), "momentum_buffer", EVS_SIGNED_MEAN);
    schema.tells_update = true;
    return schema;
}

EVS_INLINE void muon_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    (void)facts;
    c[MUON_LR] = hyper->lr.value;
    c[MUON_DECAY] = hyper->lr.value * hyper->weight_decay;
    c[MUON_MOMENTUM] = hyper->momentum;
    c[MUON_GAIN] = 1 - hyper->momentum;
    c[MUON_NESTEROV] = hyper->nesterov;
    c[MUON_ADJUSTMENT] = hyper->lr_adjustment;
    c[MUON_CAUTIOUS_DECAY] = hyper->cautious_decay;
}

/* Returns U. Its orthogonalising is no formula over a vector, so the update has two halves. */
EVS_INLINE vreal muon_direction(const real *c, vreal g, vreal *buffer) {
    const vreal fresh = c[MUON_GAIN] * g;
    *buffer = vfma(vsplat(c[MUON_MOMENTUM]), *buffer, fresh);
    return c[MUON_NESTEROV] != 0 ? vfma(vsplat(c[MUON_MOMENTUM]), *buffer, fresh) : *buffer;
}

EVS_INLINE vreal muon_finish(const real *c, vreal p, vreal direction, const evs_moments *moments) {
    return descend_with(c[MUON_CAUTIOUS_DECAY], moments, p, c[MUON_DECAY], c[MUON_LR], direction);
}

#endif
