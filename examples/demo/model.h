/* A language model that predicts a byte from the 16 before it:
 *
 *     bytes -> embedding -> dense -> ReLU -> dense -> ReLU -> dense -> softmax
 *
 * The weights, their gradients and the matrix products stay on the device. The library has no
 * lookup, ReLU or softmax, so those small parts run on the host. */
#ifndef DEMO_MODEL_H
#define DEMO_MODEL_H

#include "matrix.h"

enum {
    BYTE_VALUES = 256,
    WINDOW = 16,      /* bytes that a prediction sees */
    BATCH_SIZE = 256, /* the most windows in one pass */
    LAYERS = 3,
    PARAMETERS = 1 + 2 * LAYERS /* the embedding, and each layer's weight and bias */
};

/* Values, and the gradient of the loss with respect to them. */
typedef struct variable {
    matrix value, grad;
} variable;

/* Each window points to WINDOW bytes. For a loss, the byte after them is the right answer. */
typedef struct batch {
    const uint8_t *windows[BATCH_SIZE];
    int count;
} batch;

typedef struct model {
    evs_context *context;
    variable parameters[PARAMETERS];
    variable activations[LAYERS + 1]; /* a row per window: each layer's input, then the logits */
    matrix ones;                      /* a column that adds a bias to every row, or sums the rows */
} model;

/* The weights start the same on every device. */
model model_create(evs_context *context);
void model_destroy(const model *net);

/* Whether parameters[index] is the weight of a layer before the last. */
bool model_is_hidden_weight(int index);

/* For each window, a row of BYTE_VALUES probabilities. Valid until the model's next call. */
const float *model_predict(model *net, const batch *examples);

/* The cross-entropy in nats, summed over the windows. */
double model_summed_loss(model *net, const batch *examples);

/* That sum over BATCH_SIZE: the mean of a full batch, to which the results for its parts add up.
 * It leaves the gradient of that loss in every parameter. */
double model_loss_and_gradients(model *net, const batch *examples);

#endif
