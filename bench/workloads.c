#include "workloads.h"

#include <err.h>
#include <stdlib.h>

static void add(workload *model, shape tensor) {
    tensor.elements = 1;
    for (int i = 0; i < tensor.ndim; i++)
        tensor.elements *= tensor.sizes[i];
    if (model->tensors == MAX_TENSORS)
        errx(EXIT_FAILURE, "%s has more than MAX_TENSORS tensors", model->name);
    model->shapes[model->tensors++] = tensor;
    model->parameters += tensor.elements;
}

static void add_vector(workload *model, int64_t size) {
    add(model, (shape){.ndim = 1, .sizes = {size}});
}

static void add_matrix(workload *model, int64_t rows, int64_t columns) {
    add(model, (shape){.ndim = 2, .sizes = {rows, columns}});
}

/* A layer norm or batch norm: scale and shift. */
static void add_norm(workload *model, int64_t width) {
    add_vector(model, width);
    add_vector(model, width);
}

/* GPT-2 stores a matrix as inputs by outputs. */
static void add_gpt2_dense(workload *model, int64_t inputs, int64_t outputs) {
    add_matrix(model, inputs, outputs);
    add_vector(model, outputs);
}

static void add_gpt2(workload *model, int64_t width, int layers) {
    add_matrix(model, 50257, width); /* tokens, shared with the output layer */
    add_matrix(model, 1024, width);  /* positions */
    for (int layer = 0; layer < layers; layer++) {
        add_norm(model, width);
        add_gpt2_dense(model, width, 3 * width);
        add_gpt2_dense(model, width, width);
        add_norm(model, width);
        add_gpt2_dense(model, width, 4 * width);
        add_gpt2_dense(model, 4 * width, width);
    }
    add_norm(model, width);
}

static void add_gpt2_small(workload *model) {
    add_gpt2(model, 768, 12);
}

static void add_gpt2_xl(workload *model) {
    add_gpt2(model, 1600, 48);
}

static void add_convolution(workload *model, int64_t inputs, int64_t outputs, int64_t kernel) {
    add(model, (shape){.ndim = 4, .sizes = {outputs, inputs, kernel, kernel}});
    add_norm(model, outputs);
}

static void add_resnet50(workload *model) {
    static const int blocks[] = {3, 4, 6, 3};
    int64_t channels = 64;
    add_convolution(model, 3, channels, 7);
    for (int stage = 0; stage < 4; stage++) {
        int64_t width = INT64_C(64) << stage;
        for (int block = 0; block < blocks[stage]; block++) {
            add_convolution(model, channels, width, 1);
            add_convolution(model, width, width, 3);
            add_convolution(model, width, 4 * width, 1);
            if (block == 0)
                add_convolution(model, channels, 4 * width, 1); /* the shortcut */
            channels = 4 * width;
        }
    }
    add_matrix(model, 1000, channels);
    add_vector(model, 1000);
}

static void add_lora(workload *model) {
    enum { RANK = 8, LAYERS = 32, WIDTH = 4096, KEYS = 1024, MLP = 14336, PROJECTIONS = 7 };
    /* Query, key, value, output, gate, up and down. */
    static const int64_t inputs[PROJECTIONS] = {WIDTH, WIDTH, WIDTH, WIDTH, WIDTH, WIDTH, MLP};
    static const int64_t outputs[PROJECTIONS] = {WIDTH, KEYS, KEYS, WIDTH, MLP, MLP, WIDTH};
    for (int layer = 0; layer < LAYERS; layer++) {
        for (int i = 0; i < PROJECTIONS; i++) {
            add_matrix(model, RANK, inputs[i]);
            add_matrix(model, outputs[i], RANK);
        }
    }
}

static const struct {
    const char *name;
    void (*add_shapes)(workload *);
    int tensors;
    int64_t parameters;
} models[WORKLOADS] = {{"gpt2-124M", add_gpt2_small, 148, 124439808},
                       {"resnet50", add_resnet50, 161, 25557032},
                       {"lora-r8", add_lora, 448, 20971520},
                       {"gpt2-1.5B", add_gpt2_xl, 580, 1557611200}};

workload workload_get(int index) {
    workload model = {.name = models[index].name};
    models[index].add_shapes(&model);
    if (model.tensors != models[index].tensors || model.parameters != models[index].parameters)
        errx(EXIT_FAILURE, "the shapes of %s don't add up to its published counts", model.name);
    return model;
}
