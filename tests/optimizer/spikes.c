/* skip_spikes. */
#include "saving.h"

#include <math.h>

static model *guarded_model(double deviations) {
    model *m = new_model(lively_group(EVS_ADAMW));
    for (int i = 0; i < 3; i++)
        add_param(m, new_filled(EVS_F32, DIMS(1), 1), new_filled(EVS_F32, DIMS(1), 0));
    m->options.skip_spikes = deviations;
    return m;
}

/* Returns whether the step was skipped. */
static bool step_with(model *m, double norm) {
    write_all(m->grads[0], norm);
    take_step(m);
    return state_value(m, WHOLE, "skip_streak") > 0;
}

/* Norms of 9 and 11 in turn: a mean of 10, and a deviation of 1. */
static model *settled(model *m, int steps) {
    for (int i = 0; i < steps; i++)
        assert_false(step_with(m, i % 2 ? 11 : 9));
    return m;
}

static evs_skip last_skip(model *m, int64_t *causes) {
    evs_skip skip = EVS_SKIP_INIT;
    assert_ok(evs_optimizer_last_skip(optimizer_of(m), &skip, causes, causes ? 3 : 0));
    return skip;
}

TEST(the_limit_is_k_deviations_above_the_mean) {
    model *m = settled(guarded_model(6), 20);
    write_all(m->grads[0], 16.001);
    assert_step_skips(m);
    assert_int_equal(last_skip(m, NULL).reason, EVS_SKIP_SPIKE);
    assert_exactly(last_skip(m, NULL).limit, 16);
    assert_false(step_with(m, 16));
}

TEST(the_first_steps_are_not_judged) {
    assert_false(step_with(settled(guarded_model(6), 15), 1000));
    assert_true(step_with(settled(guarded_model(6), 16), 1000));
}

TEST(only_the_last_128_count) {
    model *m = guarded_model(6);
    step_with(m, 1e6);
    settled(m, EVS_RECENT_NORMS);
    assert_true(step_with(m, 17));
    assert_exactly(last_skip(m, NULL).limit, 16);
}

TEST(a_spike_or_an_overflow_does_not_hide_the_next_spike) {
    model *m = settled(guarded_model(6), 20);
    assert_true(step_with(m, 1e9));
    assert_true(step_with(m, INFINITY));
    assert_false(step_with(m, 0));
    assert_true(step_with(m, 17));
    assert_exactly(last_skip(m, NULL).limit, 16);
}

TEST(equal_norms_are_no_spikes) {
    model *m = guarded_model(0.5);
    for (int i = 0; i < 40; i++)
        assert_false(step_with(m, 0.1));
}

TEST(a_lasting_rise_costs_few_steps) {
    const double deviations[] = {6, 4, 1};
    const int lost[] = {9, 9, 64};
    for (int k = 0; k < COUNT_OF(lost); k++) {
        for (int period = 1; period <= (k == 0 ? 3 : 1); period++) {
            name_case("k = %g, one step in %d is high", deviations[k], period);
            model *m = guarded_model(deviations[k]);
            for (int i = 0; i < EVS_RECENT_NORMS; i++)
                step_with(m, 10);
            int skipped = 0;
            for (int i = 0; i < 300; i++)
                skipped += step_with(m, i % period ? 10 : 1000);
            assert_int_equal(skipped, lost[k]);
        }
    }
}

TEST(the_tensor_that_rose_is_blamed_and_not_the_largest) {
    model *m = guarded_model(6);
    write_all(m->grads[1], 100);
    settled(m, 20);
    write_all(m->grads[2], 40);
    assert_true(step_with(m, 10));
    int64_t causes[3];
    assert_int_equal(last_skip(m, causes).num_causes, 1);
    assert_int_equal(causes[0], 2);
    assert_true(step_with(m, 50));
    assert_int_equal(last_skip(m, causes).num_causes, 2);
    assert_true(causes[0] == 0 && causes[1] == 2);
}

TEST(a_spike_leaves_the_loss_scale) {
    model *m = guarded_model(6);
    add_loss_scale(m);
    settled(m, 20);
    assert_true(step_with(m, 100));
    assert_exactly(state_value(m, WHOLE, "loss_scale"), 65536);
    assert_exactly(state_value(m, WHOLE, "good_steps"), 20);
    assert_exactly(state_value(m, WHOLE, "spiked"), 1);
    assert_true(step_with(m, NAN));
    assert_exactly(state_value(m, WHOLE, "loss_scale"), 32768);
    assert_exactly(state_value(m, WHOLE, "spiked"), 0);
}

TEST(a_given_sum_and_an_open_step_are_judged_too) {
    model *m = settled(guarded_model(6), 20);
    write_all(state_of(m, WHOLE, "sum_squares"), 17 * 17);
    evs_step_options given = m->step;
    given.sum_squares_given = true;
    assert_ok(evs_optimizer_apply(m->optimizer, &given));
    assert_int_equal(last_skip(m, NULL).step, 21);
    assert_exactly(last_skip(m, NULL).limit, 16);

    const int64_t all[] = {0, 1, 2};
    write_all(m->grads[0], 17);
    assert_ok(evs_step_begin(m->optimizer, NULL));
    assert_refused(evs_step_decide(m->optimizer), "optimizer", "skip_spikes");
    assert_ok(evs_step_measure(m->optimizer, all, 3));
    assert_ok(evs_step_fold(m->optimizer));
    assert_ok(evs_step_decide(m->optimizer));
    assert_ok(evs_step_apply(m->optimizer, all, 3));
    assert_ok(evs_step_end(m->optimizer));
    assert_int_equal(last_skip(m, NULL).step, 22);
}

TEST(what_cannot_be_obeyed_is_refused) {
    assert_refused(try_create(guarded_model(-1)), "skip_spikes", "");
    assert_refused(try_create(guarded_model(NAN)), "skip_spikes", "");
    model *m = guarded_model(6);
    m->step.skip_single_tensors = true;
    assert_refused(evs_step_begin(optimizer_of(m), &m->step), "skip_single_tensors", "skip_spikes");
    m = guarded_model(6);
    lend_state(m, WHOLE, "recent_norms", new_filled(EVS_F64, DIMS(EVS_RECENT_NORMS - 1), 0));
    assert_refused(try_create(m), "recent_norms", "128");
    assert_false(has_state(guarded_model(0), WHOLE, "recent_norms"));
}

TEST(a_file_keeps_the_norms_and_the_count_of_steps) {
    model *m = settled(guarded_model(6), 20);
    assert_true(step_with(m, 100));
    const char *path = saved(m, false);
    model *resumed = guarded_model(6);
    assert_ok(try_load(resumed, path, false));
    assert_int_equal(last_skip(resumed, NULL).reason, EVS_SKIP_NONE);
    assert_true(step_with(resumed, 17));
    assert_int_equal(last_skip(resumed, NULL).step, 22);

    model *unguarded = guarded_model(0);
    assert_ok(try_load(unguarded, path, false));
    assert_ok(try_load(resumed, saved(unguarded, false), false));
    assert_false(step_with(resumed, 17));
}
