/* Gradient scales, overflow, the found-inf flag, the dynamic loss scale and zeroed gradients. */
#include "storage.h"

#include <math.h>

static const evs_dtype scale_types[] = {EVS_F32, EVS_F64, EVS_I32};

static void assert_unscales(evs_scalar scale) {
    model *m = constant_model(EVS_ADAMW, 1, 1024);
    m->step.grad_scale = scale;
    take_step(m);
    /* The moment shows a wrong scale; the weight's update would hide it. */
    assert_all_near(state_of(m, 0, "exp_avg"), 0.1, 1e-8);
    assert_all(m->grads[0], 1024);
    write_value(m->grads[0], 0, INFINITY);
    assert_step_skips(m);
}

TEST(gradients_are_divided_by_a_scale_of_any_type) {
    assert_unscales((evs_scalar)EVS_HOST_SCALAR(1024));
    for (int i = 0; i < COUNT_OF(scale_types); i++) {
        name_case("%s", evs_dtype_name(scale_types[i]));
        assert_unscales(new_device_scalar(scale_types[i], 1024));
    }
}

TEST(a_device_scale_that_is_not_positive_and_finite_skips) {
    const double scales[] = {0, -2, INFINITY, NAN};
    model *m = plain_model();
    for (int i = 0; i < COUNT_OF(scale_types); i++) {
        for (int s = 0; s < (scale_types[i] == EVS_I32 ? 2 : COUNT_OF(scales)); s++) {
            name_case("%s %g", evs_dtype_name(scale_types[i]), scales[s]);
            m->step.grad_scale = new_device_scalar(scale_types[i], scales[s]);
            assert_step_skips(m);
        }
    }
}

TEST(a_found_inf_flag_of_any_type_skips_without_a_scale) {
    /* Some of these are zero in their low bytes, or when narrowed. */
    const struct {
        evs_dtype dtype;
        double raised;
    } flags[] = {{EVS_F32, 1},   {EVS_F32, -0.5},   {EVS_F32, NAN}, {EVS_F64, 1e-300},
                 {EVS_I32, 256}, {EVS_I64, 0x1p32}, {EVS_BOOL, 1}};
    model *m = plain_model();
    model *twin = plain_model();
    for (int i = 0; i < COUNT_OF(flags); i++) {
        name_case("%s %g", evs_dtype_name(flags[i].dtype), flags[i].raised);
        evs_tensor flag = new_filled(flags[i].dtype, NO_DIMS, flags[i].raised);
        m->step.found_inf = (evs_scalar)EVS_DEVICE_SCALAR(flag.data, flag.dtype);
        assert_step_skips(m);
        write_all(flag, 0);
        train(m, 1);
        train(twin, 1);
        assert_same_params(m, twin);
    }
    m->step.found_inf = (evs_scalar)EVS_HOST_SCALAR(1);
    assert_step_skips(m);
}

TEST(one_bad_element_of_the_last_group_skips_every_group) {
    enum { CLIP, LOSS_SCALE, SKIP_NONFINITE, NUM_REASONS };
    const double bad_values[] = {INFINITY, -INFINITY, NAN};
    const evs_group groups[] = {lively_group(EVS_ADAMW), lively_group(EVS_RADAM)};
    for (int reason = 0; reason < NUM_REASONS; reason++) {
        for (evs_dtype dtype = EVS_F16; dtype <= EVS_F64; dtype++) {
            name_case("reason %d to measure, %s", reason, evs_dtype_name(dtype));
            model *m = random_model(groups[0], dtype, dtype);
            m->options.groups = groups;
            m->options.num_groups = COUNT_OF(groups);
            add_random_param(m, new_tensor(dtype, DIMS(TILE + 3)),
                             new_tensor(dtype, DIMS(TILE + 3)))
                ->group = 1;
            m->step.skip_nonfinite = reason == SKIP_NONFINITE;
            if (reason == CLIP)
                m->step.max_grad_norm = 1;
            if (reason == LOSS_SCALE)
                add_loss_scale(m);
            take_step(m);
            for (int i = 0; i < COUNT_OF(bad_values); i++) {
                write_value(m->grads[m->num_params - 1], TILE + 2, bad_values[i]);
                assert_step_skips(m);
            }
        }
    }
}

TEST(nan_spreads_when_nothing_looks_for_it) {
    for (int variant = 0; variant < NUM_VARIANTS; variant++) {
        name_case("%s", variant_name(variant));
        model *m = constant_model(EVS_ADAMW, 1, 1);
        m->group = variant_group(variant);
        write_value(m->grads[0], 5, NAN);
        take_step(m);
        assert_true(isnan(read_value(m->params[0].weight, 5)));
        assert_true(isfinite(read_value(m->params[0].weight, 4)));
        assert_exactly(state_value(m, WHOLE, "skipped_steps"), 0);
        if (m->group.amsgrad)
            assert_true(isnan(read_value(state_of(m, 0, "max_exp_avg_sq"), 5)));
    }
}

TEST(skips_are_counted_in_all_and_in_a_row) {
    const int streaks[] = {1, 2, 0, 0, 1, 0};
    model *m = constant_model(EVS_ADAMW, 1, 1);
    for (int i = 0; i < COUNT_OF(streaks); i++) {
        m->step.found_inf.value = streaks[i];
        take_step(m);
        assert_exactly(state_value(m, WHOLE, "skip_streak"), streaks[i]);
    }
    assert_exactly(state_value(m, WHOLE, "skipped_steps"), 3);
    assert_exactly(state_value(m, 0, "step"), 3);
}

TEST(a_dynamic_loss_scale_grows_and_backs_off_between_its_limits) {
    enum { GOOD, OVERFLOW, FLAG };
    const struct {
        int event;
        double scale, good_steps;
    } history[] = {{GOOD, 16, 1}, {GOOD, 48, 0},    {GOOD, 48, 1}, {OVERFLOW, 12, 0}, {GOOD, 12, 1},
                   {FLAG, 3, 0},  {OVERFLOW, 2, 0}, {GOOD, 2, 1},  {GOOD, 6, 0},      {GOOD, 6, 1},
                   {GOOD, 18, 0}, {GOOD, 18, 1},    {GOOD, 50, 0}};
    model *m = plain_model();
    model *twin = plain_model(); /* is told each step's scale */
    *add_loss_scale(m) = (evs_loss_scale){.struct_size = sizeof(evs_loss_scale),
                                          .initial = 16,
                                          .growth_factor = 3,
                                          .backoff_factor = 0.25,
                                          .growth_interval = 2,
                                          .min = 2,
                                          .max = 50};
    for (int i = 0; i < COUNT_OF(history); i++) {
        name_case("step %d", i);
        twin->step.grad_scale.value = state_value(m, WHOLE, "loss_scale");
        write_value(m->grads[2], 0, history[i].event == OVERFLOW ? (double)INFINITY : 1);
        write_value(twin->grads[2], 0, 1);
        m->step.found_inf.value = history[i].event == FLAG;
        take_step(m);
        if (history[i].event == GOOD)
            take_step(twin);
        assert_same_params(m, twin);
        assert_exactly(state_value(m, WHOLE, "loss_scale"), history[i].scale);
        assert_exactly(state_value(m, WHOLE, "good_steps"), history[i].good_steps);
    }
}

TEST(the_loss_scale_stays_positive_through_200_overflows) {
    model *m = constant_model(EVS_ADAMW, 1, INFINITY);
    const evs_loss_scale *limits = add_loss_scale(m);
    for (int i = 0; i < 200; i++)
        take_step(m);
    assert_exactly(state_value(m, WHOLE, "loss_scale"), limits->min);
    assert_exactly(state_value(m, WHOLE, "skip_streak"), 200);
    assert_all(m->params[0].weight, 1);
}

TEST(the_largest_loss_scale_stays_finite_when_due_to_grow) {
    model *m = constant_model(EVS_ADAMW, 1, 0x1p127);
    evs_loss_scale *loss_scale = add_loss_scale(m);
    loss_scale->initial = 0x1p127;
    loss_scale->growth_interval = 1;
    take_step(m);
    assert_exactly(state_value(m, WHOLE, "loss_scale"), 0x1p127);
    assert_all_near(state_of(m, 0, "exp_avg"), 0.1, 1e-7);
}

static void assert_grads_are_zero(const model *m) {
    for (int64_t p = 0; p < m->num_params; p++)
        assert_all(m->grads[p], 0);
}

TEST(gradients_are_zeroed_only_on_request) {
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_F64; dtype++) {
        name_case("%s", evs_dtype_name(dtype));
        model *m = random_model(lively_group(EVS_ADAM), dtype, dtype);
        model *twin = random_model(lively_group(EVS_ADAM), dtype, dtype);
        evs_tensor original = new_clone(twin->grads[0]);
        twin->step.max_grad_norm = m->step.max_grad_norm = 1;
        m->step.zero_grads = true;
        take_step(m);
        take_step(twin);
        assert_same_params(m, twin);
        assert_grads_are_zero(m);
        assert_holds(twin->grads[0], original);
    }
}

static void assert_skip_leaves_no_trace(evs_group group, storage kept) {
    model *m = stored_model(group, kept, DIMS(35, GROUP));
    model *twin = stored_model(m->group, kept, DIMS(35, GROUP));
    m->step.skip_nonfinite = m->step.zero_grads = true;
    train(m, 2);
    write_all(m->grads[0], NAN);
    assert_step_skips(m);
    assert_grads_are_zero(m);
    train(m, 2);
    train(twin, 4);
    assert_same_params(m, twin);
}

static void check_skip_leaves_no_trace(storage kept) {
    for (int set = 0; set < NUM_MOMENT_SETS; set++)
        assert_skip_leaves_no_trace(variant_group(variant_with_moments[set]), kept);
    assert_skip_leaves_no_trace(lively_group(EVS_MUON), kept);
}

TEST(a_skipped_step_leaves_no_trace_in_any_storage_or_its_noise) {
    for_each_storage(check_skip_leaves_no_trace);
}

TEST(gradients_are_zeroed_in_a_skipped_step_too) {
    model *m = clipped_model();
    m->step.zero_grads = true;
    write_value(m->grads[0], 0, NAN);
    assert_step_skips(m);
    assert_grads_are_zero(m);

    m = plain_model();
    m->step.zero_grads = true;
    m->step.found_inf.value = 1;
    assert_step_skips(m);
    assert_grads_are_zero(m);
}
