/* The open step: any cut into buckets gives the whole step, and a wrong order is refused. */
#include "muon_reference.h"
#include "storage.h"
#include "support/dice.h"

#include <math.h>

enum { MOST_PARAMS = 70, NUM_GROUPS = 3 };

static void add_any(dice *d, model *m) {
    int32_t group = roll(d, NUM_GROUPS);
    bool is_muon = m->options.groups[group].rule == EVS_MUON;
    int64_t rows = one_in(d, 12) && !is_muon ? 500 + roll(d, 600) : roll(d, 6);
    dims shape = DIMS(rows, one_in(d, 2) ? GROUP : 1 + roll(d, 40));
    storage kept = one_in(d, 8) ? (storage){EVS_F64, 0, 0} : storage_at(roll(d, NUM_STORAGES));
    evs_param *param =
        add_random_param(m, new_tensor(kept.dtype, shape), new_tensor(kept.dtype, shape));
    param->group = group;
    param->weight_format = kept.weights;
    param->moment_format = kept.moments;
    param->in_norm = !one_in(d, 9);
    if (one_in(d, 9))
        add_copy(m, m->num_params - 1, new_filled(EVS_BF16, shape, NAN));
}

/* The same dice give the same model. */
static model *any_model(dice d) {
    model *m = new_model(lively_group(EVS_ADAMW));
    evs_group *groups = scratch_array(evs_group, NUM_GROUPS);
    for (int i = 0; i < NUM_GROUPS; i++)
        groups[i] = variant_group(roll(&d, NUM_BUCKET_VARIANTS));
    /* A GPU's products may depend on the size of their batch. */
    if (one_in(&d, 3)) {
        groups[0] = lively_group(EVS_MUON);
        m->options.workspace_limit = test_device().type == EVS_CPU ? 1 << 20 : 0;
    }
    m->options.groups = groups;
    m->options.num_groups = NUM_GROUPS;
    m->step.max_grad_norm = one_in(&d, 3) ? INFINITY : 1;
    m->step.zero_grads = one_in(&d, 3);
    if (one_in(&d, 2)) {
        evs_loss_scale *scale = add_loss_scale(m);
        scale->initial = 8;
        scale->growth_interval = 2;
    }
    for (int left = 1 + roll(&d, MOST_PARAMS); left > 0; left--)
        add_any(&d, m);
    return m;
}

/* Some are absent, or of another type than before; now and then one is infinite. */
static void new_grads(dice d, model *m) {
    for (int64_t i = 0; i < m->num_params; i++) {
        evs_tensor weight = m->params[i].weight;
        m->grads[i] = new_tensor(one_in(&d, 30) ? EVS_F32 : weight.dtype, shape_of(weight));
        write_random(m->grads[i], roll_bits(&d), 1);
        if (one_in(&d, 3 * (int)m->num_params) && count_elements(weight))
            write_value(m->grads[i], 0, INFINITY);
        if (one_in(&d, 5))
            m->grads[i] = NO_GRAD;
    }
}

typedef evs_status bucket_call(evs_optimizer *optimizer, const int64_t *bucket, int64_t count);

/* Each gradient is bound only for its own bucket's call. Some that are absent are in no bucket. */
static void in_random_buckets(dice *d, model *m, bucket_call *call) {
    int64_t order[MOST_PARAMS] = {0};
    int count = 0;
    for (int64_t i = 0; i < m->num_params; i++) {
        if (!m->grads[i].dtype && one_in(d, 2))
            continue;
        int place = roll(d, count + 1);
        order[count++] = order[place];
        order[place] = i;
    }
    for (int first = 0, size = 0; first < count; first += size) {
        size = roll(d, count - first + 1);
        for (int i = first; i < first + size; i++)
            bind_grad(m, order[i], m->grads[order[i]]);
        assert_ok(call(m->optimizer, order + first, size));
        for (int i = first; i < first + size; i++)
            assert_ok(evs_optimizer_set_grad(m->optimizer, order[i], NULL));
    }
}

static void step_in_buckets(dice *d, model *m) {
    assert_ok(evs_step_begin(m->optimizer, &m->step));
    if (m->options.loss_scale || isfinite(m->step.max_grad_norm)) {
        for (int times = 1 + one_in(d, 4); times > 0; times--)
            in_random_buckets(d, m, evs_step_measure);
        assert_ok(evs_step_fold(m->optimizer));
    }
    assert_ok(evs_step_decide(m->optimizer));
    in_random_buckets(d, m, evs_step_apply);
    assert_ok(evs_step_end(m->optimizer));
}

static void assert_same_step(model *m, model *whole) {
    assert_same_params(m, whole);
    for (int64_t i = 0; i < m->num_params; i++) {
        if (m->params[i].half_copy)
            assert_holds(*m->params[i].half_copy, *whole->params[i].half_copy);
        if (m->grads[i].dtype)
            assert_holds(m->grads[i], whole->grads[i]);
    }
    evs_named_tensor totals[EVS_MAX_STATE_TENSORS];
    int64_t count = 0;
    assert_ok(evs_optimizer_list_state(m->optimizer, WHOLE, totals, COUNT_OF(totals), &count));
    for (int64_t i = 0; i < count; i++)
        check_holds(HERE, totals[i].name, totals[i].tensor, state_of(whole, WHOLE, totals[i].name));
}

TEST(random_buckets_give_the_whole_step) {
    for (int64_t seed = 0; seed < cases_wanted("EVENSTEP_TEST_CASES", is_quick_run() ? 2 : 25);
         seed++) {
        name_case("seed %lld", (long long)seed);
        scope of_case = begin_scope();
        dice d = {.seed = (uint64_t)seed};
        model *whole = any_model(d);
        model *m = any_model(d);
        optimizer_of(whole);
        for (int64_t i = 0; i < m->num_params; i++)
            bind_grad(m, i, NO_GRAD);
        for (int t = 0; t < 4; t++) {
            dice of_step = {.seed = roll_bits(&d)};
            new_grads(of_step, whole);
            new_grads(of_step, m);
            for (int64_t i = 0; i < whole->num_params; i++)
                bind_grad(whole, i, whole->grads[i]);
            take_step(whole);
            step_in_buckets(&d, m);
            assert_same_step(m, whole);
        }
        end_scope(of_case);
    }
}

/* Long runs of parameters without a gradient are left out of a whole step's launches. */
TEST(a_whole_step_with_few_gradients_equals_its_buckets) {
    enum { EVERY = 300, PRESENT = 19 };
    model *models[2];
    int64_t bucket[PRESENT];
    for (int k = 0; k < 2; k++) {
        model *m = models[k] = new_model(lively_group(EVS_ADAMW));
        m->step.max_grad_norm = 1;
        evs_tensor weights = new_filled(EVS_F32, DIMS((int64_t)EVERY * PRESENT), 1);
        evs_tensor grad = new_filled(EVS_F32, DIMS(1), 3);
        for (int i = 0; i < EVERY * PRESENT; i++)
            add_param(m, slice(weights, i, 1), grad);
        take_step(m); /* it leaves sums in every tile */
        for (int i = 0; i < EVERY * PRESENT; i++)
            if (i % EVERY == 7)
                bucket[i / EVERY] = i;
            else
                bind_grad(m, i, NO_GRAD);
    }
    take_step(models[0]);
    evs_optimizer *optimizer = models[1]->optimizer;
    assert_ok(evs_step_begin(optimizer, &models[1]->step));
    assert_ok(evs_step_measure(optimizer, bucket, PRESENT));
    assert_ok(evs_step_fold(optimizer));
    assert_ok(evs_step_decide(optimizer));
    assert_ok(evs_step_apply(optimizer, bucket, PRESENT));
    assert_ok(evs_step_end(optimizer));
    for (int k = 0; k < 2; k++) {
        assert_exactly(state_value(models[k], WHOLE, "sum_squares"), 9 * PRESENT);
        for (int i = 0; i < PRESENT; i++) {
            assert_exactly(state_value(models[k], bucket[i], "step"), 2);
            assert_exactly(state_value(models[k], bucket[i] + 1, "step"), 1);
            assert_holds(models[k]->params[bucket[i]].weight, models[0]->params[bucket[0]].weight);
        }
    }
    assert_true(state_value(models[0], 7, "weight") < state_value(models[0], 8, "weight"));
}

static const int64_t ALL[] = {2, 0, 1};

TEST(calls_out_of_order_are_refused_and_leave_the_step_open) {
    model *m = clipped_model();
    evs_optimizer *o = optimizer_of(m);
    assert_refused(evs_step_measure(o, ALL, 3), "optimizer", "evs_step_begin");
    assert_refused(evs_step_end(o), "optimizer", "evs_step_begin");
    assert_ok(evs_step_begin(o, &m->step));
    assert_refused(evs_step_begin(o, &m->step), "optimizer", "open step");
    assert_refused(try_step(m), "optimizer", "open step");
    assert_refused(evs_optimizer_set_group(o, 0, &m->group), "optimizer", "open step");
    assert_refused(evs_optimizer_set_params(o, NULL, NULL, 0), "optimizer", "open step");
    assert_refused(evs_step_decide(o), "optimizer", "needs the norm");
    assert_refused(evs_step_measure(o, (int64_t[]){1, 0, 1}, 3), "bucket", "1 twice");
    assert_refused(evs_step_measure(o, (int64_t[]){3}, 1), "bucket", "3 parameters");
    assert_refused(evs_step_measure(o, NULL, 1), "bucket", "NULL");
    assert_refused(evs_step_measure(o, ALL, -1), "bucket", "count");
    assert_ok(evs_step_measure(o, ALL, 2));
    assert_refused(evs_step_fold(o), "params[1].grad", "not measured");
    assert_refused(evs_step_decide(o), "optimizer", "evs_step_fold");
    assert_ok(evs_step_measure(o, ALL + 2, 1));
    assert_ok(evs_step_fold(o));
    assert_refused(evs_step_measure(o, ALL, 1), "optimizer", "evs_step_decide");
    assert_refused(evs_step_apply(o, ALL, 1), "optimizer", "evs_step_decide");
    assert_ok(evs_step_decide(o));
    assert_refused(evs_step_decide(o), "optimizer", "is decided");
    assert_ok(evs_step_apply(o, ALL, 1));
    assert_refused(evs_step_apply(o, ALL, 2), "params[2]", "already");
    assert_refused(evs_step_end(o), "params[0].grad", "not applied");
    assert_ok(evs_step_apply(o, ALL + 1, 2));
    assert_ok(evs_step_end(o));

    model *twin = clipped_model();
    take_step(twin);
    assert_same_step(m, twin);
}

TEST(a_gradient_that_comes_after_the_fold_is_refused) {
    model *m = clipped_model();
    evs_optimizer *o = optimizer_of(m);
    assert_ok(evs_optimizer_set_grad(o, 1, NULL));
    assert_ok(evs_step_begin(o, &m->step));
    assert_ok(evs_step_measure(o, ALL, 3));
    assert_ok(evs_step_fold(o));
    assert_ok(evs_step_decide(o));
    bind_grad(m, 1, m->grads[1]);
    uint64_t before = hash_params(m);
    assert_refused(evs_step_apply(o, ALL, 3), "params[1].grad", "not measured");
    assert_int_equal(hash_params(m), before);
    assert_ok(evs_step_cancel(o));
    take_step(m);
    assert_exactly(state_value(m, 1, "step"), 1);
}

TEST(a_sum_that_is_changed_or_given_decides) {
    for (int given = 0; given <= 1; given++) {
        model *m = clipped_model();
        evs_optimizer *o = optimizer_of(m);
        m->step.sum_squares_given = given;
        assert_ok(evs_step_begin(o, &m->step));
        if (given) {
            assert_refused(evs_step_fold(o), "optimizer", "sum_squares_given");
        } else {
            assert_ok(evs_step_measure(o, ALL, 3));
            assert_ok(evs_step_fold(o));
        }
        write_all(state_of(m, WHOLE, "sum_squares"), 49);
        assert_ok(evs_step_decide(o));
        assert_exactly(state_value(m, WHOLE, "grad_norm"), 7);
    }
}
