/* evs_step_options.sum_squares_given: apply with a sum of squares that was measured elsewhere. */
#include "model.h"

#include <math.h>

static void apply_with_sum(model *m, double sum) {
    write_all(state_of(m, WHOLE, "sum_squares"), sum);
    m->step.sum_squares_given = true;
    assert_ok(evs_optimizer_apply(m->optimizer, &m->step));
}

TEST(a_lent_sum_that_another_optimizer_measured_gives_its_bits) {
    for (int variant = 0; variant < NUM_VARIANTS; variant += is_quick_run() ? 7 : 1) {
        name_case("%s", variant_name(variant));
        model *measuring = random_model(variant_group(variant), EVS_BF16, EVS_F32);
        model *m = random_model(measuring->group, EVS_BF16, EVS_F32);
        measuring->step.max_grad_norm = 1;
        measuring->step.grad_scale.value = 3;
        m->step = measuring->step;
        m->step.sum_squares_given = true;
        lend_state(m, WHOLE, "sum_squares", state_of(measuring, WHOLE, "sum_squares"));
        for (int t = 0; t < 2; t++) {
            train(measuring, 1);
            next_batch(m);
            assert_ok(evs_optimizer_apply(optimizer_of(m), &m->step));
        }
        assert_same_params(m, measuring);
        assert_holds(state_of(m, WHOLE, "grad_norm"), state_of(measuring, WHOLE, "grad_norm"));
    }
}

TEST(the_sum_and_not_the_gradients_decides_the_clip) {
    model *m = constant_model(EVS_SGD, 0, 8);
    m->group.lr.value = 1;
    m->step.max_grad_norm = 5;
    m->step.grad_scale.value = 2;
    apply_with_sum(m, 1600);
    assert_exactly(state_value(m, WHOLE, "grad_norm"), 20);
    assert_exactly(state_value(m, WHOLE, "sum_squares"), 1600);
    assert_all_near(m->params[0].weight, -4 * 5 / (20 + 1e-6), epsilon_of(EVS_F32));
}

TEST(a_sum_that_has_no_finite_root_skips_the_step) {
    const double sums[] = {INFINITY, NAN, -1};
    model *m = plain_model();
    uint64_t before = hash_params(m);
    for (int i = 0; i < COUNT_OF(sums); i++)
        apply_with_sum(m, sums[i]);
    m->step.found_inf.value = 1; /* which no measure has put into the sum */
    apply_with_sum(m, 1);
    assert_int_equal(hash_params(m), before);
    assert_exactly(state_value(m, WHOLE, "skipped_steps"), COUNT_OF(sums) + 1);
}

TEST(a_given_sum_does_not_count_as_a_measure_for_the_next_apply) {
    model *m = clipped_model();
    apply_with_sum(m, 4);
    m->step.sum_squares_given = false;
    assert_refused(evs_optimizer_apply(m->optimizer, &m->step), "options", "measure");
}

TEST(a_whole_step_and_a_dynamic_loss_scale_refuse_it) {
    model *m = plain_model();
    model *scaled = plain_model();
    add_loss_scale(scaled);
    m->step.sum_squares_given = true;
    assert_refused(try_step(m), "options.sum_squares_given", "apply");
    assert_refused(evs_optimizer_apply(optimizer_of(scaled), &m->step), "options.sum_squares_given",
                   "loss scale");
    assert_same_params(m, plain_model());
    assert_same_params(scaled, m);
}
