/* What keys the noise: shards get the bits of the whole, and replicas agree. */
#include "storage.h"

#include <string.h>

enum { ROWS = 347, ROW_LENGTH = 96, COUNT = ROWS * ROW_LENGTH, ID = 7 };

/* Flat slices of one weight, as a sharded run would have them. */
static model *new_shards(const model *whole, const int64_t *cuts, int num_shards) {
    model *shards = new_model(whole->group);
    evs_tensor weight = new_clone(whole->params[0].weight);
    for (int i = 0; i < num_shards; i++) {
        int64_t count = cuts[i + 1] - cuts[i];
        evs_param *shard = add_param(shards, slice(weight, cuts[i], count),
                                     slice(whole->grads[0], cuts[i], count));
        shard->id = ID;
        shard->offset = cuts[i];
        shard->row_length = whole->params[0].weight.shape[1];
    }
    return with_formats(shards, whole->params[0].weight_format, whole->params[0].moment_format);
}

static void assert_shards_give_the_whole(storage kept, dims shape, const int64_t *cuts,
                                         int num_shards) {
    model *whole = stored_model(variant_group(1), kept, shape);
    whole->params[0].id = ID;
    model *shards = new_shards(whole, cuts, num_shards);
    for (int t = 0; t < 2; t++) {
        train(whole, 1);
        take_step(shards);
    }
    for (int n = 0; n < NUM_TENSOR_NAMES; n++) {
        const char *name = tensor_names[n];
        if (!has_state(whole, 0, name) || strcmp(name, "step") == 0)
            continue;
        int64_t share = strstr(name, "_scales") ? GROUP : 1;
        for (int i = 0; i < num_shards; i++)
            check_holds(
                HERE, name, state_of(shards, i, name),
                slice(state_of(whole, 0, name), cuts[i] / share, (cuts[i + 1] - cuts[i]) / share));
    }
}

static void check_uneven_shards(storage kept) {
    const int64_t anywhere[] = {0, 1, 1001, 1001, 1024, TILE + 1030, COUNT};
    const int64_t between_groups[] = {0, 32, 992, 992, 1024, TILE + 1056, COUNT};
    assert_shards_give_the_whole(kept, DIMS(ROWS, ROW_LENGTH),
                                 kept.moments == EVS_MOMENTS_INT8 ? between_groups : anywhere, 6);
}

TEST(empty_and_uneven_shards_give_the_bits_of_the_whole) {
    for_each_storage(check_uneven_shards);
}

TEST(shards_of_odd_rows_keep_bf16_and_may_be_cut_anywhere) {
    const int64_t cuts[] = {0, 64, 101, 1568};
    assert_shards_give_the_whole(SPLIT8_INT8, DIMS(32, 49), cuts, 3);
}

TEST(the_shape_of_the_whole_decides_on_8_bit_moments) {
    const struct {
        dims shape, strides;
        int64_t row_length;
        bool has_codes;
    } cases[] = {{DIMS(64), DIMS(1), 0, false},         {NO_DIMS, NO_DIMS, 0, false},
                 {DIMS(32, 48), DIMS(48, 1), 0, false}, {DIMS(64, 1), DIMS(1, 1), 0, false},
                 {DIMS(3, 64), DIMS(1, 3), 0, false},   {DIMS(2, 32), DIMS(32, 1), 1, false},
                 {DIMS(1, 64), DIMS(64, 1), 0, true},   {DIMS(3, 4, 8), DIMS(32, 8, 1), 0, true},
                 {DIMS(64, 3), DIMS(1, 64), 0, true},   {DIMS(64), DIMS(1), 96, true}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        name_case("shape %d", i);
        model *m = new_model(lively_group(EVS_ADAMW));
        evs_param *param =
            add_param(m, new_strided(EVS_F32, cases[i].shape, cases[i].strides), NO_GRAD);
        param->moment_format = EVS_MOMENTS_INT8;
        param->row_length = cases[i].row_length;
        assert_int_equal(stored_of(m, 0, "exp_avg").values.dtype,
                         cases[i].has_codes ? EVS_I8 : EVS_BF16);
        assert_int_equal(stored_of(m, 0, "exp_avg_sq").values.dtype,
                         cases[i].has_codes ? EVS_U8 : EVS_BF16);
    }
}

TEST(a_shard_that_cuts_a_group_is_refused) {
    const int64_t cuts[][2] = {{0, 48}, {16, 48}, {48, 96}};
    model *whole = stored_model(lively_group(EVS_ADAMW), SPLIT8_INT8, DIMS(2, ROW_LENGTH));
    for (int i = 0; i < COUNT_OF(cuts); i++)
        assert_refused(try_create(new_shards(whole, cuts[i], 1)), "params[0].moment_format",
                       "whole groups of 32");
}

static model *small_model(storage kept) {
    return stored_model(lively_group(EVS_ADAMW), kept, DIMS(8, GROUP));
}

static void check_seeds(storage kept) {
    model *replicas[3];
    for (int i = 0; i < 3; i++) {
        replicas[i] = small_model(kept);
        replicas[i]->group.seed = i < 2 ? 5 : 6;
        train(replicas[i], is_quick_run() ? 3 : 100);
    }
    assert_same_params(replicas[0], replicas[1]);
    bool has_noise = kept.moments != EVS_MOMENTS_F32 || kept.weights == EVS_WEIGHTS_STOCHASTIC ||
                     kept.weights == EVS_WEIGHTS_SPLIT8;
    assert_int_equal(hash_params(replicas[0]) != hash_params(replicas[2]), has_noise);
}

TEST(replicas_agree_and_the_seed_changes_only_stochastic_formats) {
    for_each_storage(check_seeds);
}

TEST(a_changed_seed_holds_from_the_next_step) {
    model *m = small_model(SPLIT8_INT8);
    model *twin = small_model(SPLIT8_INT8);
    optimizer_of(m);
    m->group.seed = twin->group.seed = 9;
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    train(m, 2);
    train(twin, 2);
    assert_same_params(m, twin);
}

TEST(a_step_number_from_the_caller_keys_the_noise_as_a_count_does) {
    model *m = small_model(SPLIT8_INT8);
    model *twin = small_model(SPLIT8_INT8);
    for (m->step.step = 1; m->step.step <= 3; m->step.step++)
        train(m, 1);
    train(twin, 3);
    write_all(state_of(m, 0, "step"), 3);
    assert_same_params(m, twin);
}
