/* The groups that tests loop over. */
#ifndef TESTS_VARIANTS_H
#define TESTS_VARIANTS_H

#include <evenstep.h>

/* The library's rules, but for those that take matrices. */
evs_rule next_elementwise(evs_rule rule);
/* NOLINTBEGIN(bugprone-macro-parentheses): rule is being declared */
#define EACH_ELEMENTWISE_RULE(rule)                                                                \
    for (evs_rule rule = EVS_ADAMW; (int32_t)(rule) < evs_rule_count();                            \
         (rule) = next_elementwise(rule))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Hyperparameters under which every term of the rule shows in the result. */
evs_group lively_group(evs_rule rule);

/* Every rule but Muon, with each option that changes its formula. These count from the first. */
enum {
    NUM_ADAM_VARIANTS = 11,
    NUM_PLAIN_VARIANTS = 20,       /* the averages follow */
    NUM_F16_VARIANTS = 26,         /* Adagrad follows, which refuses such moments */
    NUM_ELEMENTWISE_VARIANTS = 30, /* those with a reduce pass follow */
    NUM_BUCKET_VARIANTS = 41,      /* Prodigy follows */
    NUM_NARROW_VARIANTS = 43,      /* centered RMSprop follows, which needs f32 moments */
    NUM_VARIANTS = 45
};
evs_group variant_group(int variant);
const char *variant_name(int variant);

/* A variant for each set of moments: three, none, SGD's buffer, Lion's one, and AdEMAMix's. */
enum { NUM_MOMENT_SETS = 5 };
extern const int variant_with_moments[NUM_MOMENT_SETS];

/* The names of moments that a vector has in this group, and then NULL. */
const char *const *moments_of(const evs_group *group);

#endif
