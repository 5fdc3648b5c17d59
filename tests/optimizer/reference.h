/* The step as the papers state it, in plain f64. It shares no code with the library. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "model.h"

typedef struct reference_element {
    double weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer, exp_avg_slow;
} reference_element;

/* Step t of the group's rule, on gradients that are multiplied by `factor` first. */
void reference_update(const evs_group *group, int64_t t, reference_element *elements,
                      const double *grads, double factor, int64_t count);

/* Follows a model whose scalars are on the host, from its present weights and no history. */
typedef struct reference {
    model *followed;
    reference_element *elements; /* of all parameters, one after the other */
    int64_t count, steps;
    double grad_norm;
} reference;

reference new_reference(model *followed);

/* One step with the model's present options: on its own gradients, or on `count` given ones. */
void follow_step(reference *ref);
void follow_step_on(reference *ref, const double *grads);

/* Weights and moments are within what rounding can add up to in so many steps. */
#define assert_follows(ref) check_follows(HERE, ref)

void check_follows(location where, const reference *ref);

#endif
