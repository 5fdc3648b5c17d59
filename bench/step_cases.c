#include "step_cases.h"

const step_rule step_rules[] = {
    {"adamw", EVS_ADAMW, false}, {"amsgrad", EVS_ADAMW, true},
    {"adam", EVS_ADAM, false},   {"transformers", EVS_TRANSFORMERS_ADAMW, false},
    {"radam", EVS_RADAM, false}, {0}};

/* Neighbours that share a type share their tensors, which saves generating them again. */
const step_format step_formats[] = {
    {.name = "f32", .weight = EVS_F32, .grad = EVS_F32, .every_rule = true},
    {.name = "f32-odd-offset", .weight = EVS_F32, .grad = EVS_F32, .layout = GRAD_ODD_OFFSET},
    {.name = "f32-transposed", .weight = EVS_F32, .grad = EVS_F32, .layout = GRAD_TRANSPOSED},
    {.name = "f32-f16-grad-copy", .weight = EVS_F32, .grad = EVS_F16, .copy = EVS_F16},
    {.name = "f16-master-loss-scale",
     .weight = EVS_F16,
     .grad = EVS_F16,
     .master = true,
     .loss_scale = true},
    {.name = "bf16-master",
     .weight = EVS_BF16,
     .grad = EVS_BF16,
     .master = true,
     .every_rule = true},
    {.name = "bf16-nearest", .weight = EVS_BF16, .grad = EVS_BF16},
    {.name = "f64", .weight = EVS_F64, .grad = EVS_F64},
    {0}};

static int64_t size_of(evs_dtype dtype) {
    return (int64_t)evs_dtype_size(dtype);
}

int64_t step_state_bytes(const step_rule *rule, const step_format *format) {
    int64_t moment = size_of(format->weight == EVS_F64 ? EVS_F64 : EVS_F32);
    return moment * (rule->amsgrad ? 3 : 2) + (format->master ? size_of(EVS_F32) : 0);
}

int64_t step_stored_bytes(const step_rule *rule, const step_format *format) {
    return step_state_bytes(rule, format) + size_of(format->weight) + size_of(format->grad) +
           size_of(format->copy);
}

/* Everything is touched once. Weight and state are also written back, and a norm reads the
 * gradient a second time. */
int64_t step_moved_bytes(const step_rule *rule, const step_format *format, bool clip) {
    int64_t written_back = size_of(format->weight) + step_state_bytes(rule, format);
    int64_t norm = clip || format->loss_scale ? size_of(format->grad) : 0;
    return step_stored_bytes(rule, format) + written_back + norm;
}
