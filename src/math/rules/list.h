/* The list of update rules. rule.h says what each must define. */
#ifndef EVS_MATH_RULES_LIST_H
#define EVS_MATH_RULES_LIST_H

#include "math/rules/adafactor.h"
#include "math/rules/adagrad.h"
#include "math/rules/adam.h"
#include "math/rules/adamw.h"
#include "math/rules/adamw_schedule_free.h"
#include "math/rules/ademamix.h"
#include "math/rules/lamb.h"
#include "math/rules/lion.h"
#include "math/rules/muon.h"
#include "math/rules/prodigy.h"
#include "math/rules/radam.h"
#include "math/rules/rmsprop.h"
#include "math/rules/sgd.h"
#include "math/rules/stable_adamw.h"
#include "math/rules/transformers_adafactor.h"
#include "math/rules/transformers_adamw.h"

/* X(rule, name, family). A family is named after one of its rules. They have the same moments, and
 * share their GPU kernels, which hold no other family's formulas. */
#define EVS_FORMULAS(X)                                                                            \
    X(EVS_ADAM, adam, EVS_ADAM)                                                                    \
    X(EVS_TRANSFORMERS_ADAMW, transformers_adamw, EVS_ADAM)                                        \
    X(EVS_RADAM, radam, EVS_ADAM)                                                                  \
    X(EVS_SGD, sgd, EVS_SGD)                                                                       \
    X(EVS_LION, lion, EVS_LION)                                                                    \
    X(EVS_ADEMAMIX, ademamix, EVS_ADEMAMIX)                                                        \
    X(EVS_RMSPROP, rmsprop, EVS_RMSPROP)                                                           \
    X(EVS_ADAFACTOR, adafactor, EVS_ADAFACTOR)                                                     \
    X(EVS_PRODIGY, prodigy, EVS_PRODIGY)                                                           \
    X(EVS_ADAMW_SCHEDULE_FREE, adamw_schedule_free, EVS_ADAMW_SCHEDULE_FREE)                       \
    X(EVS_LAMB, lamb, EVS_LAMB)

/* These run the formula of their family's first rule, with coefficients of their own. */
#define EVS_BORROWERS(X)                                                                           \
    X(EVS_ADAMW, adamw, EVS_ADAM)                                                                  \
    X(EVS_STABLE_ADAMW, stable_adamw, EVS_ADAM)                                                    \
    X(EVS_ADAGRAD, adagrad, EVS_RMSPROP)                                                           \
    X(EVS_TRANSFORMERS_ADAFACTOR, transformers_adafactor, EVS_ADAFACTOR)

/* Muon has kernels of its own. */
#define EVS_RULES(X) EVS_BORROWERS(X) X(EVS_MUON, muon, EVS_MUON) EVS_FORMULAS(X)

/* X(rule, name, how many sums, the slots that they read beside the gradient) */
#define EVS_READS(slot) (1U << (slot))
#define EVS_READS_MOMENT(i) EVS_READS(EVS_SLOT_MOMENT + (i))
#define EVS_REDUCERS(X)                                                                            \
    X(EVS_ADAFACTOR, adafactor, ADAFACTOR_SUMS,                                                    \
      EVS_READS(EVS_SLOT_WEIGHT) | EVS_READS_MOMENT(ADAFACTOR_V))                                  \
    X(EVS_PRODIGY, prodigy, PRODIGY_SUMS,                                                          \
      EVS_READS(EVS_SLOT_WEIGHT) | EVS_READS(EVS_SLOT_ORIGIN) | EVS_READS_MOMENT(PRODIGY_S))       \
    X(EVS_STABLE_ADAMW, stable_adamw, STABLE_ADAMW_SUMS, EVS_READS_MOMENT(ADAM_V))                 \
    X(EVS_LAMB, lamb, LAMB_SUMS,                                                                   \
      EVS_READS(EVS_SLOT_WEIGHT) | EVS_READS_MOMENT(ADAM_M) | EVS_READS_MOMENT(ADAM_V))

EVS_INLINE evs_rule formula_of(evs_rule rule) {
#define EVS_CASE(value, name, family)                                                              \
    if (rule == (value))                                                                           \
        return family;
    EVS_BORROWERS(EVS_CASE)
#undef EVS_CASE
    return rule;
}

/* Whose sums a rule takes, if any. */
EVS_INLINE evs_rule reducer_of(evs_rule rule) {
    return rule == EVS_TRANSFORMERS_ADAFACTOR ? EVS_ADAFACTOR : rule;
}

EVS_INLINE int count_sums(evs_rule rule) {
#define EVS_CASE(value, name, sums, reads)                                                         \
    if (reducer_of(rule) == (value))                                                               \
        return sums;
    EVS_REDUCERS(EVS_CASE)
#undef EVS_CASE
    return 0;
}

EVS_INLINE bool sums_read(evs_rule reducer, int slot) {
#define EVS_CASE(value, name, sums, reads)                                                         \
    if (reducer == (value))                                                                        \
        return (reads) >> slot & 1;
    EVS_REDUCERS(EVS_CASE)
#undef EVS_CASE
    return false;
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
    return new_schema(NULL, 0);
}

EVS_INLINE evs_moment_kinds kinds_of(evs_rule of_family) {
    evs_moment_kinds kinds = 0;
#define EVS_CASE(value, name, family)                                                              \
    if (of_family == (family))                                                                     \
        kinds |= pack_kinds(name##_schema());
    EVS_RULES(EVS_CASE)
#undef EVS_CASE
    return kinds;
}

/* hyper->lr.value holds the learning rate, wherever it came from. */
EVS_INLINE void rule_prepare(const evs_hyper *hyper, evs_facts *facts, double *c) {
#define EVS_CASE(value, name, family)                                                              \
    if (hyper->rule == (value))                                                                    \
        name##_prepare(hyper, facts, c);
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

EVS_INLINE void rule_reduce(evs_rule reducer, const real *c, vreal p, vreal g, evs_moments *moments,
                            vreal *sums) {
#define EVS_CASE(value, name, count, reads)                                                        \
    if (reducer == (value))                                                                        \
        name##_reduce(c, p, g, moments, sums);
    EVS_REDUCERS(EVS_CASE)
#undef EVS_CASE
}

#endif
