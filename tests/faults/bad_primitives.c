/* Random bad descriptors for contexts, memory and the primitives. */
#include "trial.h"

#include <float.h>

static evs_context *some_context(trial *t) {
    return or_null(t, "context", test_context());
}

static evs_status device_count(trial *t) {
    return evs_device_count((evs_device_type)some_i32(t, "type", EVS_CPU, 0, 99),
                            or_null(t, "count", &t->out->devices));
}

static evs_status context_create(trial *t) {
    const evs_allocator incomplete = {0};
    evs_context_options o = target_options();
    o.struct_size = some_size(t, "options.struct_size", o.struct_size);
    o.device.type =
        (evs_device_type)some_i32(t, "options.device.type", (int32_t)o.device.type, 0, 99);
    o.device.index = some_i32(t, "options.device.index", 0, 0, INT32_MAX);
    o.threads = some_i32(t, "options.threads", 0, 0, 4096);
    o.allocator = is_victim(t, "options.allocator") ? &incomplete : NULL;
    evs_status status = evs_context_create(&o, or_null(t, "context", &t->out->context));
    if (status == EVS_OK)
        evs_context_destroy(t->out->context);
    return status;
}

static evs_status describe(trial *t) {
    evs_context_info *info = &t->out->info;
    info->struct_size = some_size(t, "info.struct_size", sizeof *info);
    evs_status status = evs_context_get_info(some_context(t), or_null(t, "info", info));
    info->struct_size = sizeof *info;
    return status;
}

static evs_status with_only_a_context(trial *t) {
    return one_in(&t->dice, 2) ? evs_synchronize(some_context(t))
                               : evs_context_set_stream(some_context(t), NULL);
}

static evs_status blas_name(trial *t) {
    return evs_blas_name(some_context(t), or_null(t, "name", &t->out->name));
}

static evs_status alloc(trial *t) {
    evs_status status = evs_alloc(some_context(t), 8, or_null(t, "memory", &t->out->memory));
    if (status == EVS_OK)
        evs_free(test_context(), t->out->memory);
    return status;
}

static evs_status tensor_alloc(trial *t) {
    const int64_t shape[] = {t->side, some_i64(t, "shape", t->side, 0, INT64_C(1) << 62)};
    evs_status status = evs_tensor_alloc(
        some_context(t), (evs_dtype)some_i32(t, "dtype", (int32_t)t->dtype, EVS_F16, EVS_U64),
        some_i32(t, "ndim", 2, 0, EVS_MAX_DIMS), or_null(t, "shape", shape),
        or_null(t, "tensor", &t->out->tensor));
    if (status == EVS_OK)
        evs_free(test_context(), t->out->tensor.data);
    return status;
}

/* A negative size wraps around to one under which any two buffers overlap. */
static evs_status copy(trial *t) {
    evs_status (*const calls[])(evs_context *, void *, const void *,
                                size_t) = {evs_upload, evs_download, evs_copy};
    int which = roll(&t->dice, COUNT_OF(calls));
    void *to = calls[which] == evs_download ? t->out->numbers : next_slot(t);
    void *from = calls[which] == evs_upload ? t->out->numbers : next_slot(t);
    return calls[which](some_context(t), or_null(t, "to", to), or_null(t, "from", from),
                        (size_t)some_i64(t, "overlaps", 8, 0, INT64_MAX));
}

static evs_status convert(trial *t) {
    evs_storage to = {.values = some_tensor(t, "to.values", EVS_BF16)};
    to.extra = some_tensor(t, "to.extra", one_in(&t->dice, 2) ? EVS_I8 : EVS_I16);
    evs_storage from = {.values = some_tensor(t, "from.values", EVS_F16)};
    from.extra = some_tensor(t, "from.extra", EVS_F32);
    return evs_convert(some_context(t), or_null(t, "to", &to), or_null(t, "from", &from));
}

static evs_status norm(trial *t) {
    evs_tensor tensors[2] = {some_tensor(t, "tensors[0]", t->dtype)};
    tensors[1] = some_tensor(t, "tensors[1]", EVS_F32);
    evs_norm_outputs o = EVS_NORM_OUTPUTS_INIT;
    o.struct_size = some_size(t, "outputs.struct_size", o.struct_size);
    o.on_device = one_in(&t->dice, 2);
    char *results = o.on_device ? next_slot(t) : (void *)t->out->numbers;
    o.norm = (void *)(results + is_victim(t, "outputs.norm"));
    o.sum_squares = (void *)(results + 8 + is_victim(t, "outputs.sum_squares"));
    o.per_tensor = (void *)(results + 16 + is_victim(t, "outputs.per_tensor"));
    return evs_norm(some_context(t), or_null(t, "tensors", tensors),
                    some_i64(t, "count", 2, 0, EVS_MAX_PARAMS), or_null(t, "outputs", &o));
}

static evs_status fill(trial *t) {
    evs_tensor out = some_tensor(t, "out", EVS_I16);
    return evs_fill(some_context(t), or_null(t, "out", &out),
                    some_real(t, "value", 7, INT16_MIN, INT16_MAX));
}

static evs_status uniform(trial *t) {
    evs_tensor out = some_tensor(t, "out", t->dtype);
    return evs_uniform(some_context(t), or_null(t, "out", &out),
                       some_real(t, "low", 0, -DBL_MAX, 1), some_real(t, "high", 1, 0, DBL_MAX), 1,
                       is_victim(t, "offset") ? UINT64_MAX : 0);
}

static evs_status normal(trial *t) {
    evs_tensor out = some_tensor(t, "out", t->dtype);
    return evs_normal(
        some_context(t), or_null(t, "out", &out), some_real(t, "mean", 0, -DBL_MAX, DBL_MAX),
        some_real(t, "std", 1, 0, DBL_MAX), 1, is_victim(t, "offset") ? UINT64_MAX : 0);
}

static evs_status matmul(trial *t) {
    evs_tensor a = some_tensor(t, "a: ", t->dtype);
    evs_tensor b = some_tensor(t, "b: ", t->dtype);
    evs_tensor c = some_tensor(t, "c: ", t->dtype);
    evs_matmul_options o = EVS_MATMUL_OPTIONS_INIT;
    o.struct_size = some_size(t, "options.struct_size", o.struct_size);
    o.trans_a = one_in(&t->dice, 2);
    o.alpha = some_real(t, "options.alpha", 1, -DBL_MAX, DBL_MAX);
    o.beta = some_real(t, "options.beta", 0, -DBL_MAX, DBL_MAX);
    return evs_matmul(some_context(t), or_null(t, "a: ", &a), or_null(t, "b: ", &b),
                      or_null(t, "c: ", &c), &o);
}

static evs_status compare(trial *t) {
    evs_tensor actual = some_tensor(t, "actual", t->dtype);
    evs_tensor expected = some_tensor(t, "expected", EVS_F32);
    evs_tensor mask = some_tensor(t, "options.mask", EVS_BOOL);
    evs_compare_options o = EVS_COMPARE_OPTIONS_INIT;
    o.struct_size = some_size(t, "options.struct_size", o.struct_size);
    o.rtol = some_real(t, "options.rtol", 0, 0, DBL_MAX);
    o.atol = some_real(t, "options.atol", 0, 0, DBL_MAX);
    o.mask = &mask;
    evs_compare_report *report = &t->out->report;
    report->struct_size = some_size(t, "report.struct_size", sizeof *report);
    evs_status status =
        evs_compare(some_context(t), or_null(t, "actual", &actual),
                    or_null(t, "expected", &expected), &o, or_null(t, "report", report));
    report->struct_size = sizeof *report;
    return status;
}

TEST(contexts_and_memory) {
    const entry_point points[] = {
        {"device_count", device_count}, {"context_create", context_create},
        {"describe", describe},         {"synchronize, set_stream", with_only_a_context},
        {"blas_name", blas_name},       {"alloc", alloc},
        {"tensor_alloc", tensor_alloc}, {"upload, download, copy", copy}};
    check_bad_calls(points, COUNT_OF(points), ALL_BAD_CALLS / 12);
}

TEST(primitives) {
    const entry_point points[] = {{"convert", convert}, {"norm", norm},     {"fill", fill},
                                  {"uniform", uniform}, {"normal", normal}, {"matmul", matmul},
                                  {"compare", compare}};
    check_bad_calls(points, COUNT_OF(points), ALL_BAD_CALLS / 3);
}
