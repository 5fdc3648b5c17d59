/* AdamW (Loshchilov and Hutter, 2019): Adam, with the decay on the weight and not in g.
 * Only its coefficients differ, so it runs Adam's update:
 *   p = p (1 - lr wd) - (lr / c1) m / (sqrt(v / c2) + eps) */
#ifndef EVS_MATH_RULES_ADAMW_H
#define EVS_MATH_RULES_ADAMW_H

#include "math/rules/adam.h"

EVS_INLINE evs_schema adamw_schema(void) {
    return adam_family_schema("AdamW", EVS_OPTION(amsgrad) | EVS_OPTION(cautious_decay));
}

EVS_INLINE void adamw_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    adam_prepare_with(hyper, facts->t, true, c);
}

#endif
