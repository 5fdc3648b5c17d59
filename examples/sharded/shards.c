#include "shards.h"

#include "check.h"

/* Where a parameter begins in the whole. With PARAMETERS, where the last one ends. */
static int64_t start_of(const model *net, int index) {
    int64_t start = 0;
    for (int i = 0; i < index; i++)
        start += matrix_elements(&net->parameters[i].value);
    return start;
}

static int64_t clamp(int64_t value, int64_t limit) {
    if (value < 0)
        return 0;
    return value < limit ? value : limit;
}

/* Zeros, since the padding is sent along with the rest. */
static float *new_zeros(evs_context *context, int64_t count) {
    evs_tensor zeros;
    check(evs_tensor_alloc(context, EVS_F32, 1, &count, &zeros));
    check(evs_fill(context, &zeros, 0));
    return zeros.data;
}

static void copy_floats(const model *net, float *to, const float *from, int64_t count) {
    check(evs_copy(net->context, to, from, (size_t)count * sizeof *to));
}

shards shards_create(const model *net, const team *ranks) {
    const int64_t size = (start_of(net, PARAMETERS) + ranks->size - 1) / ranks->size;
    shards own = {.slice_size = (int)size,
                  .whole = new_zeros(net->context, size * ranks->size),
                  .weights = new_zeros(net->context, size),
                  .grads = new_zeros(net->context, size)};

    for (int i = 0; i < PARAMETERS; i++) {
        const matrix *value = &net->parameters[i].value;
        const int64_t start = start_of(net, i) - ranks->rank * size; /* seen from this slice */
        const int64_t first = clamp(start, size);
        const int64_t count = clamp(start + matrix_elements(value), size) - first;
        const int64_t offset = clamp(-start, matrix_elements(value));
        const evs_device device = value->tensor.device;
        own.of[i].weight = evs_tensor_view(device, own.weights + first, EVS_F32, 1, &count);
        own.of[i].grad = evs_tensor_view(device, own.grads + first, EVS_F32, 1, &count);
        own.of[i].offset = offset;
        copy_floats(net, own.weights + first, (const float *)value->tensor.data + offset, count);
    }
    return own;
}

void shards_destroy(const shards *own, evs_context *context) {
    evs_free(context, own->whole);
    evs_free(context, own->weights);
    evs_free(context, own->grads);
}

void shards_pack_grads(const shards *own, const model *net) {
    for (int i = 0; i < PARAMETERS; i++) {
        const matrix *grad = &net->parameters[i].grad;
        copy_floats(net, own->whole + start_of(net, i), grad->tensor.data, matrix_elements(grad));
    }
}

void shards_unpack_weights(const shards *own, const model *net) {
    for (int i = 0; i < PARAMETERS; i++) {
        const matrix *value = &net->parameters[i].value;
        copy_floats(net, value->tensor.data, own->whole + start_of(net, i), matrix_elements(value));
    }
}
