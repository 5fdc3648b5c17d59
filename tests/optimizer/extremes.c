/* Finite inputs at the ends of their range leave no weight frozen, NaN or far off. */
#include "storage.h"

#include <math.h>

#define SHAPE DIMS(2, GROUP)
#define LR 1e-3

static const evs_rule adam_family[] = {EVS_ADAMW, EVS_ADAM, EVS_TRANSFORMERS_ADAMW, EVS_RADAM};

static model *model_at_zero(evs_rule rule, evs_dtype dtype, evs_moment_format moments,
                            double grad) {
    name_case("rule %d, %s, moments %d, g = %g", rule, evs_dtype_name(dtype), moments, grad);
    model *m = new_model((evs_group)EVS_GROUP_INIT(rule));
    m->group.weight_decay = 0;
    add_param(m, new_filled(dtype, SHAPE, 0), new_filled(dtype, SHAPE, grad));
    return with_formats(m, EVS_WEIGHTS_AUTO, moments);
}

static void repeat(model *m, int steps) {
    for (int t = 0; t < steps; t++)
        take_step(m);
}

/* The mean of the next step, in learning rates. */
static double next_update(model *m) {
    write_all(m->params[0].weight, 0);
    take_step(m);
    const double *weights = read_values(m->params[0].weight);
    double sum = 0;
    for (int i = 0; i < 2 * GROUP; i++)
        sum -= weights[i];
    return sum / (2 * GROUP) / LR;
}

static void for_each_adam(void (*check)(evs_rule rule, evs_moment_format moments)) {
    for (int i = 0; i < (is_quick_run() ? 1 : COUNT_OF(adam_family)); i++)
        for (evs_moment_format moments = EVS_MOMENTS_F32; moments <= EVS_MOMENTS_INT8; moments++)
            check(adam_family[i], moments);
}

static void check_huge_gradients(evs_rule rule, evs_moment_format moments) {
    const double huge[] = {2e19, -1e21, 3e38};
    model *m = model_at_zero(rule, EVS_F32, moments, 1);
    m->step.skip_nonfinite = true;
    for (int i = 0; i < COUNT_OF(huge); i++) {
        write_value(m->grads[0], 5, huge[i]);
        assert_step_skips(m);
        assert_near(state_value(m, WHOLE, "grad_norm") / fabs(huge[i]), 1, 1e-6);
    }
    m->step.max_grad_norm = 1;
    take_step(m);
    m->step.max_grad_norm = INFINITY;
    write_value(m->grads[0], 5, 1e19);
    take_step(m);
    assert_exactly(state_value(m, WHOLE, "skipped_steps"), COUNT_OF(huge));
    assert_true(isfinite(full_values(m, "exp_avg_sq")[5]));
}

TEST(a_gradient_whose_square_overflows_skips_a_measured_step) {
    for_each_adam(check_huge_gradients);
}

TEST(rules_and_types_that_can_hold_a_huge_gradient_take_it) {
    model *models[] = {model_at_zero(EVS_ADAMW, EVS_F64, EVS_MOMENTS_F32, 1e30),
                       model_at_zero(EVS_SGD, EVS_F32, EVS_MOMENTS_F32, 1e30),
                       model_at_zero(EVS_LION, EVS_F32, EVS_MOMENTS_F32, 3e38),
                       model_at_zero(EVS_MUON, EVS_F32, EVS_MOMENTS_F32, 1e30)};
    for (int i = 0; i < COUNT_OF(models); i++) {
        name_case("model %d", i);
        models[i]->step.skip_nonfinite = true;
        const double update = next_update(models[i]);
        assert_true(update > 0 && isfinite(update));
    }
}

TEST(a_gradient_that_unscaling_would_overflow_skips) {
    model *m = model_at_zero(EVS_LION, EVS_F32, EVS_MOMENTS_F32, 3e38);
    m->step.grad_scale.value = 0.5;
    assert_step_skips(m);
}

TEST(a_device_lr_that_is_not_finite_skips_every_group) {
    enum { NUM_GROUPS = 70 }; /* more than a GPU's block looks at in one go */
    const double bad_values[] = {NAN, INFINITY, -INFINITY};
    evs_group *groups = scratch_array(evs_group, NUM_GROUPS);
    for (int i = 0; i < NUM_GROUPS; i++)
        groups[i] = lively_group(i % 2 ? EVS_SGD : EVS_ADAMW);
    evs_tensor lr = new_filled(EVS_F32, NO_DIMS, 0.5);
    groups[NUM_GROUPS - 1].lr = (evs_scalar)EVS_DEVICE_SCALAR(lr.data, EVS_F32);
    model *m = plain_model();
    m->options.groups = groups;
    m->options.num_groups = NUM_GROUPS;
    m->params[1].group = NUM_GROUPS - 1;
    for (int i = 0; i < 2 * COUNT_OF(bad_values); i++) {
        m->step.skip_nonfinite = i % 2;
        write_all(lr, bad_values[i / 2]);
        assert_step_skips(m);
    }
    write_all(lr, 0.5);
    take_step(m);
    assert_exactly(state_value(m, 1, "step"), 1);
}

/* A steady gradient's update is 1 lr; RAdam's is still damped. */
static void check_tiny_gradients(evs_rule rule, evs_moment_format moments) {
    model *m = model_at_zero(rule, EVS_F32, moments, 1e-18);
    model *twin = model_at_zero(rule, EVS_F64, EVS_MOMENTS_F32, 1e-18);
    m->group.eps = twin->group.eps = 1e-20;
    repeat(m, 1000);
    repeat(twin, 1000);
    assert_near(next_update(m) / next_update(twin), 1, moments == EVS_MOMENTS_F32 ? 1e-4 : 0.1);
}

TEST(tiny_gradients_beside_a_tinier_eps_make_ordinary_updates) {
    for_each_adam(check_tiny_gradients);
}

static void check_no_eps(evs_rule rule, evs_moment_format moments) {
    const double grads[] = {0, 1e-30, 1e-23, 1e-21, 1e-20, 1e-19};
    for (int i = 0; i < COUNT_OF(grads); i++) {
        model *m = model_at_zero(rule, EVS_F32, moments, grads[i]);
        m->group.eps = 0;
        for (int t = 0; t < 3; t++) {
            assert_near(next_update(m), 1, 1.5);
            repeat(m, 50);
        }
    }
    model *idle = model_at_zero(rule, EVS_F32, moments, 1e-18);
    idle->group.eps = 0;
    idle->group.beta2 = 0.9;
    take_step(idle);
    write_all(idle->grads[0], 0);
    repeat(idle, 300);
    assert_near(next_update(idle), 0, 1e-9);
}

TEST(without_an_eps_no_underflow_makes_an_update_large) {
    for_each_adam(check_no_eps);
}

TEST(f64_underflows_in_the_same_way) {
    const double grads[] = {1e-153, 0};
    for (int i = 0; i < COUNT_OF(grads); i++) {
        model *m = model_at_zero(EVS_ADAMW, EVS_F64, EVS_MOMENTS_F32, grads[i]);
        m->group.eps = 0;
        repeat(m, 100);
        assert_near(next_update(m), grads[i] > 0, 1e-6);
    }
}

TEST(a_schedule_may_end_below_zero_but_not_begin_there) {
    model *m = model_at_zero(EVS_SGD, EVS_F64, EVS_MOMENTS_F32, 1);
    m->group.momentum = 0.5;
    optimizer_of(m);
    m->group.lr.value = -7e-6;
    m->group.weight_decay = m->group.momentum = -1e-20;
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    take_step(m);
    assert_all(m->params[0].weight, 7e-6);
    evs_optimizer *another = NULL;
    assert_refused(evs_optimizer_create(m->context, &m->options, &another), "lr", "negative");
}

TEST(a_count_in_f64_is_exact_and_survives_nonsense) {
    const double counts[][2] = {
        {0x1p24, 0x1p24 + 1}, {0x1p53, 0x1p53}, {INFINITY, 0x1p53}, {-3, 1}, {NAN, 1}, {2.5, 3}};
    model *m = model_at_zero(EVS_ADAMW, EVS_F32, EVS_MOMENTS_F32, 1);
    evs_tensor count = lend_state(m, 0, "step", new_filled(EVS_F64, NO_DIMS, 0));
    for (int i = 0; i < COUNT_OF(counts); i++) {
        write_all(count, counts[i][0]);
        take_step(m);
        assert_all(count, counts[i][1]);
    }
}
