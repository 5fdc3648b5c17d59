#include "primitive_cases.h"

#include "require.h"

static void norm(evs_context *context, void *argument) {
    const operands *of = argument;
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    outputs.on_device = true;
    outputs.norm = of->norm;
    require(evs_norm(context, of->tensors, 1, &outputs));
}

static void fill(evs_context *context, void *argument) {
    require(evs_fill(context, ((const operands *)argument)->tensors, 1.1));
}

static void compare(evs_context *context, void *argument) {
    const evs_tensor *pair = ((const operands *)argument)->tensors;
    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    require(evs_compare(context, &pair[1], &pair[0], NULL, &report));
    if (!report.ok || report.max_abs.error == 0)
        errx(EXIT_FAILURE, "the arrays should be close but not equal: %s", report.message);
}

static void uniform(evs_context *context, void *argument) {
    require(evs_uniform(context, ((const operands *)argument)->tensors, 0, 1, 1, 0));
}

static void normal(evs_context *context, void *argument) {
    require(evs_normal(context, ((const operands *)argument)->tensors, 0, 1, 1, 0));
}

static void matmul(evs_context *context, void *argument) {
    const evs_tensor *matrices = ((const operands *)argument)->tensors;
    require(evs_matmul(context, &matrices[0], &matrices[1], &matrices[2], NULL));
}

/* The products come last: a BLAS's threads spin for a while after a call. */
const primitive_case primitive_cases[PRIMITIVE_CASES] = {
    {"norm/f32", norm, EVS_F32, 1, ONLY_READS},
    {"norm/bf16", norm, EVS_BF16, 1, ONLY_READS},
    {"fill/f32", fill, EVS_F32, 1, ONLY_WRITES},
    {"compare/f32", compare, EVS_F32, 2, ONLY_READS},
    {"uniform/f32", uniform, EVS_F32, 1, ONLY_WRITES},
    {"normal/f32", normal, EVS_F32, 1, ONLY_WRITES},
    {"matmul/f32", matmul, EVS_F32, 3, COMPUTE_BOUND},
    {"matmul/bf16", matmul, EVS_BF16, 3, COMPUTE_BOUND}};

int64_t primitive_elements(evs_device device) {
    return device.type == EVS_CPU ? 1 << 27 : 1 << 28;
}

int64_t primitive_side(evs_device device) {
    return device.type == EVS_CPU ? 2048 : 4096;
}

/* A second flat array has the first one's numbers, about a millionth larger. */
static void randomize(evs_context *context, const evs_tensor *tensor, int index) {
    const double scale = 1 + index * 0x1p-20;
    require(tensor->ndim == 1 ? evs_uniform(context, tensor, scale, 2 * scale, 0, 0)
                              : evs_uniform(context, tensor, -1, 1, (uint64_t)index, 0));
}

bool operands_create(operands *made, evs_context *context, evs_device device,
                     const primitive_case *chosen, evs_dtype dtype) {
    *made = (operands){0};
    const int ndim = chosen->kind == COMPUTE_BOUND ? 2 : 1;
    const int64_t size = ndim == 2 ? primitive_side(device) : primitive_elements(device);
    require(evs_alloc(context, sizeof(double), &made->norm));
    for (int i = 0; i < chosen->tensors; i++) {
        evs_tensor tensor;
        if (!fits(evs_tensor_alloc(context, dtype, ndim, (int64_t[]){size, size}, &tensor))) {
            operands_release(made, context);
            return false;
        }
        randomize(context, &tensor, i);
        made->tensors[i] = tensor;
    }
    return true;
}

void operands_release(operands *made, evs_context *context) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        evs_free(context, made->tensors[i].data);
    evs_free(context, made->norm);
    *made = (operands){0};
}
