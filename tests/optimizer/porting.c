/* What only callers of other kernels ask for: docs/porting.md. */
#include "storage.h"

#include <math.h>

/* Its moments are those of an f32 twin that starts each step from them, rounded to nearest. */
static void check_f16_moments(evs_group group, storage kept) {
    scope of_case = begin_scope();
    kept.moments = EVS_MOMENTS_F16;
    model *m = stored_model(group, kept, DIMS(3, 37));
    for (int t = 0; t < 3; t++) {
        next_batch(m);
        model *full = new_f32_twin(m);
        take_step(m);
        take_step(full);
        check_stores(HERE, "weight", stored_of(m, 0, "weight"), full_values(full, "weight"),
                     kept.weights == EVS_WEIGHTS_NEAREST ? TO_NEAREST : EITHER_WAY);
        for (const char *const *name = moments_of(&group); *name; name++) {
            assert_int_equal(state_of(m, 0, *name).dtype, EVS_F16);
            assert_holds(state_of(m, 0, *name), state_of(full, 0, *name));
        }
    }
    end_scope(of_case);
}

TEST(f16_moments_are_rounded_to_nearest) {
    for (int variant = 0; variant < NUM_F16_VARIANTS; variant++) {
        name_case("%s", variant_name(variant));
        check_f16_moments(variant_group(variant), storage_at(variant * 3 % NUM_STORAGES));
    }
}

TEST(muons_momentum_can_be_f16) {
    const storage half = {EVS_F32, EVS_WEIGHTS_AUTO, EVS_MOMENTS_F16};
    model *m = stored_model(lively_group(EVS_MUON), half, DIMS(8, 40));
    model *full = stored_model(lively_group(EVS_MUON), ALL_F32, DIMS(8, 40));
    train(m, 1);
    train(full, 1);
    assert_int_equal(state_of(m, 0, "momentum_buffer").dtype, EVS_F16);
    assert_holds(state_of(m, 0, "momentum_buffer"), state_of(full, 0, "momentum_buffer"));
}

TEST(f16_moments_come_only_on_request) {
    model *m = random_model(lively_group(EVS_TRANSFORMERS_ADAMW), EVS_F16, EVS_F16);
    assert_int_equal(state_of(m, 0, "exp_avg").dtype, EVS_F32);
    m = random_model(lively_group(EVS_TRANSFORMERS_ADAMW), EVS_F16, EVS_F16);
    lend_state(m, 1, "exp_avg", new_filled(EVS_F16, DIMS(3, 23), 0));
    assert_refused(try_create(m), "exp_avg", "f32");
}

static model *with_f16_moments(double grad) {
    model *m = constant_model(EVS_TRANSFORMERS_ADAMW, 0, grad);
    return with_formats(m, EVS_WEIGHTS_AUTO, EVS_MOMENTS_F16);
}

TEST(f16_moments_never_overflow) {
    model *m = with_f16_moments(-1e7);
    take_step(m);
    assert_all(state_of(m, 0, "exp_avg"), -65504);
    assert_all(state_of(m, 0, "exp_avg_sq"), 65504);
    write_all(state_of(m, 0, "exp_avg"), -INFINITY);
    take_step(m);
    assert_all_near(m->params[0].weight, 2e-3, 3e-4);
}

/* The figures of docs/porting.md. */
TEST(the_risk_of_f16_moments_is_as_documented) {
    model *m = with_f16_moments(0.005);
    for (int t = 0; t < 1000; t++)
        take_step(m);
    const double before = state_value(m, 0, "weight");
    take_step(m);
    assert_all(state_of(m, 0, "exp_avg_sq"), 0);
    assert_near((before - state_value(m, 0, "weight")) / m->group.lr.value, 25, 0.5);
    const double later = state_value(m, 0, "weight");
    write_all(m->grads[0], 0);
    take_step(m);
    assert_near((later - state_value(m, 0, "weight")) / m->group.lr.value, 3600, 50);
}

TEST(a_given_step_can_advance_the_counts) {
    model *m = clipped_model();
    model *twin = clipped_model();
    const evs_tensor count = lend_state(m, 0, "step", new_filled(EVS_I32, NO_DIMS, 4));
    m->step.step = twin->step.step = 9;
    m->step.advance_counts = true;
    bind_grad(m, 2, NO_GRAD);
    bind_grad(twin, 2, NO_GRAD);
    take_step(m);
    take_step(twin);
    assert_holds(m->params[0].weight, twin->params[0].weight);
    assert_all(count, 5);
    assert_exactly(state_value(m, 1, "step"), 1);
    assert_exactly(state_value(m, 2, "step"), 0);
    assert_exactly(state_value(twin, 0, "step"), 0);
    m->step.found_inf.value = 1;
    assert_step_skips(m);
}

/* One step of the running products, in this type. */
static evs_radam_accumulators advanced(evs_radam_accumulators a, const evs_group *group,
                                       evs_dtype dtype) {
    const double beta1 = round_to(dtype, group->beta1);
    const double beta2 = round_to(dtype, group->beta2);
    a.beta1_pow = round_to(dtype, a.beta1_pow * beta1);
    a.beta2_pow = round_to(dtype, a.beta2_pow * beta2);
    const double sum = round_to(
        dtype, round_to(dtype, a.rho * round_to(dtype, beta2 - a.beta2_pow)) + a.beta2_pow);
    a.rho = round_to(dtype, sum / round_to(dtype, 1 - a.beta2_pow));
    return a;
}

static void check_accumulators(double beta1, double beta2, evs_dtype dtype) {
    evs_group group = EVS_GROUP_INIT(EVS_RADAM);
    group.beta1 = beta1;
    group.beta2 = beta2;
    evs_radam_accumulators running = {1, 1, 1};
    for (int64_t t = 0; t < (is_quick_run() ? 2000 : 120000); t++) {
        name_case("betas %g, %g in %s, step %lld", beta1, beta2, evs_dtype_name(dtype),
                  (long long)t);
        int64_t step = -1;
        evs_radam_accumulators back;
        assert_ok(evs_radam_to_step(&group, &running, &step));
        assert_ok(evs_radam_to_accumulators(&group, step, &back));
        if (fmax(running.beta1_pow, running.beta2_pow) > 1e-30)
            assert_int_equal(step, t);
        assert_near(back.beta1_pow, running.beta1_pow, 1e-2 * back.beta1_pow + 1e-25);
        assert_near(back.rho, running.rho, (dtype == EVS_F64 ? 1e-9 : 1e-2) * back.rho + 1e-25);
        running = advanced(running, &group, dtype);
    }
}

TEST_ON(ONCE, paddles_accumulators_give_the_count_and_back) {
    const double betas[][2] = {{0.9, 0.999}, {0.9, 0.95},   {0, 0.99},
                               {0.99, 0.9},  {0.5, 0.9999}, {0, 0}};
    for (int i = 0; i < 2 * COUNT_OF(betas); i++)
        check_accumulators(betas[i / 2][0], betas[i / 2][1], i % 2 ? EVS_F32 : EVS_F64);
}

TEST_ON(ONCE, our_accumulators_come_back_through_f32) {
    const evs_group group = EVS_GROUP_INIT(EVS_RADAM);
    for (int64_t t = 0, step = -1; t < 87000; t += 7) {
        evs_radam_accumulators a;
        assert_ok(evs_radam_to_accumulators(&group, t, &a));
        a = (evs_radam_accumulators){(float)a.beta1_pow, (float)a.beta2_pow, (float)a.rho};
        assert_ok(evs_radam_to_step(&group, &a, &step));
        assert_int_equal(step, t);
    }
}

TEST_ON(ONCE, accumulators_of_other_betas_are_refused) {
    evs_group group = EVS_GROUP_INIT(EVS_RADAM);
    evs_radam_accumulators a;
    int64_t step = -1;
    assert_ok(evs_radam_to_accumulators(&group, 2, &a));
    assert_near(a.rho, 2 * 0.998001 / 0.001999, 1e-9);
    assert_refused(evs_radam_to_step(&group, &(evs_radam_accumulators){0.81, 0.9, a.rho}, &step),
                   "beta2_pow", "0.998001");
    assert_refused(
        evs_radam_to_step(&group, &(evs_radam_accumulators){0.81, a.beta2_pow, 1}, &step), "rho",
        "2 steps");
    assert_refused(evs_radam_to_step(&group, &(evs_radam_accumulators){NAN, 1, 1}, &step),
                   "beta1_pow", "nan");
    assert_refused(evs_radam_to_accumulators(&group, -1, &a), "step", "negative");
    group = (evs_group)EVS_GROUP_INIT(EVS_ADAM);
    assert_refused(evs_radam_to_step(&group, &a, &step), "group.rule", "RAdam");
    assert_int_equal(step, -1);
}
