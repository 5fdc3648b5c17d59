/* The update rules, against the f64 reference and against values worked out by hand. */
#include "reference.h"

#include <math.h>

static void follow_steps(model *m, int steps) {
    reference ref = new_reference(m);
    for (int t = 0; t < steps; t++) {
        take_step(m);
        follow_step(&ref);
        assert_follows(&ref);
    }
}

/* The gradients of all steps go to the device at once. Loud stretches alternate with faint ones, so
 * that a clip bites only at times and amsgrad's maximum parts from the second moment. */
static void follow_a_long_run(model *m, evs_dtype dtype) {
    enum { FIRST = 37, SECOND = 6, ROW = FIRST + SECOND, STRETCH = 70 };
    int64_t steps = is_quick_run() ? 10 : 1000;
    double *grads = scratch_array(double, steps *ROW);
    for (int64_t i = 0; i < steps * ROW; i++) {
        double amplitude = i / ROW / STRETCH % 2 ? 0.05 : 1;
        grads[i] = round_to(dtype, m->step.grad_scale.value * amplitude * random_number(1, i));
    }
    evs_tensor rows = new_tensor(dtype, DIMS(steps, ROW));
    add_random_param(m, new_tensor(dtype, DIMS(FIRST)), slice(rows, 0, FIRST));
    add_random_param(m, new_tensor(dtype, DIMS(SECOND)), slice(rows, FIRST, SECOND));
    write_values(rows, grads);

    reference ref = new_reference(m);
    for (int64_t t = 1, next_check = 1; t <= steps; t++) {
        int64_t row = (t - 1) * ROW;
        bind_grad(m, 0, slice(rows, row, FIRST));
        bind_grad(m, 1, slice(rows, row + FIRST, SECOND));
        take_step(m);
        follow_step_on(&ref, grads + row);
        if (t == next_check) {
            assert_follows(&ref);
            next_check *= 10;
        }
    }
    assert_exactly(state_value(m, 1, "step"), (double)steps);
}

static void follow_every_variant(double max_grad_norm, double grad_scale) {
    for (int variant = 0; variant < NUM_VARIANTS; variant++) {
        for (evs_dtype dtype = EVS_F32; dtype <= EVS_F64; dtype++) {
            name_case("%s, %s", variant_name(variant), evs_dtype_name(dtype));
            model *m = new_model(variant_group(variant));
            m->step.max_grad_norm = max_grad_norm;
            m->step.grad_scale.value = grad_scale;
            follow_a_long_run(m, dtype);
        }
    }
}

TEST_ON(ONCE, every_rule_of_the_library_has_a_variant) {
    EACH_ELEMENTWISE_RULE (rule) {
        bool found = false;
        for (int variant = 0; variant < NUM_VARIANTS; variant++)
            found = found || variant_group(variant).rule == rule;
        expect(found, "rule %d is missing from variants.c", (int)rule);
    }
}

/* From a weight of 0 and a gradient of 1, the slow mean of the first step is 1 - beta3. */
TEST(ademamix_warms_beta3_up_as_the_formula_says) {
    const double betas[][2] = {{0.9, 0.9999}, {0.5, 0.999999}, {1e-9, 0.3}, {0, 0.99}, {0.9, 0.6}};
    for (int i = 0; i < COUNT_OF(betas); i++)
        for (int64_t t = 1; t <= 100000; t *= 7) {
            name_case("betas %g and %g, step %lld", betas[i][0], betas[i][1], (long long)t);
            model *m = new_model((evs_group)EVS_GROUP_INIT(EVS_ADEMAMIX));
            add_param(m, new_filled(EVS_F64, DIMS(3), 0), new_filled(EVS_F64, DIMS(3), 1));
            m->group.beta1 = betas[i][0];
            m->group.beta3 = betas[i][1];
            m->group.t_beta3 = 5000;
            m->step.step = t;
            take_step(m);
            double done = fmin((double)t / 5000, 1);
            double beta3 = exp(1 / ((1 - done) / log(betas[i][0]) + done / log(betas[i][1])));
            assert_all_near(state_of(m, 0, "exp_avg_slow"), 1 - fmin(beta3, betas[i][1]), 1e-15);
        }
}

TEST(a_thousand_steps) {
    follow_every_variant(INFINITY, 1);
}

TEST(a_thousand_clipped_steps) {
    follow_every_variant(1, 1);
}

TEST(a_thousand_scaled_steps) {
    follow_every_variant(INFINITY, 1000);
}

TEST(a_thousand_scaled_and_clipped_steps) {
    follow_every_variant(1, 1000);
}

TEST(a_thousand_steps_with_default_hyperparameters) {
    EACH_ELEMENTWISE_RULE (rule) {
        name_case("rule %d", (int)rule);
        model *m = new_model((evs_group)EVS_GROUP_INIT(rule));
        if (rule == EVS_PRODIGY) /* or d would come from the rounding of its first, tiny steps */
            m->group.d0 = 0.1;
        follow_a_long_run(m, EVS_F32);
    }
}

TEST(zero_betas_and_zero_eps) {
    for (int variant = 0; variant < NUM_ADAM_VARIANTS; variant++) {
        name_case("%s", variant_name(variant));
        model *m = constant_model(EVS_ADAMW, 1, 0.5);
        m->group = variant_group(variant);
        m->group.beta1 = m->group.beta2 = m->group.eps = 0;
        follow_steps(m, 3);
    }
}

TEST(adamw_decays_first_and_transformers_last) {
    const evs_rule rules[] = {EVS_ADAMW, EVS_TRANSFORMERS_ADAMW};
    const double expected[] = {0.85, 0.855003};
    for (int i = 0; i < COUNT_OF(rules); i++) {
        model *m = constant_model(rules[i], 1, 1);
        m->group.lr.value = 0.1;
        m->group.weight_decay = 0.5;
        take_step(m);
        assert_all_near(m->params[0].weight, expected[i], 2e-7);
    }
}

TEST(a_second_moment_above_one) {
    for (evs_rule rule = EVS_ADAMW; rule <= EVS_RADAM; rule++) {
        name_case("rule %d", (int)rule);
        follow_steps(constant_model(rule, 1, 100), 8);
    }
}

TEST(radam_switches_at_step_six) {
    model *m = constant_model(EVS_RADAM, 0, 1e-8);
    m->group.eps = 1e-3;
    follow_steps(m, 10);
    /* Five steps of lr g, then five that the rectifier and eps make about twice as long. */
    expect(state_value(m, 0, "weight") < -1.5e-10, "RAdam never began to rectify");
}

TEST(radam_rectifies_accurately_with_beta2_near_one) {
    model *m = constant_model(EVS_RADAM, 0, 1e-3);
    m->group.beta2 = 0.9999;
    follow_steps(m, 10);
}

TEST(a_step_size_of_zero_counts_as_given) {
    model *m = constant_model(EVS_TRANSFORMERS_ADAMW, 1, 1);
    m->group.step_size = 0;
    take_step(m);
    assert_all(m->params[0].weight, 1);
}

TEST(a_changed_group_takes_effect_on_the_next_step) {
    model *m = plain_model();
    m->group.rule = EVS_RADAM;
    reference ref = new_reference(m);
    for (int t = 1; t <= 10; t++) {
        train(m, 1);
        follow_step(&ref);
        assert_follows(&ref);
        m->group.lr.value *= 1.25;
        m->group.beta1 -= 0.02;
        m->group.beta2 -= 0.001;
        m->group.eps *= 2;
        m->group.weight_decay = t % 3 * 0.1;
        m->group.maximize = t % 2;
        m->group.decoupled_weight_decay = t > 4;
        assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    }
}

TEST(the_host_may_give_the_step_number) {
    const int64_t numbers[] = {1, 7, 3, 100000, INT64_C(1) << 40};
    EACH_ELEMENTWISE_RULE (rule) {
        name_case("rule %d", (int)rule);
        model *m = random_model(lively_group(rule), EVS_F32, EVS_F32);
        write_all(state_of(m, 0, "step"), 42);
        reference ref = new_reference(m);
        for (int i = 0; i < COUNT_OF(numbers); i++) {
            m->step.step = numbers[i];
            train(m, 1);
            follow_step(&ref);
            assert_follows(&ref);
        }
        assert_exactly(state_value(m, 0, "step"), 42);
        assert_exactly(state_value(m, 1, "step"), 0);
    }
}

TEST(a_learning_rate_on_the_device_is_read_at_each_step) {
    EACH_ELEMENTWISE_RULE (rule) {
        for (evs_dtype dtype = EVS_F32; dtype <= EVS_F64; dtype++) {
            name_case("rule %d, %s", (int)rule, evs_dtype_name(dtype));
            model *m = random_model(lively_group(rule), EVS_F32, EVS_F32);
            model *twin = random_model(lively_group(rule), EVS_F32, EVS_F32);
            evs_tensor lr = new_tensor(dtype, NO_DIMS);
            m->group.lr = (evs_scalar)EVS_DEVICE_SCALAR(lr.data, dtype);
            for (int t = 1; t <= 3; t++) {
                twin->group.lr.value = round_to(dtype, 0.01 * t);
                assert_ok(evs_optimizer_set_group(optimizer_of(twin), 0, &twin->group));
                write_all(lr, twin->group.lr.value);
                train(m, 1);
                train(twin, 1);
            }
            assert_same_params(m, twin);
        }
    }
}

TEST(null_step_options_are_the_defaults) {
    model *m = plain_model();
    model *twin = plain_model();
    assert_ok(evs_optimizer_step(optimizer_of(m), NULL));
    assert_ok(evs_optimizer_apply(m->optimizer, NULL));
    take_step(twin);
    take_step(twin);
    assert_same_params(m, twin);
}
