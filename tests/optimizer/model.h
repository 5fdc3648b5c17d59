/* An optimizer with its parameters and gradients. A test changes the fields it cares about, and
 * the optimizer is created from them when it is first needed. Models that are built alike hold the
 * same numbers, so most tests compare a model with a plainer twin. */
#ifndef TESTS_MODEL_H
#define TESTS_MODEL_H

#include "support/harness.h"
#include "variants.h"

#define WHOLE EVS_WHOLE_OPTIMIZER
#define NO_GRAD ((evs_tensor){0})

typedef struct model {
    evs_context *context;
    evs_optimizer_options options;
    evs_group group; /* the only one, unless a test changes options.groups */
    evs_param *params;
    evs_tensor *grads;
    int64_t num_params;
    evs_step_options step;
    evs_optimizer *optimizer;
    uint64_t batch; /* seeds the next random gradients */
} model;

model *new_model(evs_group group);

/* Three random parameters: more than a tile, a few vectors with a tail, and one element. */
model *random_model(evs_group group, evs_dtype weight_type, evs_dtype grad_type);
model *plain_model(void);   /* random, AdamW, f32 */
model *clipped_model(void); /* the same, with a clip that bites */

/* One f32 parameter, with all elements alike and the rule's default hyperparameters. */
model *constant_model(evs_rule rule, double weight, double grad);

/* Asks for these formats for all parameters so far, and returns the model. */
model *with_formats(model *m, evs_weight_format weights, evs_moment_format moments);

/* The pointer lasts until the next parameter is added. */
evs_param *add_param(model *m, evs_tensor weight, evs_tensor grad);
evs_param *add_random_param(model *m, evs_tensor weight, evs_tensor grad);

/* Each returns the tensor it is given. */
evs_tensor lend_state(model *m, int64_t param, const char *name, evs_tensor tensor);
evs_tensor add_output(model *m, int64_t param, const char *name, evs_tensor tensor);
evs_tensor add_copy(model *m, int64_t param, evs_tensor tensor);

/* Turns on a dynamic loss scale with the defaults, for the test to change. */
evs_loss_scale *add_loss_scale(model *m);

/* Creates the optimizer and binds the gradients. */
evs_status try_create(model *m);
evs_optimizer *optimizer_of(model *m);

void bind_grad(model *m, int64_t param, evs_tensor grad);
void next_batch(model *m); /* new random gradients, in place */

evs_status try_step(model *m);
void take_step(model *m);
void train(model *m, int steps); /* each step on the next batch */

/* State by name, or "weight". */
evs_tensor state_of(model *m, int64_t param, const char *name);
bool has_state(model *m, int64_t param, const char *name);
double state_value(model *m, int64_t param, const char *name);

/* "weight" and every name of a parameter's state. */
enum { NUM_NAMES_WITH_OUTPUTS = 30, NUM_TENSOR_NAMES = 38 };
extern const char *const tensor_names[NUM_TENSOR_NAMES];

/* Over the weights and the state of all parameters. */
uint64_t hash_params(model *m);
#define assert_same_params(actual, expected) check_same_params(HERE, actual, expected)

/* The next step changes no parameter and counts as skipped. */
#define assert_step_skips(m) check_step_skips(HERE, m)

void check_same_params(location where, model *actual, model *expected);
void check_step_skips(location where, model *m);

#endif
