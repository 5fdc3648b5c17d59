/* The global norm, the clip, and measure and apply as separate calls. */
#include "reference.h"

#include <math.h>

static void assert_step_follows(model *m) {
    reference ref = new_reference(m);
    follow_step(&ref);
    take_step(m);
    assert_follows(&ref);
    assert_near(state_value(m, WHOLE, "grad_norm"), ref.grad_norm, 1e-13 * ref.grad_norm);
    assert_exactly(state_value(m, WHOLE, "skipped_steps"), 0);
}

TEST(the_norm_is_unscaled_and_taken_before_the_clip) {
    for (evs_dtype grad_type = EVS_F16; grad_type <= EVS_F64; grad_type++) {
        name_case("%s", evs_dtype_name(grad_type));
        model *m = random_model(lively_group(EVS_ADAM), EVS_F64, grad_type);
        m->step.max_grad_norm = 0.5;
        m->step.grad_scale.value = 3;
        assert_step_follows(m);
        double stored_norm = 3 * state_value(m, WHOLE, "grad_norm");
        assert_near(sqrt(state_value(m, WHOLE, "sum_squares")), stored_norm, 1e-13);
    }
}

TEST(a_clip_that_is_not_reached_changes_no_bit) {
    model *m = plain_model();
    model *twin = plain_model();
    m->step.max_grad_norm = 1000;
    train(m, 2);
    train(twin, 2);
    assert_same_params(m, twin);
}

TEST(the_norm_is_nan_after_a_step_that_measured_nothing) {
    model *m = plain_model();
    m->step.skip_nonfinite = true;
    assert_step_follows(m);
    m->step.skip_nonfinite = false;
    take_step(m);
    assert_true(isnan(state_value(m, WHOLE, "grad_norm")));
}

TEST(zero_gradients_with_a_clip_are_an_ordinary_step) {
    model *m = constant_model(EVS_ADAMW, 1, 0);
    m->step.max_grad_norm = 1;
    assert_step_follows(m);
    assert_exactly(state_value(m, 0, "step"), 1);
}

TEST(squares_outside_the_range_of_f32_are_measured) {
    const double grads[] = {1e30, 1e-30};
    for (int i = 0; i < COUNT_OF(grads); i++) {
        model *m = constant_model(EVS_ADAMW, 1, grads[i]);
        m->step.max_grad_norm = 1;
        take_step(m);
        double norm = grads[i] * sqrt((double)count_elements(m->grads[0]));
        double moment = 0.1 * grads[i] / fmax(norm, 1);
        assert_near(state_value(m, WHOLE, "grad_norm"), norm, 1e-7 * norm);
        assert_all_near(state_of(m, 0, "exp_avg"), moment, 1e-6 * moment);
    }
}

TEST(a_sum_that_overflows_f64_skips_the_step) {
    model *m = random_model(lively_group(EVS_ADAMW), EVS_F64, EVS_F64);
    m->step.max_grad_norm = 1;
    write_value(m->grads[1], 0, 1e200);
    assert_step_skips(m);
}

TEST(a_parameter_outside_the_norm_is_clipped_but_adds_nothing) {
    model *m = clipped_model();
    m->params[0].in_norm = false;
    assert_step_follows(m);
}

TEST(a_parameter_outside_the_norm_still_skips_the_step) {
    model *m = clipped_model();
    m->params[0].in_norm = false;
    write_value(m->grads[0], TILE + 1, INFINITY);
    assert_step_skips(m);
    write_value(m->grads[0], TILE + 1, NAN);
    assert_step_skips(m);
}

TEST(a_gradient_taken_away_leaves_the_norm) {
    model *m = clipped_model();
    take_step(m);
    bind_grad(m, 0, NO_GRAD);
    bind_grad(m, 1, NO_GRAD);
    write_all(m->grads[2], -3);
    take_step(m);
    assert_exactly(state_value(m, WHOLE, "grad_norm"), 3);
}

static void measure(model *m) {
    assert_ok(evs_optimizer_measure(optimizer_of(m), &m->step));
}

static void apply(model *m) {
    assert_ok(evs_optimizer_apply(optimizer_of(m), &m->step));
}

TEST(measure_and_apply_make_a_step) {
    model *m = clipped_model();
    model *twin = clipped_model();
    m->step.zero_grads = true;
    for (int t = 0; t < 3; t++) {
        next_batch(m);
        measure(m);
        measure(m); /* starts afresh */
        assert_same_params(m, twin);
        apply(m);
        train(twin, 1);
    }
    assert_same_params(m, twin);
    assert_holds(state_of(m, WHOLE, "grad_norm"), state_of(twin, WHOLE, "grad_norm"));
}

TEST(apply_uses_the_sum_that_the_caller_reduced) {
    model *m = constant_model(EVS_ADAMW, 1, 2);
    m->step.max_grad_norm = 1;
    measure(m);
    assert_exactly(state_value(m, WHOLE, "sum_squares"), 4 * (double)count_elements(m->grads[0]));
    write_all(state_of(m, WHOLE, "sum_squares"), 400);
    apply(m);
    assert_exactly(state_value(m, WHOLE, "grad_norm"), 20);
    assert_all_near(state_of(m, 0, "exp_avg"), 0.1 * 2 / 20, 1e-8);
}

TEST(an_overflow_on_another_rank_skips_the_step) {
    model *m = plain_model();
    uint64_t before = hash_params(m);
    measure(m);
    write_all(state_of(m, WHOLE, "sum_squares"), INFINITY);
    apply(m);
    assert_int_equal(hash_params(m), before);
    assert_exactly(state_value(m, WHOLE, "skipped_steps"), 1);
}

TEST(measure_turns_the_flag_into_an_infinite_sum) {
    const evs_scalar flags[] = {EVS_HOST_SCALAR(1), new_device_scalar(EVS_I32, 1)};
    for (int i = 0; i < COUNT_OF(flags); i++) {
        model *m = plain_model();
        m->step.found_inf = flags[i];
        measure(m);
        assert_exactly(state_value(m, WHOLE, "sum_squares"), INFINITY);
        assert_exactly(state_value(m, WHOLE, "skipped_steps"), 0);
    }
}

static void assert_apply_needs_a_measure(model *m) {
    uint64_t before = hash_params(m);
    assert_refused(evs_optimizer_apply(m->optimizer, &m->step), "options", "measure");
    assert_int_equal(hash_params(m), before);
}

TEST(apply_refuses_a_norm_that_is_missing_or_stale) {
    model *m = clipped_model();
    name_case("never measured");
    assert_apply_needs_a_measure(m);
    name_case("used up by a step");
    take_step(m);
    assert_apply_needs_a_measure(m);
    name_case("of another gradient");
    measure(m);
    bind_grad(m, 1, new_clone(m->grads[1]));
    assert_apply_needs_a_measure(m);
}
