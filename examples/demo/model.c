#include "model.h"

#include "check.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { EMBEDDING_WIDTH = 16, HIDDEN_WIDTH = 384, WEIGHT_SEED = 100 };

static const int64_t widths[LAYERS + 1] = {(int64_t)WINDOW * EMBEDDING_WIDTH, HIDDEN_WIDTH,
                                           HIDDEN_WIDTH, BYTE_VALUES};

static variable *embedding_of(model *net) {
    return &net->parameters[0];
}

static variable *weight_of(model *net, int layer) {
    return &net->parameters[1 + 2 * layer];
}

static variable *bias_of(model *net, int layer) {
    return &net->parameters[2 + 2 * layer];
}

bool model_is_hidden_weight(int index) {
    return index % 2 == 1 && index / 2 < LAYERS - 1;
}

/* ---- Creation ----------------------------------------------------------------------------- */

static variable variable_create(evs_context *context, int64_t rows, int64_t columns) {
    return (variable){matrix_create(context, rows, columns), matrix_create(context, rows, columns)};
}

static void variables_destroy(const variable *variables, int count) {
    for (int i = 0; i < count; i++) {
        matrix_destroy(&variables[i].value);
        matrix_destroy(&variables[i].grad);
    }
}

model model_create(evs_context *context) {
    model net = {.context = context, .ones = matrix_create(context, BATCH_SIZE, 1)};
    check(evs_fill(context, &net.ones.tensor, 1));
    for (int i = 0; i <= LAYERS; i++)
        net.activations[i] = variable_create(context, BATCH_SIZE, widths[i]);

    variable *embedding = embedding_of(&net);
    *embedding = variable_create(context, BYTE_VALUES, EMBEDDING_WIDTH);
    check(evs_normal(context, &embedding->value.tensor, 0, 0.3, WEIGHT_SEED, 0));

    for (int layer = 0; layer < LAYERS; layer++) {
        variable *weight = weight_of(&net, layer), *bias = bias_of(&net, layer);
        *weight = variable_create(context, widths[layer], widths[layer + 1]);
        *bias = variable_create(context, 1, widths[layer + 1]);
        double std = 1 / sqrt((double)widths[layer]); /* outputs start no larger than inputs */
        check(evs_normal(context, &weight->value.tensor, 0, std, WEIGHT_SEED + 1U + layer, 0));
        check(evs_fill(context, &bias->value.tensor, 0));
    }
    return net;
}

void model_destroy(const model *net) {
    variables_destroy(net->parameters, PARAMETERS);
    variables_destroy(net->activations, LAYERS + 1);
    matrix_destroy(&net->ones);
}

/* ---- The pieces, each forward and backward ------------------------------------------------ */

static size_t embedding_row(uint8_t byte) {
    return (size_t)byte * EMBEDDING_WIDTH;
}

/* A window's row is the embeddings of its bytes, side by side. */
static void embed(model *net, const batch *examples) {
    const float *table = matrix_download(&embedding_of(net)->value);
    float *input = net->activations[0].value.host;
    for (int row = 0; row < examples->count; row++)
        for (int place = 0; place < WINDOW; place++, input += EMBEDDING_WIDTH)
            memcpy(input, table + embedding_row(examples->windows[row][place]),
                   EMBEDDING_WIDTH * sizeof(float));
    matrix_upload(&net->activations[0].value);
}

static void embed_backward(model *net, const batch *examples) {
    const matrix *table = &embedding_of(net)->grad;
    const float *input = matrix_download(&net->activations[0].grad);
    memset(table->host, 0, (size_t)matrix_elements(table) * sizeof(float));
    for (int row = 0; row < examples->count; row++)
        for (int place = 0; place < WINDOW; place++, input += EMBEDDING_WIDTH)
            for (size_t i = 0; i < EMBEDDING_WIDTH; i++)
                table->host[embedding_row(examples->windows[row][place]) + i] += input[i];
    matrix_upload(table);
}

/* y = x W + 1 b */
static void dense(model *net, int layer) {
    const variable *x = &net->activations[layer], *y = &net->activations[layer + 1];
    matrix_multiply(&x->value, &weight_of(net, layer)->value, &y->value, 0);
    matrix_multiply(&net->ones, &bias_of(net, layer)->value, &y->value, ADD_TO_C);
}

/* dW = x' dy, db = 1' dy, dx = dy W' */
static void dense_backward(model *net, int layer) {
    const variable *x = &net->activations[layer], *y = &net->activations[layer + 1];
    matrix_multiply(&x->value, &y->grad, &weight_of(net, layer)->grad, TRANSPOSE_A);
    matrix_multiply(&net->ones, &y->grad, &bias_of(net, layer)->grad, TRANSPOSE_A);
    matrix_multiply(&y->grad, &weight_of(net, layer)->value, &x->grad, TRANSPOSE_B);
}

static void relu(const variable *x) {
    float *values = matrix_download(&x->value);
    for (int64_t i = 0, count = matrix_elements(&x->value); i < count; i++)
        values[i] = values[i] > 0 ? values[i] : 0;
    matrix_upload(&x->value);
}

static void relu_backward(const variable *x) {
    const float *values = x->value.host; /* as relu() left them */
    float *grads = matrix_download(&x->grad);
    for (int64_t i = 0, count = matrix_elements(&x->grad); i < count; i++)
        grads[i] *= (float)(values[i] > 0);
    matrix_upload(&x->grad);
}

static void softmax(float *row) {
    float largest = row[0], sum = 0;
    for (int i = 1; i < BYTE_VALUES; i++)
        largest = row[i] > largest ? row[i] : largest;
    for (int i = 0; i < BYTE_VALUES; i++) {
        row[i] = expf(row[i] - largest);
        sum += row[i];
    }
    for (int i = 0; i < BYTE_VALUES; i++)
        row[i] /= sum;
}

/* Where the probability of a window's right answer lies. */
static int answer_index(const batch *examples, int row) {
    return row * BYTE_VALUES + examples->windows[row][WINDOW];
}

/* Through softmax and cross-entropy, a logit's gradient is its probability, less 1 if right. */
static void loss_backward(const variable *logits, const batch *examples) {
    const float *probabilities = logits->value.host; /* as model_predict() left them */
    float share = 1 / (float)BATCH_SIZE;
    for (int i = 0; i < examples->count * BYTE_VALUES; i++)
        logits->grad.host[i] = share * probabilities[i];
    for (int row = 0; row < examples->count; row++)
        logits->grad.host[answer_index(examples, row)] -= share;
    matrix_upload(&logits->grad);
}

/* ---- The whole model ---------------------------------------------------------------------- */

const float *model_predict(model *net, const batch *examples) {
    matrix_use_rows(&net->ones, examples->count);
    for (int i = 0; i <= LAYERS; i++) {
        matrix_use_rows(&net->activations[i].value, examples->count);
        matrix_use_rows(&net->activations[i].grad, examples->count);
    }

    embed(net, examples);
    for (int layer = 0; layer < LAYERS; layer++) {
        if (layer > 0)
            relu(&net->activations[layer]);
        dense(net, layer);
    }
    float *logits = matrix_download(&net->activations[LAYERS].value);
    for (int64_t row = 0; row < examples->count; row++)
        softmax(logits + row * BYTE_VALUES);
    return logits;
}

double model_summed_loss(model *net, const batch *examples) {
    const float *probabilities = model_predict(net, examples);
    double sum = 0;
    for (int row = 0; row < examples->count; row++)
        sum -= logf(probabilities[answer_index(examples, row)] + FLT_MIN);
    return sum;
}

double model_loss_and_gradients(model *net, const batch *examples) {
    double loss = model_summed_loss(net, examples) / BATCH_SIZE;
    loss_backward(&net->activations[LAYERS], examples);
    for (int layer = LAYERS - 1; layer >= 0; layer--) {
        dense_backward(net, layer);
        if (layer > 0)
            relu_backward(&net->activations[layer]);
    }
    embed_backward(net, examples);
    return loss;
}
