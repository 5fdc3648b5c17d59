#include "trial.h"

#include <math.h>
#include <string.h>

bool is_victim(trial *t, const char *name) {
    if (t->fields++ != t->victim)
        return false;
    t->spoiled = name;
    return true;
}

/* In [least, most], often at an end, and with every magnitude alike. */
static int64_t between(dice *d, int64_t least, int64_t most) {
    int shift = roll(d, 64);
    uint64_t width = (uint64_t)most - (uint64_t)least;
    uint64_t inward = (roll_bits(d) >> shift) % (width + 1);
    return (int64_t)(one_in(d, 2) ? (uint64_t)least + inward : (uint64_t)most - inward);
}

static int64_t outside(dice *d, int64_t least, int64_t most, int64_t largest) {
    return most == largest || one_in(d, 2) ? between(d, -largest - 1, least - 1)
                                           : between(d, most + 1, largest);
}

int64_t some_i64(trial *t, const char *name, int64_t good, int64_t least, int64_t most) {
    return is_victim(t, name) ? outside(&t->dice, least, most, INT64_MAX) : good;
}

int32_t some_i32(trial *t, const char *name, int32_t good, int32_t least, int32_t most) {
    return is_victim(t, name) ? (int32_t)outside(&t->dice, least, most, INT32_MAX) : good;
}

size_t some_size(trial *t, const char *name, size_t good) {
    if (!is_victim(t, name))
        return good;
    return one_in(&t->dice, 4) ? 0
                               : (size_t)outside(&t->dice, (int64_t)good, (int64_t)good, INT64_MAX);
}

static double real_outside(dice *d, double least, double most) {
    double far = ldexp(1, roll(d, 2000) - 1000);
    const double values[] = {-INFINITY,   INFINITY,   nextafter(least, -INFINITY),
                             least - far, most + far, nextafter(most, INFINITY)};
    double value = values[roll(d, COUNT_OF(values))];
    return (value < least || value > most) && !one_in(d, 4) ? value : NAN;
}

double some_real(trial *t, const char *name, double good, double least, double most) {
    return is_victim(t, name) ? real_outside(&t->dice, least, most) : good;
}

void *next_slot(trial *t) {
    assert_true(t->slots < NUM_SLOTS);
    return slice(t->arena, (int64_t)SLOT_BYTES * t->slots++, 1).data;
}

static evs_dtype unknown_dtype(dice *d) {
    return (evs_dtype)outside(d, 0, EVS_U64, INT32_MAX); /* 0 may stand for "absent" */
}

evs_scalar some_scalar(trial *t, const char *name, double good, double least, double most) {
    if (!is_victim(t, name))
        return (evs_scalar)EVS_HOST_SCALAR(good);
    if (least > -INFINITY && one_in(&t->dice, 2))
        return (evs_scalar)EVS_HOST_SCALAR(real_outside(&t->dice, least, most));
    char *slot = next_slot(t);
    if (one_in(&t->dice, 2))
        return (evs_scalar)EVS_DEVICE_SCALAR(slot + 1 + roll(&t->dice, 3), EVS_F32);
    return (evs_scalar)EVS_DEVICE_SCALAR(slot, unknown_dtype(&t->dice));
}

/* No flaw undoes another. */
static void add_flaw(dice *d, evs_tensor *tensor, char *slot) {
    const int64_t huge = INT64_C(1) << 62;
    int dim = roll(d, 2);
    switch (roll(d, 8)) {
    case 0:
        tensor->data = evs_dtype_size(tensor->dtype) > 1 && one_in(d, 2) ? slot + 1 : NULL;
        break;
    case 1:
        tensor->dtype = unknown_dtype(d);
        break;
    case 2:
        tensor->ndim = (int32_t)outside(d, 0, EVS_MAX_DIMS, INT32_MAX);
        break;
    case 3:
        tensor->shape[dim] = outside(d, 0, huge, INT64_MAX);
        break;
    case 4: /* only the product overflows */
        tensor->shape[0] = tensor->shape[1] = between(d, INT64_C(1) << 32, INT64_C(1) << 40);
        break;
    case 5:
        tensor->strides[dim] = outside(d, -huge, huge, INT64_MAX);
        break;
    case 6:
        tensor->device.index = (int32_t)outside(d, 0, 0, INT32_MAX);
        break;
    default:
        tensor->device.type =
            (evs_device_type)outside(d, test_device().type, test_device().type, INT32_MAX);
    }
}

evs_tensor some_tensor(trial *t, const char *name, evs_dtype dtype) {
    char *slot = next_slot(t);
    evs_tensor tensor =
        evs_tensor_view(test_device(), slot, dtype, 2, (int64_t[]){t->side, t->side});
    if (is_victim(t, name))
        do
            add_flaw(&t->dice, &tensor, slot);
        while (one_in(&t->dice, 4));
    return tensor;
}

static trial new_fixture(void) {
    dims shape = DIMS(MAX_SIDE, MAX_SIDE);
    trial t = {.m = new_model(lively_group(EVS_ADAMW)),
               .arena = new_tensor(EVS_U8, DIMS((int64_t)NUM_SLOTS * SLOT_BYTES)),
               .out = scratch(sizeof *t.out)};
    add_random_param(t.m, new_tensor(EVS_F32, shape), new_tensor(EVS_F32, shape));
    take_step(t.m);
    uint8_t bytes[NUM_SLOTS * SLOT_BYTES];
    for (int i = 0; i < COUNT_OF(bytes); i++)
        bytes[i] = (uint8_t)(random_bits(1, i) % 64); /* finite in every type */
    write_bytes(t.arena, bytes);
    memset(t.out, 0x5a, sizeof *t.out);
    t.out->info.struct_size = sizeof t.out->info;
    t.out->report.struct_size = sizeof t.out->report;
    return t;
}

static trial begin_trial(trial fixture, uint64_t seed, int victim) {
    fixture.dice.seed = seed;
    fixture.victim = victim;
    fixture.side = 2 + roll(&fixture.dice, MAX_SIDE - 1);
    fixture.dtype = (evs_dtype)(EVS_F16 + roll(&fixture.dice, 4));
    return fixture;
}

/* With no victim the call succeeds, so a refusal is the victim's doing. */
static int count_fields(const entry_point *point) {
    name_case("%s, with nothing spoiled", point->name);
    scope of_fixture = begin_scope();
    trial t = begin_trial(new_fixture(), 0, NO_VICTIM);
    assert_ok(point->call(&t));
    end_scope(of_fixture);
    return t.fields;
}

static void check_entry_point(const entry_point *point, uint64_t first_seed, int64_t calls) {
    int fields = count_fields(point);
    trial fixture = new_fixture();
    trial untouched = new_fixture();
    for (int64_t i = 0; i < calls || i < fields; i++) {
        name_case("%s, call %lld", point->name, (long long)i);
        trial t = begin_trial(fixture, first_seed + (uint64_t)i, (int)(i % (fields ? fields : 1)));
        evs_status status = point->call(&t);
        expect(t.spoiled, "the call has no field %d", t.victim);
        assert_refused(status, t.spoiled, "");
        expect(memcmp((char *)t.out, (char *)untouched.out, sizeof *t.out) == 0,
               "an output was written, despite \"%s\"", evs_last_error());
    }
    name_case("%s, after all calls", point->name);
    assert_holds(fixture.arena, untouched.arena);
    assert_same_params(fixture.m, untouched.m);
    take_step(fixture.m);
    take_step(untouched.m);
    assert_same_params(fixture.m, untouched.m);
    assert_exactly(state_value(fixture.m, WHOLE, "skipped_steps"), 0);
}

void check_bad_calls(const entry_point *points, int count, int64_t usual) {
    int64_t calls = cases_wanted("EVENSTEP_TEST_BAD_CALLS", ALL_BAD_CALLS) * usual / ALL_BAD_CALLS;
    for (int i = 0; i < count; i++) {
        scope of_point = begin_scope();
        check_entry_point(&points[i], (uint64_t)i << 40, (calls + count - 1) / count);
        end_scope(of_point);
    }
}
