#include "storage.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

const char *const stored_names[NUM_STORED_NAMES] = {"weight", "exp_avg", "exp_avg_sq",
                                                    "max_exp_avg_sq"};

storage storage_at(int index) {
    const struct {
        evs_dtype dtype;
        evs_weight_format format;
    } weights[NUM_STORAGES / 3] = {
        {EVS_BF16, EVS_WEIGHTS_STOCHASTIC}, {EVS_BF16, EVS_WEIGHTS_SPLIT8},
        {EVS_BF16, EVS_WEIGHTS_SPLIT16},    {EVS_BF16, EVS_WEIGHTS_MASTER},
        {EVS_BF16, EVS_WEIGHTS_NEAREST},    {EVS_F16, EVS_WEIGHTS_MASTER},
        {EVS_F16, EVS_WEIGHTS_NEAREST},     {EVS_F32, EVS_WEIGHTS_NEAREST}};
    return (storage){weights[index / 3].dtype, weights[index / 3].format,
                     (evs_moment_format)(EVS_MOMENTS_F32 + index % 3)};
}

const char *storage_name(storage kept) {
    enum { LENGTH = 32 };
    const char *weights[] = {"auto", "nearest", "master", "stochastic", "split8", "split16"};
    const char *moments[] = {"auto", "f32", "bf16", "int8"};
    char *name = scratch(LENGTH);
    (void)snprintf(name, LENGTH, "%s %s+%s", evs_dtype_name(kept.dtype), weights[kept.weights],
                   moments[kept.moments]);
    return name;
}

void for_each_storage(void (*check)(storage kept)) {
    for (int i = 0; i < NUM_STORAGES; i += is_quick_run() ? 5 : 1) {
        scope of_case = begin_scope();
        name_case("%s", storage_name(storage_at(i)));
        check(storage_at(i));
        end_scope(of_case);
    }
}

model *stored_model(evs_group group, storage kept, dims shape) {
    model *m = new_model(group);
    add_random_param(m, new_tensor(kept.dtype, shape), new_tensor(kept.dtype, shape));
    return with_formats(m, kept.weights, kept.moments);
}

evs_stored stored_of(model *m, int64_t param, const char *name) {
    evs_stored stored = {0};
    assert_ok(evs_optimizer_get_stored(optimizer_of(m), param, name, &stored));
    return stored;
}

uint32_t f32_bits(double value) {
    float narrow = (float)value;
    uint32_t bits = 0;
    memcpy(&bits, &narrow, sizeof bits);
    return bits;
}

double f32_from_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double decode_code(evs_dtype dtype, int code, int scale) {
    int magnitude = dtype == EVS_I8 ? code & 127 : code;
    double value = magnitude ? f32_from_bits((uint32_t)(magnitude + scale + 7) << CUT_INT8) : 0;
    return code < 0 ? -value : value;
}

static double decode_split(double weight, int remainder, int cut) {
    if (isnan(weight))
        return weight;
    return f32_from_bits(f32_bits(weight) + ((uint32_t)remainder << cut));
}

double *decode(evs_stored stored) {
    if (stored.extra.dtype == EVS_F32)
        return read_values(stored.extra);
    double *values = read_values(stored.values);
    if (!stored.extra.dtype)
        return values;
    const double *extra = read_values(stored.extra);
    int cut = bits_cut(stored);
    for (int64_t i = 0, count = count_elements(stored.values); i < count; i++)
        values[i] = cut == CUT_INT8
                        ? decode_code(stored.values.dtype, (int)values[i], (int)extra[i / GROUP])
                        : decode_split(values[i], (int)extra[i], cut);
    return values;
}

double *full_values(model *m, const char *name) {
    return decode(stored_of(m, 0, name));
}

evs_tensor new_decoded(evs_stored stored) {
    evs_tensor full = new_tensor(EVS_F32, shape_of(stored.values));
    write_values(full, decode(stored));
    return full;
}

int bits_cut(evs_stored stored) {
    if (stored.values.dtype == EVS_I8 || stored.values.dtype == EVS_U8)
        return CUT_INT8;
    if (stored.extra.dtype == EVS_I8)
        return CUT_SPLIT8;
    return stored.values.dtype == EVS_BF16 && !stored.extra.dtype ? CUT_BF16 : 0;
}

double toward_zero(double value, int cut) {
    return isnan(value) ? value : f32_from_bits(f32_bits(value) >> cut << cut);
}

double away_from_zero(double value, int cut) {
    return isnan(value) ? value : f32_from_bits((f32_bits(value) + (1U << cut) - 1) >> cut << cut);
}
