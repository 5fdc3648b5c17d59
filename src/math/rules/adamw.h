/* AdamW (Loshchilov and Hutter, 2019): Adam, with the decay on the weight and not in g.
 * Only its coefficients differ, so it runs Adam's update:
 *   p = p (1 - lr wd) - (lr / c1) m / (sqrt(v / c2) + eps) */
#ifndef EVS_MATH_RULES_ADAMW_H
#define EVS_MATH_RULES_ADAMW_H

#include "math/rules/adam.h"

EVS_INLINE evs_rule_traits adamw_traits(void) {
    return adam_family_traits("AdamW", EVS_HAS_AMSGRAD);
}

EVS_INLINE void adamw_prepare(const evs_group *group, int64_t t, double *c) {
    adam_prepare_with(group, t, true, c);
}

#endif
