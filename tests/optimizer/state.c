/* State that is owned or lent, listed, saved and restored. */
#include "storage.h"

#include <math.h>
#include <string.h>

#define MASTER_F32 ((storage){EVS_BF16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32})

/* A model that has all the state of its storage. Only the second parameter has whole groups. */
static model *stateful_model(storage kept) {
    model *m = stored_model(lively_group(EVS_ADAMW), kept, DIMS(1061));
    add_random_param(m, new_tensor(kept.dtype, DIMS(3, 64)), new_tensor(kept.dtype, DIMS(3, 64)));
    with_formats(m, kept.weights, kept.moments);
    m->group.amsgrad = true;
    m->step.max_grad_norm = 1;
    evs_loss_scale *loss_scale = add_loss_scale(m);
    loss_scale->initial = 4;
    loss_scale->growth_interval = 2;
    return m;
}

typedef struct listing {
    evs_named_tensor entries[EVS_MAX_STATE_TENSORS];
    int64_t count;
} listing;

static listing list_state(model *m, int64_t param) {
    listing list = {0};
    assert_ok(evs_optimizer_list_state(optimizer_of(m), param, list.entries, EVS_MAX_STATE_TENSORS,
                                       &list.count));
    return list;
}

static void assert_listed(model *m, int64_t param, const char *name, evs_dtype dtype,
                          int64_t count) {
    name_case("%s", name);
    listing list = list_state(m, param);
    const evs_named_tensor *entry = list.entries;
    while (entry < list.entries + list.count && strcmp(entry->name, name) != 0)
        entry++;
    expect(entry < list.entries + list.count, "it is not listed");
    assert_ptr_equal(entry->tensor.data, state_of(m, param, name).data);
    assert_int_equal(entry->tensor.dtype, dtype);
    assert_int_equal(entry->tensor.device.type, test_device().type);
    assert_int_equal(count_elements(entry->tensor), count);
}

TEST(all_state_is_listed_by_name) {
    model *m = stateful_model(MASTER_F32);
    int64_t count = count_elements(m->params[1].weight);
    assert_int_equal(list_state(m, 1).count, 5);
    assert_listed(m, 1, "step", EVS_I64, 1);
    assert_listed(m, 1, "exp_avg", EVS_F32, count);
    assert_listed(m, 1, "exp_avg_sq", EVS_F32, count);
    assert_listed(m, 1, "max_exp_avg_sq", EVS_F32, count);
    assert_listed(m, 1, "master", EVS_F32, count);
    assert_int_equal(list_state(m, WHOLE).count, 6);
    assert_listed(m, WHOLE, "sum_squares", EVS_F64, 1);
    assert_listed(m, WHOLE, "grad_norm", EVS_F64, 1);
    assert_listed(m, WHOLE, "skipped_steps", EVS_I64, 1);
    assert_listed(m, WHOLE, "skip_streak", EVS_I64, 1);
    assert_listed(m, WHOLE, "loss_scale", EVS_F32, 1);
    assert_listed(m, WHOLE, "good_steps", EVS_I64, 1);
}

TEST(remainders_codes_and_scales_are_listed_and_stored_in_pairs) {
    model *m = stateful_model(SPLIT8_INT8);
    assert_int_equal(list_state(m, 1).count, 8);
    assert_listed(m, 1, "remainder", EVS_I8, 192);
    assert_listed(m, 1, "exp_avg_codes", EVS_I8, 192);
    assert_listed(m, 1, "exp_avg_sq_codes", EVS_U8, 192);
    assert_listed(m, 1, "max_exp_avg_sq_codes", EVS_U8, 192);
    assert_listed(m, 1, "exp_avg_scales", EVS_I16, 6);
    assert_listed(m, 1, "exp_avg_sq_scales", EVS_I16, 6);
    assert_listed(m, 1, "max_exp_avg_sq_scales", EVS_I16, 6);
    assert_ptr_equal(stored_of(m, 1, "weight").extra.data, state_of(m, 1, "remainder").data);
    evs_storage moment = stored_of(m, 1, "exp_avg_sq");
    assert_ptr_equal(moment.values.data, state_of(m, 1, "exp_avg_sq_codes").data);
    assert_ptr_equal(moment.extra.data, state_of(m, 1, "exp_avg_sq_scales").data);
    assert_int_equal(stored_of(m, 0, "exp_avg").extra.dtype, 0);
}

TEST(only_state_in_use_is_listed) {
    model *m = plain_model();
    assert_int_equal(list_state(m, 0).count, 3);
    assert_int_equal(list_state(m, WHOLE).count, 4);
}

TEST(a_short_list_is_not_overrun) {
    model *m = plain_model();
    listing list = {0};
    assert_ok(evs_optimizer_list_state(optimizer_of(m), 0, NULL, 0, &list.count));
    assert_int_equal(list.count, 3);
    assert_ok(evs_optimizer_list_state(m->optimizer, 0, list.entries, 2, &list.count));
    assert_int_equal(list.count, 3);
    assert_non_null(list.entries[1].name);
    assert_null(list.entries[2].name);
}

TEST(owned_state_starts_as_zeros_and_a_master_as_the_weight) {
    model *m = stateful_model(MASTER_F32);
    for (int64_t p = 0; p < m->num_params; p++) {
        assert_all(state_of(m, p, "step"), 0);
        assert_all(state_of(m, p, "exp_avg"), 0);
        assert_all(state_of(m, p, "exp_avg_sq"), 0);
        assert_all(state_of(m, p, "max_exp_avg_sq"), 0);
        assert_holds(state_of(m, p, "master"), m->params[p].weight);
    }
    assert_all(state_of(m, WHOLE, "skipped_steps"), 0);
    assert_all(state_of(m, WHOLE, "skip_streak"), 0);
    assert_all(state_of(m, WHOLE, "good_steps"), 0);
    assert_all(state_of(m, WHOLE, "loss_scale"), 4);
}

/* Stops a run after a skip and between two growths of the loss scale, hands its state to a new
 * optimizer entry by entry, and runs both on. */
static void resume(storage kept, void (*restore)(model *m, int64_t param, evs_named_tensor saved)) {
    model *original = stateful_model(kept);
    write_value(original->grads[0], 0, INFINITY);
    assert_step_skips(original);
    train(original, 3);

    model *resumed = stateful_model(kept);
    resumed->batch = original->batch;
    for (int64_t p = 0; p < original->num_params; p++)
        write_bytes(resumed->params[p].weight, read_bytes(original->params[p].weight));
    for (int64_t p = WHOLE; p < original->num_params; p++) {
        listing saved = list_state(original, p);
        for (int64_t i = 0; i < saved.count; i++)
            restore(resumed, p, saved.entries[i]);
    }

    train(original, 3);
    train(resumed, 3);
    assert_same_params(resumed, original);
    listing whole = list_state(original, WHOLE);
    for (int64_t i = 0; i < whole.count; i++) {
        const char *name = whole.entries[i].name;
        check_holds(HERE, name, state_of(resumed, WHOLE, name), whole.entries[i].tensor);
    }
}

static void overwrite_owned(model *m, int64_t param, evs_named_tensor saved) {
    write_bytes(state_of(m, param, saved.name), read_bytes(saved.tensor));
}

static void lend_a_clone(model *m, int64_t param, evs_named_tensor saved) {
    lend_state(m, param, saved.name, new_clone(saved.tensor));
}

static void resume_both_ways(storage kept) {
    resume(kept, overwrite_owned);
    resume(kept, lend_a_clone);
}

TEST(a_run_resumes_exactly_from_overwritten_or_lent_state) {
    for_each_storage(resume_both_ways);
}

TEST(lent_and_owned_state_mix) {
    model *m = clipped_model();
    model *twin = clipped_model();
    evs_tensor moment =
        lend_state(m, 0, "exp_avg_sq", new_filled(EVS_F32, shape_of(m->params[0].weight), 0));
    evs_tensor count = lend_state(m, 1, "step", new_filled(EVS_I32, NO_DIMS, 0));
    evs_tensor norm = lend_state(m, WHOLE, "grad_norm", new_tensor(EVS_F64, DIMS(1)));
    train(m, 3);
    train(twin, 3);
    assert_same_params(m, twin);
    assert_holds(moment, state_of(twin, 0, "exp_avg_sq"));
    assert_holds(norm, state_of(twin, WHOLE, "grad_norm"));
    assert_all(count, 3);
    assert_listed(m, 1, "step", EVS_I32, 1);
}

TEST(step_counts_pass_the_limits_of_f32_and_i32) {
    model *m = plain_model();
    evs_tensor narrow = lend_state(m, 0, "step", new_filled(EVS_I32, NO_DIMS, 0x1p24));
    write_all(state_of(m, 1, "step"), INT32_MAX);
    train(m, 3);
    assert_all(narrow, 0x1p24 + 3);
    assert_all(state_of(m, 1, "step"), 0x1p31 + 2);
}

TEST(a_parameter_without_a_gradient_stays_as_it_is) {
    model *m = plain_model();
    model *two_steps = plain_model();
    evs_tensor grad = m->grads[1];
    take_step(m);
    bind_grad(m, 1, NO_GRAD);
    take_step(m);
    bind_grad(m, 1, grad);
    take_step(m);
    take_step(two_steps);
    take_step(two_steps);
    assert_exactly(state_value(m, 0, "step"), 3);
    assert_exactly(state_value(m, 1, "step"), 2);
    assert_holds(m->params[1].weight, two_steps->params[1].weight);
    assert_holds(state_of(m, 1, "exp_avg"), state_of(two_steps, 1, "exp_avg"));
}

TEST(a_step_without_any_gradient_changes_nothing) {
    model *m = clipped_model();
    for (int64_t p = 0; p < m->num_params; p++)
        m->grads[p] = NO_GRAD;
    uint64_t before = hash_params(m);
    take_step(m);
    assert_int_equal(hash_params(m), before);
    assert_exactly(state_value(m, WHOLE, "grad_norm"), 0);
    assert_exactly(state_value(m, WHOLE, "skipped_steps"), 0);
}

TEST(the_structs_passed_in_are_copied) {
    model *m = plain_model();
    model *twin = plain_model();
    evs_tensor copy = add_copy(m, 0, new_tensor(EVS_F16, shape_of(m->params[0].weight)));
    char name[] = "exp_avg";
    lend_state(m, 0, name, new_filled(EVS_F32, shape_of(copy), 0));
    optimizer_of(m);
    name[0] = '\0';
    m->group.lr.value = 5;
    m->grads[0] = NO_GRAD;
    memset((void *)m->params[0].half_copy, 0, sizeof copy);
    take_step(m);
    take_step(twin);
    assert_same_params(m, twin);
    assert_holds(copy, twin->params[0].weight);
}
