/* Adagrad (Duchi, Hazan and Singer, 2011). It is RMSprop that never forgets, and runs that update:
 *   g += wd p;  s += g^2;  p -= lr / (1 + (t - 1) lr_decay) g / (sqrt(s) + eps) */
#ifndef EVS_MATH_RULES_ADAGRAD_H
#define EVS_MATH_RULES_ADAGRAD_H

#include "math/rules/rmsprop.h"

EVS_INLINE evs_schema adagrad_schema(void) {
    evs_schema schema = new_schema("Adagrad", EVS_OPTION(eps) | EVS_OPTION(lr_decay) |
                                                  EVS_OPTION(initial_accumulator_value));
    schema.moments[RMSPROP_V] = EVS_MOMENT("sum", EVS_MEAN_OF_SQUARES);
    schema.moments[RMSPROP_V].starts_as = EVS_OPTION(initial_accumulator_value);
    schema.needs_range = true;
    return schema;
}

EVS_INLINE void adagrad_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    c[RMSPROP_LR] = hyper->lr.value / (1 + (double)(facts->t - 1) * hyper->lr_decay);
    c[RMSPROP_L2] = hyper->weight_decay;
    c[RMSPROP_KEEP] = c[RMSPROP_GAIN] = 1;
    c[RMSPROP_EPS] = hyper->eps;
}

#endif
