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
    char *name = scratch(LENGTH);
    (void)snprintf(name, LENGTH, "%s %s+%s", evs_dtype_name(kept.dtype),
                   evs_weight_format_name(kept.weights), evs_moment_format_name(kept.moments));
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

evs_group transparent_group(void) {
    evs_group group = EVS_GROUP_INIT(EVS_RADAM);
    group.lr.value = 1;
    group.beta1 = group.beta2 = 0;
    return group;
}

model *stored_model(evs_group group, storage kept, dims shape) {
    model *m = new_model(group);
    add_random_param(m, new_tensor(kept.dtype, shape), new_tensor(kept.dtype, shape));
    return with_formats(m, kept.weights, kept.moments);
}

evs_storage stored_of(model *m, int64_t param, const char *name) {
    evs_storage stored = {0};
    assert_ok(evs_optimizer_get_storage(optimizer_of(m), param, name, &stored));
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
    double joined = f32_from_bits(f32_bits(weight) + ((uint32_t)remainder << cut));
    return isnan(weight) || isnan(joined) ? weight : joined; /* a stale remainder makes no NaN */
}

double *decode(evs_storage stored) {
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

evs_tensor new_decoded(evs_storage stored) {
    evs_tensor full = new_tensor(EVS_F32, shape_of(stored.values));
    write_values(full, decode(stored));
    return full;
}

int bits_cut(evs_storage stored) {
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

static bool is_rounded(double found, double exact, int cut, rounding mode) {
    double inner = toward_zero(exact, cut);
    double outer = away_from_zero(exact, cut);
    /* Infinity counts as the number after the largest. */
    uint32_t lost = f32_bits(exact) & ((1U << cut) - 1);
    bool may_go_in = mode == EITHER_WAY || 2 * lost <= 1U << cut;
    bool may_go_out = mode == EITHER_WAY || 2 * lost >= 1U << cut;
    if (isnan(exact))
        return isnan(found);
    return (may_go_in && is_same_number(found, inner)) ||
           (may_go_out && is_same_number(found, outer));
}

static bool is_encoded(double found, double exact, evs_dtype dtype, int scale, rounding mode) {
    double least = decode_code(dtype, 1, scale);
    if (exact == 0)
        return found == 0;
    if (!(fabs(exact) < least))
        return is_rounded(found, exact, CUT_INT8, mode);
    if (dtype == EVS_U8)
        return found == least;
    return found == 0 || (fabs(found) == least && is_rounded(found, exact, CUT_INT8, mode));
}

static void check_top_codes(location where, const char *name, evs_storage stored) {
    const double *codes = read_values(stored.values);
    const double *scales = read_values(stored.extra);
    int top = stored.values.dtype == EVS_I8 ? 127 : 255;
    for (int64_t group = 0; group < count_elements(stored.extra); group++) {
        bool has_top = false;
        for (int i = 0; i < GROUP; i++)
            has_top |= ((int)codes[group * GROUP + i] & top) == top;
        if (!has_top && scales[group] != 0)
            fail_at(where, "group %lld of %s lacks the top code", (long long)group, name);
    }
}

/* The half weight beside a master or a remainder. */
static double half_of(evs_storage stored, double full) {
    if (stored.extra.dtype == EVS_F32 || isnan(full))
        return round_to(stored.values.dtype, full);
    return f32_from_bits((f32_bits(full) + 0x8000) & 0xffff0000);
}

void check_stores(location where, const char *name, evs_storage stored, const double *exact,
                  rounding mode) {
    scope temporaries = begin_scope();
    evs_dtype dtype = stored.values.dtype;
    int cut = bits_cut(stored);
    const double *found = decode(stored);
    const double *values = read_values(stored.values);
    const double *scales = cut == CUT_INT8 ? read_values(stored.extra) : NULL;
    for (int64_t i = 0, count = count_elements(stored.values); i < count; i++) {
        bool fits = false;
        if (scales)
            fits = is_encoded(found[i], exact[i], dtype, (int)scales[i / GROUP], mode);
        else if (!stored.extra.dtype && mode == TO_NEAREST)
            fits = is_same_number(found[i], round_to(dtype, exact[i]));
        else
            fits = is_rounded(found[i], exact[i], cut, mode);
        if (!fits)
            fail_at(where, "%s[%lld] is %a, for %a", name, (long long)i, found[i], exact[i]);
        if (!scales && stored.extra.dtype && !is_same_number(values[i], half_of(stored, found[i])))
            fail_at(where, "%s[%lld] is %a, but %a in full", name, (long long)i, values[i],
                    found[i]);
    }
    if (scales)
        check_top_codes(where, name, stored);
    end_scope(temporaries);
}

model *new_f32_twin(model *m) {
    model *full = new_model(m->group);
    full->step = m->step;
    const evs_param *param = add_param(full, new_decoded(stored_of(m, 0, "weight")), m->grads[0]);
    evs_param_info info = EVS_PARAM_INFO_INIT;
    assert_ok(evs_describe_param(&m->group, param, &info));
    for (const evs_state_info *s = info.state; s < info.state + info.num_state; s++)
        if (!s->idle)
            lend_state(full, 0, s->name,
                       strcmp(s->per, "element") == 0 ? new_decoded(stored_of(m, 0, s->name))
                                                      : new_clone(state_of(m, 0, s->name)));
    evs_named_tensor totals[EVS_MAX_STATE_TENSORS];
    int64_t count = 0;
    assert_ok(evs_optimizer_list_state(m->optimizer, WHOLE, totals, COUNT_OF(totals), &count));
    for (int64_t i = 0; i < count; i++)
        lend_state(full, WHOLE, totals[i].name, new_clone(totals[i].tensor));
    return full;
}

/* The average is left out: it follows the weight as that was rounded. */
void check_steps_like_f32(location where, model *m) {
    model *full = new_f32_twin(m);
    take_step(m);
    take_step(full);
    check_stores(where, "weight", stored_of(m, 0, "weight"), full_values(full, "weight"),
                 m->params[0].weight_format == EVS_WEIGHTS_NEAREST ? TO_NEAREST : EITHER_WAY);
    for (const evs_named_tensor *s = full->params->state;
         s < full->params->state + full->params->num_state; s++) {
        evs_storage stored;
        if (evs_optimizer_get_storage(m->optimizer, 0, s->name, &stored) != EVS_OK)
            check_holds(where, s->name, state_of(m, 0, s->name), s->tensor);
        else if (strcmp(s->name, "weight_ema") != 0)
            check_stores(where, s->name, stored, full_values(full, s->name), EITHER_WAY);
    }
}
