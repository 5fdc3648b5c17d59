/* The list of update rules. rule.h says what each must define. */
#ifndef EVS_MATH_RULES_LIST_H
#define EVS_MATH_RULES_LIST_H

#include "math/rules/adam.h"
#include "math/rules/adamw.h"
#include "math/rules/ademamix.h"
#include "math/rules/lion.h"
#include "math/rules/muon.h"
#include "math/rules/radam.h"
#include "math/rules/sgd.h"
#include "math/rules/transformers_adamw.h"

/* X(rule, name, family). A family is named after one of its rules. They have the same moments, and
 * share their GPU kernels, which hold no other family's formulas. */
#define EVS_FORMULAS(X)                                                                            \
    X(EVS_ADAM, adam, EVS_ADAM)                                                                    \
    X(EVS_TRANSFORMERS_ADAMW, transformers_adamw, EVS_ADAM)                                        \
    X(EVS_RADAM, radam, EVS_ADAM)                                                                  \
    X(EVS_SGD, sgd, EVS_SGD)                                                                       \
    X(EVS_LION, lion, EVS_LION)                                                                    \
    X(EVS_ADEMAMIX, ademamix, EVS_ADEMAMIX)

/* AdamW runs Adam's formula, and Muon has kernels of its own. */
#define EVS_RULES(X) X(EVS_ADAMW, adamw, EVS_ADAM) X(EVS_MUON, muon, EVS_MUON) EVS_FORMULAS(X)

EVS_INLINE evs_rule formula_of(evs_rule rule) {
    return rule == EVS_ADAMW ? EVS_ADAM : rule;
}

EVS_INLINE evs_rule family_of(evs_rule rule) {
#define EVS_CASE(value, name, family)                                                              \
    if (rule == (value))                                                                           \
        return family;
    EVS_RULES(EVS_CASE)
#undef EVS_CASE
    return rule;
}

/* An unknown rule has no title. */
EVS_INLINE evs_schema schema_of(evs_rule rule) {
#define EVS_CASE(value, name, family)                                                              \
    if (rule == (value))                                                                           \
        return name##_schema();
    EVS_RULES(EVS_CASE)
#undef EVS_CASE
    const evs_schema unknown = {NULL, 0, {{NULL, NULL, NULL, EVS_NO_MOMENT, 0}}};
    return unknown;
}

EVS_INLINE evs_moment_kinds kinds_of(evs_rule of_family) {
#define EVS_CASE(value, name, family)                                                              \
    if ((value) == (family) && of_family == (family))                                              \
        return pack_kinds(name##_schema());
    EVS_RULES(EVS_CASE)
#undef EVS_CASE
    return 0;
}

/* hyper->lr.value holds the learning rate, wherever it came from. */
EVS_INLINE void rule_prepare(const evs_hyper *hyper, int64_t t, double *c) {
#define EVS_CASE(value, name, family)                                                              \
    if (hyper->rule == (value))                                                                    \
        name##_prepare(hyper, t, c);
    EVS_RULES(EVS_CASE)
#undef EVS_CASE
}

/* With the family a constant, the other families' formulas go. Its own rule is taken without a
 * test, behind which the compiler would put the loads. */
EVS_INLINE vreal rule_update(evs_rule of_family, evs_rule formula, const real *c, vreal p, vreal g,
                             evs_moments *moments) {
#define EVS_RELATIVE(value, name, family)                                                          \
    if (of_family == (family) && (value) != (family) && formula == (value))                        \
        return name##_update(c, p, g, moments);
#define EVS_OWN(value, name, family)                                                               \
    if (of_family == (value))                                                                      \
        return name##_update(c, p, g, moments);
    EVS_FORMULAS(EVS_RELATIVE)
    EVS_FORMULAS(EVS_OWN)
#undef EVS_RELATIVE
#undef EVS_OWN
    return p;
}

#endif
