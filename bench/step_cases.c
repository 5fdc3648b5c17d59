#include "step_cases.h"

#include "require.h"

#include <string.h>

const step_rule step_rules[] = {
    {.name = "adamw", .rule = EVS_ADAMW},
    {.name = "amsgrad", .rule = EVS_ADAMW, .amsgrad = true},
    {.name = "adam", .rule = EVS_ADAM},
    {.name = "transformers", .rule = EVS_TRANSFORMERS_ADAMW},
    {.name = "radam", .rule = EVS_RADAM},
    {.name = "sgd", .rule = EVS_SGD},
    {.name = "sgd-momentum", .rule = EVS_SGD, .momentum = 0.9},
    {.name = "lion", .rule = EVS_LION},
    {.name = "ademamix", .rule = EVS_ADEMAMIX},
    {.name = "adamw-ema", .rule = EVS_ADAMW, .ema_decay = 0.999},
    {.name = "rmsprop", .rule = EVS_RMSPROP},
    {.name = "adagrad", .rule = EVS_ADAGRAD},
    {.name = "schedule-free", .rule = EVS_ADAMW_SCHEDULE_FREE},
    {.name = "adafactor", .rule = EVS_ADAFACTOR, .grad_passes = 2, .reduced = {"weight"}},
    {.name = "prodigy", .rule = EVS_PRODIGY, .grad_passes = 1, .reduced = {"weight", "s"}},
    {.name = "stable-adamw", .rule = EVS_STABLE_ADAMW, .grad_passes = 1, .reduced = {"exp_avg_sq"}},
    {.name = "lamb",
     .rule = EVS_LAMB,
     .grad_passes = 1,
     .reduced = {"weight", "exp_avg", "exp_avg_sq"}},
    {0}};

#define FORMAT(label, weight_type, grad_type, weight_format, moment_format)                        \
    .name = (label), .weight = EVS_##weight_type, .grad = EVS_##grad_type,                         \
    .weights = EVS_WEIGHTS_##weight_format, .moments = EVS_MOMENTS_##moment_format

/* Neighbours that share a type share their tensors, which saves generating them again. */
const step_format step_formats[] = {
    {FORMAT("f32", F32, F32, NEAREST, F32), .rows = EVERY_RULE_AND_CLIP},
    {FORMAT("f32-nearest-bf16", F32, F32, NEAREST, BF16), .rows = ADAMW_AND_CLIP},
    {FORMAT("f32-nearest-int8", F32, F32, NEAREST, INT8), .rows = ADAMW_AND_CLIP},
    {FORMAT("f32-odd-offset", F32, F32, NEAREST, F32), .layout = GRAD_ODD_OFFSET},
    {FORMAT("f32-transposed", F32, F32, NEAREST, F32), .layout = GRAD_TRANSPOSED},
    {FORMAT("f32-f16-grad-copy", F32, F16, NEAREST, F32), .copy = EVS_F16},
    {FORMAT("f16-master-loss-scale", F16, F16, MASTER, F32), .loss_scale = true},
    {FORMAT("bf16-master", BF16, BF16, MASTER, F32), .rows = EVERY_RULE_AND_CLIP},
    {FORMAT("bf16-nearest", BF16, BF16, NEAREST, F32)},
    {FORMAT("bf16-split16-f32", BF16, BF16, SPLIT16, F32), .rows = ADAMW_AND_CLIP},
    {FORMAT("bf16-stochastic-bf16", BF16, BF16, STOCHASTIC, BF16), .rows = EVERY_RULE_AND_CLIP},
    {FORMAT("bf16-split8-int8", BF16, BF16, SPLIT8, INT8), .rows = ADAMW_AND_CLIP},
    {FORMAT("bf16-stochastic-int8", BF16, BF16, STOCHASTIC, INT8), .rows = ADAMW_AND_CLIP},
    {FORMAT("f64", F64, F64, NEAREST, F32)},
    {0}};

static int64_t size_of(evs_dtype dtype) {
    return (int64_t)evs_dtype_size(dtype);
}

int64_t step_most_stored_bytes(const step_rule *rule, const step_format *format) {
    int64_t moment = size_of(format->weight == EVS_F64 ? EVS_F64 : EVS_F32);
    int64_t master = format->weights == EVS_WEIGHTS_NEAREST ? 0 : size_of(EVS_F32);
    int64_t moments = rule->rule == EVS_PRODIGY                                            ? 4
                      : rule->amsgrad || rule->ema_decay > 0 || rule->rule == EVS_ADEMAMIX ? 3
                                                                                           : 2;
    return moment * moments + master + size_of(format->weight) + size_of(format->grad) +
           size_of(format->copy);
}

static int64_t bytes_of(const evs_tensor *tensor) {
    int64_t bytes = size_of(tensor->dtype);
    for (int i = 0; i < tensor->ndim; i++)
        bytes *= tensor->shape[i];
    return bytes;
}

int64_t step_state_bytes(const evs_optimizer *optimizer, int tensors) {
    int64_t bytes = 0;
    for (int param = 0; param < tensors; param++) {
        evs_named_tensor state[EVS_MAX_STATE_TENSORS];
        int64_t count = 0;
        require(evs_optimizer_list_state(optimizer, param, state, EVS_MAX_STATE_TENSORS, &count));
        for (int64_t i = 0; i < count; i++)
            if (strcmp(state[i].name, "step") != 0)
                bytes += bytes_of(&state[i].tensor);
    }
    return bytes;
}

/* Weight and state are read and written back, and a norm reads the gradient a second time. */
int64_t step_moved_bytes(const step_format *format, int64_t parameters, int64_t state, bool clip) {
    int64_t grad = size_of(format->grad) * (clip || format->loss_scale ? 2 : 1);
    return (2 * size_of(format->weight) + grad + size_of(format->copy)) * parameters + 2 * state;
}

static int64_t stored_bytes(const evs_optimizer *optimizer, int param, const char *name) {
    evs_storage stored;
    require(evs_optimizer_get_storage(optimizer, param, name, &stored));
    return bytes_of(&stored.values) + bytes_of(&stored.extra);
}

int64_t step_reduced_bytes(const step_rule *rule, const step_format *format,
                           const evs_optimizer *optimizer, int tensors) {
    int64_t bytes = 0;
    for (int param = 0; param < tensors; param++) {
        evs_storage grad;
        require(evs_optimizer_get_storage(optimizer, param, "weight", &grad));
        grad.values.dtype = format->grad;
        bytes += rule->grad_passes * bytes_of(&grad.values);
        for (size_t i = 0; i < sizeof rule->reduced / sizeof *rule->reduced && rule->reduced[i];
             i++)
            bytes += stored_bytes(optimizer, param, rule->reduced[i]);
        if (rule->rule == EVS_PRODIGY) /* it has been counted as written too */
            bytes -= stored_bytes(optimizer, param, "p0");
    }
    return bytes;
}
