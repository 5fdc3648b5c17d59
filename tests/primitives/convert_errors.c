/* What evs_convert refuses. */
#include "optimizer/storage.h"

#define SHAPE DIMS(4, GROUP)

static evs_storage alone(evs_tensor values) {
    return (evs_storage){.values = values};
}

static evs_storage pair(evs_tensor values, evs_tensor extra) {
    return (evs_storage){values, extra};
}

static evs_tensor matrix(evs_dtype dtype) {
    return new_tensor(dtype, SHAPE);
}

static evs_tensor four_scales(void) {
    return new_tensor(EVS_I16, DIMS(4));
}

static evs_storage random_f32(void) {
    evs_tensor values = matrix(EVS_F32);
    write_random(values, 1, 1);
    return alone(values);
}

static uint64_t hash_stored(evs_storage stored) {
    uint64_t hash = hash_tensor(0, stored.values);
    return stored.extra.dtype ? hash_tensor(hash, stored.extra) : hash;
}

#define assert_refuses(to, from, argument, word) check_refuses(HERE, to, from, argument, word)

static void check_refuses(location where, evs_storage to, evs_storage from, const char *argument,
                          const char *word) {
    uint64_t before = hash_stored(to);
    check_status(where, evs_convert(test_context(), &to, &from), EVS_INVALID_ARGUMENT, argument,
                 word);
    if (hash_stored(to) != before)
        fail_at(where, "a refusal wrote something");
}

TEST(null_arguments) {
    evs_storage to = random_f32();
    evs_storage from = random_f32();
    assert_refused(evs_convert(NULL, &to, &from), "context", "NULL");
    assert_refused(evs_convert(test_context(), NULL, &from), "to", "NULL");
    assert_refused(evs_convert(test_context(), &to, NULL), "from", "NULL");
    from.values.data = NULL;
    assert_refuses(to, from, "from.values", "NULL");
}

TEST(tensors_that_are_no_format) {
    const struct {
        evs_storage stored;
        bool blames_extra;
        const char *word;
    } cases[] = {
        {pair(matrix(EVS_F64), matrix(EVS_F32)), true, "f64"},
        {alone(matrix(EVS_I16)), false, "i16"},
        {pair(new_strided(EVS_I8, SHAPE, DIMS(64, 1)), four_scales()), false, "dense"},
        {pair(new_tensor(EVS_U8, DIMS(4, 33)), four_scales()), false, "whole groups"},
        {pair(matrix(EVS_F32), matrix(EVS_F32)), true, "f32"},
        {pair(matrix(EVS_F16), matrix(EVS_I16)), true, "i16"},
        {pair(matrix(EVS_BF16), matrix(EVS_U8)), true, "u8"},
        {pair(matrix(EVS_BF16), new_tensor(EVS_I8, DIMS(128))), true, "shape"},
        {alone(matrix(EVS_I8)), true, "scales"},
        {pair(matrix(EVS_U8), new_tensor(EVS_F32, DIMS(4))), true, "f32"},
        {pair(matrix(EVS_U8), new_tensor(EVS_I16, DIMS(3))), true, "have 4 scales"},
        {pair(matrix(EVS_I8), new_strided(EVS_I16, DIMS(4), DIMS(-1))), true, "contiguous"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        name_case("%d", i);
        assert_refuses(cases[i].stored, random_f32(),
                       cases[i].blames_extra ? "to.extra" : "to.values", cases[i].word);
        assert_refuses(random_f32(), cases[i].stored,
                       cases[i].blames_extra ? "from.extra" : "from.values", cases[i].word);
    }
}

TEST(another_shape_or_other_groups) {
    assert_refuses(alone(new_tensor(EVS_F32, DIMS(GROUP, 4))), random_f32(), "to.values", "shape");
    assert_refuses(pair(new_strided(EVS_I8, SHAPE, DIMS(1, 4)), four_scales()),
                   pair(matrix(EVS_I8), four_scales()), "to.values", "memory order");
}

TEST(tensors_that_overlap) {
    evs_storage full = random_f32();
    evs_tensor half = matrix(EVS_BF16);
    evs_tensor remainder = matrix(EVS_I16);
    evs_tensor scales = four_scales();
    evs_tensor half_as_i16 = half;
    half_as_i16.dtype = EVS_I16;
    assert_refuses(full, full, "to.values", "overlaps from.values");
    assert_refuses(pair(half, full.values), full, "to.extra", "overlaps from.values");
    assert_refuses(full, pair(half, full.values), "to.values", "overlaps from.extra");
    assert_refuses(pair(half, half_as_i16), full, "to.extra", "overlaps to.values");
    assert_refuses(pair(matrix(EVS_I8), scales), pair(matrix(EVS_I8), scales), "to.extra",
                   "overlaps from.extra");
    assert_refuses(alone(strided_view(half, 0, SHAPE, DIMS(0, 1))), full, "to.values", "overlap");

    /* The exception is for the very same half weight, and for nothing else. */
    assert_refuses(pair(half, remainder), pair(half, remainder), "to.extra", "overlaps from.extra");
    assert_refuses(pair(half, remainder), alone(strided_view(half, 0, SHAPE, DIMS(1, 4))),
                   "to.values", "overlaps from.values");
}

TEST(a_shared_half_weight_stays_when_there_is_nothing_else_to_write) {
    evs_storage split = pair(matrix(EVS_BF16), matrix(EVS_I16));
    evs_storage plain = alone(split.values);
    uint64_t before = hash_stored(split);
    assert_ok(evs_convert(test_context(), &plain, &split));
    assert_int_equal(hash_stored(split), before);
}
