/* A step in any storage is the f32 step on the decoded state, and then one rounding. */
#include "storage.h"

#include <math.h>

/* The sizes span 2^24, so that some fall out of an 8-bit window, and some are zero. */
static void write_wide_range(evs_tensor grad, uint64_t seed) {
    int64_t count = count_elements(grad);
    double *values = scratch_array(double, count);
    for (int64_t i = 0; i < count; i++)
        values[i] = i % 29 ? ldexp(random_number(seed, i), -(int)(random_bits(0, i) % 24)) : 0;
    write_values(grad, values);
}

static void check_every_variant(storage kept) {
    for (int variant = 0; variant < NUM_NARROW_VARIANTS; variant += is_quick_run() ? 4 : 1) {
        name_case("%s, %s", storage_name(kept), variant_name(variant));
        scope of_case = begin_scope();
        model *m = stored_model(variant_group(variant), kept, DIMS(5, 96));
        m->step.max_grad_norm = variant % 2 ? 1 : INFINITY;
        write_all(state_of(m, 0, "step"), 3); /* RAdam switches on the way */
        for (uint64_t t = 0; t < 3; t++) {
            write_wide_range(m->grads[0], t);
            assert_steps_like_f32(m);
        }
        end_scope(of_case);
    }
}

TEST(each_result_is_a_neighbour_of_the_f32_result) {
    for_each_storage(check_every_variant);
}

TEST(split16_follows_the_f32_trajectory_bit_for_bit) {
    const storage split16 = {EVS_BF16, EVS_WEIGHTS_SPLIT16, EVS_MOMENTS_F32};
    for (int variant = 0; variant < NUM_VARIANTS; variant++) {
        name_case("%s", variant_name(variant));
        model *m = stored_model(variant_group(variant), split16, DIMS(1061));
        model *full = new_model(m->group);
        add_param(full, new_decoded(stored_of(m, 0, "weight")), m->grads[0]);
        m->step.max_grad_norm = full->step.max_grad_norm = 4;
        for (int t = 0; t < (is_quick_run() ? 3 : 50); t++) {
            train(m, 1);
            take_step(full);
        }
        assert_holds(new_decoded(stored_of(m, 0, "weight")), full->params[0].weight);
        for (const char *const *name = moments_of(&m->group); *name; name++)
            assert_holds(state_of(m, 0, *name), state_of(full, 0, *name));
    }
}

/* Each special fills one group, where it meets much noise, and stands alone in the next. */
static void check_special_gradients(storage kept) {
    const uint32_t magnitudes[] = {0,          1,          0x00012345, 0x00800000, 0x1f800001,
                                   0x5f7fffff, 0x7f7f0000, 0x7f7f0001, 0x7f7fffff, 0x7f800000,
                                   0x7f800001, 0x7fc00000, 0x7fff8000, 0x7fffffff};
    enum { ROWS = 2 * COUNT_OF(magnitudes), COLUMNS = 2 * GROUP };
    uint32_t bits[ROWS][COLUMNS];
    for (int row = 0; row < ROWS; row++)
        for (int i = 0; i < COLUMNS; i++)
            bits[row][i] = i < GROUP || i == GROUP + row
                               ? magnitudes[row / 2] | (uint32_t)(row % 2) << 31
                               : f32_bits(random_number(1, i));
    const evs_group groups[] = {transparent_group(), variant_group(1), lively_group(EVS_SGD),
                                lively_group(EVS_LION)};
    for (int i = 0; i < COUNT_OF(groups); i++) {
        model *m = stored_model(groups[i], kept, DIMS(ROWS, COLUMNS));
        write_all(m->params[0].weight, 0);
        m->grads[0] = new_tensor(EVS_F32, DIMS(ROWS, COLUMNS));
        write_bytes(m->grads[0], bits);
        assert_steps_like_f32(m);
        write_random(m->grads[0], 2, 1); /* the specials now come from the state */
        assert_steps_like_f32(m);
    }
}

TEST(zeros_subnormals_the_largest_numbers_infinities_and_nans) {
    for_each_storage(check_special_gradients);
}

/* With lr = 0, and a remainder that belongs to some earlier weight. */
static void check_every_bf16_weight(evs_weight_format format, evs_moment_format moments) {
    enum { COUNT = 1 << 16 };
    uint16_t *patterns = scratch_array(uint16_t, COUNT);
    for (int bits = 0; bits < COUNT; bits++)
        patterns[bits] = (uint16_t)bits;
    storage kept = {EVS_BF16, format, moments};
    model *m = stored_model(transparent_group(), kept, DIMS(COUNT / GROUP, GROUP));
    m->group.lr.value = 0;
    write_all(m->grads[0], 0);
    write_bytes(m->params[0].weight, patterns);
    evs_tensor before = new_clone(m->params[0].weight);
    double limit = format == EVS_WEIGHTS_SPLIT8 ? 128 : 32768;
    const double remainders[] = {0, -1, 1, -limit, limit - 1};
    for (int i = 0; i < COUNT_OF(remainders); i++) {
        name_case("%s, remainder %g", storage_name(kept), remainders[i]);
        if (has_state(m, 0, "remainder"))
            write_all(state_of(m, 0, "remainder"), remainders[i]);
        take_step(m);
        assert_holds(m->params[0].weight, before);
    }
}

TEST(neither_noise_nor_a_stale_remainder_moves_a_bf16_weight) {
    for (evs_weight_format format = EVS_WEIGHTS_STOCHASTIC; format <= EVS_WEIGHTS_SPLIT16; format++)
        for (evs_moment_format moments = EVS_MOMENTS_F32; moments <= EVS_MOMENTS_INT8; moments++)
            check_every_bf16_weight(format, moments);
}

TEST(an_element_stops_beside_an_infinite_or_nan_8_bit_moment) {
    const double bad_values[] = {INFINITY, NAN};
    const storage kept = {EVS_F32, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_INT8};
    for (int i = 0; i < COUNT_OF(bad_values); i++) {
        model *m = stored_model((evs_group)EVS_GROUP_INIT(EVS_ADAM), kept, DIMS(2, GROUP));
        evs_tensor weight = m->params[0].weight;
        write_all(weight, 1);
        write_all(m->grads[0], 1);
        write_value(m->grads[0], 0, bad_values[i]);
        for (int t = 0; t < 3; t++)
            take_step(m);
        assert_all_near(slice(weight, 1, GROUP - 1), 1 - 1e-3, 1e-6);
        assert_all_near(slice(weight, GROUP, GROUP), 1 - 3e-3, 0.3e-3);
    }
}

/* The copy shows what the format keeps, not the number before its rounding. */
static void check_copy(storage kept) {
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_BF16; dtype++) {
        model *m = stored_model(lively_group(EVS_ADAMW), kept, DIMS(33, GROUP));
        model *twin = stored_model(m->group, kept, DIMS(33, GROUP));
        evs_tensor copy = add_copy(m, 0, new_tensor(dtype, DIMS(33, GROUP)));
        train(m, 2);
        train(twin, 2);
        assert_same_params(m, twin);
        assert_holds(copy, new_decoded(stored_of(m, 0, "weight")));
    }
}

TEST(the_copy_is_the_stored_weight_rounded_to_nearest) {
    for_each_storage(check_copy);
}

TEST(auto_is_the_documented_pair) {
    const struct {
        evs_weight_format asked;
        storage meant;
    } cases[] = {{EVS_WEIGHTS_AUTO, STOCHASTIC_BF16},
                 {EVS_WEIGHTS_AUTO, {EVS_F16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32}},
                 {EVS_WEIGHTS_AUTO, ALL_F32},
                 {EVS_WEIGHTS_NEAREST, {EVS_F16, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_F32}},
                 {EVS_WEIGHTS_NEAREST, {EVS_BF16, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_BF16}},
                 {EVS_WEIGHTS_SPLIT8, {EVS_BF16, EVS_WEIGHTS_SPLIT8, EVS_MOMENTS_BF16}},
                 {EVS_WEIGHTS_SPLIT16, {EVS_BF16, EVS_WEIGHTS_SPLIT16, EVS_MOMENTS_F32}},
                 {EVS_WEIGHTS_MASTER, {EVS_BF16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32}}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        name_case("%s", storage_name(cases[i].meant));
        model *m = stored_model(lively_group(EVS_ADAMW), cases[i].meant, DIMS(4, GROUP));
        model *twin = stored_model(m->group, cases[i].meant, DIMS(4, GROUP));
        train(with_formats(m, cases[i].asked, EVS_MOMENTS_AUTO), 2);
        train(twin, 2);
        assert_int_equal(hash_params(m), hash_params(twin));
    }
}
