/* The list of update rules. math/rules/rule.h says what each must define. */
#ifndef EVS_MATH_RULES_LIST_H
#define EVS_MATH_RULES_LIST_H

#include "math/rules/adam.h"
#include "math/rules/adamw.h"
#include "math/rules/lion.h"
#include "math/rules/muon.h"
#include "math/rules/radam.h"
#include "math/rules/sgd.h"
#include "math/rules/transformers_adamw.h"

#define EVS_FORMULAS(X)                                                                            \
    X(EVS_ADAM, adam)                                                                              \
    X(EVS_TRANSFORMERS_ADAMW, transformers_adamw)                                                  \
    X(EVS_RADAM, radam)                                                                            \
    X(EVS_SGD, sgd)                                                                                \
    X(EVS_LION, lion)                                                                              \
    X(EVS_MUON, muon)

/* AdamW has no formula of its own, which spares every kernel a copy of Adam's. */
#define EVS_RULES(X) X(EVS_ADAMW, adamw) EVS_FORMULAS(X)

EVS_INLINE evs_rule formula_of(evs_rule rule) {
    return rule == EVS_ADAMW ? EVS_ADAM : rule;
}

/* An unknown rule has no name. */
EVS_INLINE evs_rule_traits rule_traits(evs_rule rule) {
#define EVS_CASE(value, name)                                                                      \
    if (rule == (value))                                                                           \
        return name##_traits();
    EVS_RULES(EVS_CASE)
#undef EVS_CASE
    const evs_rule_traits unknown = {NULL, 0, 0, {{NULL, NULL, NULL}}};
    return unknown;
}

EVS_INLINE int count_moments(const evs_group *group) {
    return rule_traits(group->rule).moments + (group->amsgrad || group->momentum != 0);
}

/* group->lr.value holds the learning rate, wherever it came from. */
EVS_INLINE void rule_prepare(const evs_group *group, int64_t t, double *c) {
#define EVS_CASE(value, name)                                                                      \
    if (group->rule == (value))                                                                    \
        name##_prepare(group, t, c);
    EVS_RULES(EVS_CASE)
#undef EVS_CASE
}

/* The check of the count lets a kernel drop the formulas that can't occur. */
EVS_INLINE vreal rule_update(evs_rule formula, const real *c, vreal p, vreal g,
                             evs_moments *moments) {
#define EVS_CASE(value, name)                                                                      \
    if (formula == (value) && moments->count >= name##_traits().moments)                           \
        return name##_update(c, p, g, moments);
    EVS_FORMULAS(EVS_CASE)
#undef EVS_CASE
    return p;
}

#endif
