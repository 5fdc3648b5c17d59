/* The step as the papers state it, in plain f64. It shares no code with the library. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "model.h"

typedef struct reference_element {
    double weight, exp_avg, exp_avg_sq, max_exp_avg_sq, momentum_buffer, exp_avg_slow;
    double z, p0, weight_ema;
} reference_element;

/* Step t of a rule that sees one element, on gradients that are multiplied by `factor` first. */
void reference_update(const evs_group *group, int64_t t, reference_element *elements,
                      const double *grads, double factor, int64_t count);

/* One parameter, for the rules that see more than an element. */
typedef struct reference_tensor {
    const evs_group *group;
    dims shape;
    int64_t count;
    bool in_norm;
    double eps_of_type;
    reference_element *elements;
    double *grads; /* of this step: unscaled, clipped, and negated for maximize */
    double *rows, *columns, lr_max, weight_sum;
} reference_tensor;

typedef struct reference_distance {
    double d, d_max, numerator, k;
} reference_distance;

/* tensor_reference.c. The first does nothing to a tensor of Prodigy's, and the second to others. */
void reference_step_tensor(reference_tensor *x, int64_t t);
void reference_step_prodigy(reference_tensor *tensors, int64_t count, reference_distance *distance);

/* Follows a model whose scalars are on the host, from its present weights and no history. */
typedef struct reference {
    model *followed;
    reference_element *elements; /* of all parameters, one after the other */
    reference_tensor *tensors;
    reference_distance distance;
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
