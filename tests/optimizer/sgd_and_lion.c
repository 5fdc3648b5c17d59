/* What is peculiar to SGD and Lion. The other suites reach them through the variants. */
#include "reference.h"

#include <math.h>

static model *damped_model(void) {
    model *m = constant_model(EVS_SGD, 1, 2);
    m->group.lr.value = 0.125;
    m->group.momentum = 0.5;
    m->group.dampening = 0.75;
    return m;
}

TEST(sgd_does_not_damp_its_first_gradient) {
    model *m = damped_model();
    take_step(m);
    assert_all(state_of(m, 0, "momentum_buffer"), 2);
    take_step(m);
    assert_all(state_of(m, 0, "momentum_buffer"), 1.5);
    assert_all(m->params[0].weight, 1 - 0.125 * (2 + 1.5));
}

TEST(a_skipped_or_missed_step_is_not_the_first_of_sgd) {
    model *m = damped_model();
    evs_tensor grad = m->grads[0];
    m->step.found_inf.value = 1;
    assert_step_skips(m);
    m->step.found_inf.value = 0;
    bind_grad(m, 0, NO_GRAD);
    take_step(m);
    bind_grad(m, 0, grad);
    take_step(m);
    assert_all(state_of(m, 0, "momentum_buffer"), 2);
}

static int64_t count_state(model *m) {
    int64_t count = 0;
    assert_ok(evs_optimizer_list_state(optimizer_of(m), 0, NULL, 0, &count));
    return count;
}

TEST(sgd_keeps_one_moment_or_none_and_lion_one) {
    assert_int_equal(count_state(constant_model(EVS_SGD, 1, 1)), 1);
    assert_int_equal(count_state(damped_model()), 2);
    assert_int_equal(count_state(constant_model(EVS_LION, 1, 1)), 2);
}

TEST(lion_moves_by_lr_for_any_gradient_but_zero) {
    const double grads[] = {0, -0.0, 1e-30, -1e-30, 3, -1e30, INFINITY};
    for (int i = 0; i < COUNT_OF(grads); i++) {
        name_case("%g", grads[i]);
        model *m = constant_model(EVS_LION, 1, grads[i]);
        m->group.lr.value = 0.25;
        take_step(m);
        assert_all(m->params[0].weight, 1 - 0.25 * ((grads[i] > 0) - (grads[i] < 0)));
    }
}

TEST(changed_groups_take_effect_under_a_dynamic_loss_scale) {
    for (evs_rule rule = EVS_SGD; rule <= EVS_LION; rule++) {
        name_case("rule %d", (int)rule);
        model *m = random_model(lively_group(rule), EVS_F32, EVS_F32);
        add_loss_scale(m)->growth_interval = 2;
        reference ref = new_reference(m);
        for (int t = 1; t <= 6; t++) {
            double scale = state_value(m, WHOLE, "loss_scale");
            next_batch(m);
            m->step.grad_scale.value = scale; /* for the reference alone */
            follow_step(&ref);
            m->step.grad_scale.value = 1;
            take_step(m);
            assert_follows(&ref);
            m->group.maximize = t % 2;
            m->group.weight_decay = t % 3 * 1e-5;
            if (rule == EVS_SGD) {
                m->group.momentum -= 0.1;
                m->group.nesterov = t > 3;
                m->group.dampening = t > 3 ? 0 : t / 3.0;
            } else {
                m->group.beta1 -= 0.1;
                m->group.beta2 -= 0.05;
            }
            assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
        }
    }
}

#define assert_refuses(rule, change, argument, word)                                               \
    (m = constant_model(rule, 1, 1), (void)(change), assert_refused(try_create(m), argument, word))

TEST(hyperparameters_out_of_range_or_of_another_rule) {
    model *m = NULL;
    const double never_valid[] = {-0.1, INFINITY, NAN};
    for (int i = 0; i < COUNT_OF(never_valid); i++) {
        assert_refuses(EVS_SGD, m->group.momentum = never_valid[i], "groups[0].momentum", "");
        assert_refuses(EVS_SGD, m->group.dampening = never_valid[i], "groups[0].dampening",
                       "0 and 1");
    }
    assert_refuses(EVS_SGD, m->group.dampening = 1.5, "groups[0].dampening", "1.5");
    assert_refuses(EVS_SGD, m->group.nesterov = true, "groups[0].nesterov", "momentum");
    assert_refuses(EVS_SGD, (m = damped_model(), m->group.nesterov = true), "groups[0].nesterov",
                   "dampening");
    assert_refuses(EVS_SGD, m->group.beta1 = 0.5, "groups[0].beta1", "SGD");
    assert_refuses(EVS_SGD, m->group.ns_steps = 3, "groups[0].ns_steps", "SGD");
    assert_refuses(EVS_LION, m->group.eps = 1e-3, "groups[0].eps", "Lion");
    assert_refuses(EVS_LION, m->group.amsgrad = true, "groups[0].amsgrad", "Lion");
    assert_refuses(EVS_LION, m->group.momentum = 0.9, "groups[0].momentum", "Lion");
    assert_refuses(EVS_ADAMW, m->group.nesterov = true, "groups[0].nesterov", "AdamW");
}

TEST(a_momentum_cannot_come_or_go) {
    model *models[] = {constant_model(EVS_SGD, 1, 1), damped_model()};
    for (int i = 0; i < COUNT_OF(models); i++)
        assert_refused(evs_optimizer_set_group(optimizer_of(models[i]), 0, &models[1 - i]->group),
                       "groups[0].momentum", "state");
}
