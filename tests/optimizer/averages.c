/* The average of the weights, and the two points of AdamWScheduleFree. */
#include "saving.h"
#include "storage.h"

#include <float.h>

enum { ROWS = 5, COLUMNS = 64, COUNT = ROWS * COLUMNS };

static void check_average(storage kept) {
    for (int32_t rule = 0; rule < evs_rule_count(); rule += is_quick_run() ? 6 : 1) {
        name_case("rule %d, %s", rule, storage_name(kept));
        scope of_case = begin_scope();
        model *without = stored_model(lively_group((evs_rule)rule), kept, DIMS(ROWS, COLUMNS));
        model *m = stored_model(without->group, kept, DIMS(ROWS, COLUMNS));
        m->group.ema_decay = 0.75;
        double *expected = full_values(m, "weight");
        for (int t = 0; t < 3; t++) {
            train(m, 1);
            train(without, 1);
            const double *weight = full_values(m, "weight");
            for (int i = 0; i < COUNT; i++)
                expected[i] = 0.75 * expected[i] + 0.25 * weight[i];
        }
        assert_same_params(m, without);
        const double *found = full_values(m, "weight_ema");
        for (int i = 0; i < COUNT; i++)
            assert_near(found[i], expected[i], 4 * FLT_EPSILON);
        m->step.found_inf.value = 1;
        assert_step_skips(m);
        end_scope(of_case);
    }
}

TEST(every_rule_averages_the_weight_that_it_keeps_and_changes_nothing_else) {
    for_each_storage(check_average);
}

TEST(the_decay_may_change_but_not_end) {
    model *m = constant_model(EVS_SGD, 8, 4);
    m->group.lr.value = 1;
    m->group.ema_decay = 0.5;
    take_step(m);
    m->group.ema_decay = 0.25;
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    take_step(m);
    assert_all(state_of(m, 0, "weight_ema"), 1.5);
    m->group.ema_decay = 0;
    assert_refused(evs_optimizer_set_group(m->optimizer, 0, &m->group), "ema_decay", "state");
}

static void check_modes(storage kept) {
    model *m = stored_model(lively_group(EVS_ADAMW_SCHEDULE_FREE), kept, DIMS(ROWS, COLUMNS));
    const evs_tensor copy = add_copy(m, 0, new_tensor(EVS_BF16, DIMS(ROWS, COLUMNS)));
    m->group.beta1 = 0.5;
    train(m, 5);
    const double *z = full_values(m, "z");
    for (int train_mode = 0; train_mode <= 1; train_mode++) {
        double *expected = full_values(m, "weight");
        for (int i = 0; i < COUNT; i++)
            expected[i] =
                (float)(expected[i] + (train_mode ? 0.5 : -1) * (float)(z[i] - expected[i]));
        for (int again = 0; again < 2; again++)
            assert_ok(evs_optimizer_set_train_mode(m->optimizer, train_mode));
        check_stores(HERE, "weight", stored_of(m, 0, "weight"), expected,
                     kept.weights == EVS_WEIGHTS_STOCHASTIC ? EITHER_WAY : TO_NEAREST);
        assert_holds(copy, new_decoded(stored_of(m, 0, "weight")));
    }
}

TEST(schedule_free_moves_between_its_two_points) {
    for_each_storage(check_modes);
}

TEST(a_file_keeps_the_mode_and_no_step_is_taken_at_the_average) {
    model *m = random_model(lively_group(EVS_ADAMW_SCHEDULE_FREE), EVS_F64, EVS_F64);
    model *resumed = random_model(m->group, EVS_F64, EVS_F64);
    train(m, 3);
    const double before = state_value(m, 0, "weight");
    assert_ok(evs_optimizer_set_train_mode(m->optimizer, false));
    assert_ok(try_load(resumed, saved(m, WITH_WEIGHTS), WITH_WEIGHTS));
    assert_ok(evs_optimizer_set_group(resumed->optimizer, 0, &resumed->group));
    assert_refused(try_step(resumed), "train_mode", "false");
    assert_ok(evs_optimizer_set_train_mode(m->optimizer, true));
    assert_ok(evs_optimizer_set_train_mode(resumed->optimizer, true));
    assert_near(state_value(m, 0, "weight"), before, 1e-15);
    assert_same_params(resumed, m);
}
