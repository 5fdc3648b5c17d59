/* The gradients' norms, and the last skip with its causes. */
#include "model.h"

#include <math.h>

enum { PARAMS = 3 };

static double norm_of(evs_tensor tensor) {
    const double *values = read_values(tensor);
    long double sum = 0;
    for (int64_t i = 0; i < count_elements(tensor); i++)
        sum += (long double)values[i] * values[i];
    return (double)sqrtl(sum);
}

static void assert_norms(model *m, double scale) {
    double norms[PARAMS + 40];
    assert_ok(evs_optimizer_grad_norms(optimizer_of(m), norms));
    for (int64_t i = 0; i < m->num_params; i++) {
        const double expected = m->grads[i].dtype ? norm_of(m->grads[i]) / scale : EVS_NORM_NO_GRAD;
        assert_near(norms[i], expected, 1e-13 * fabs(expected));
    }
}

static evs_skip last_skip(model *m, int64_t *causes) {
    evs_skip skip = EVS_SKIP_INIT;
    assert_ok(evs_optimizer_last_skip(optimizer_of(m), &skip, causes, causes ? PARAMS : 0));
    return skip;
}

static void assert_skip(model *m, int64_t step, evs_skip_reason reason, dims expected) {
    int64_t causes[PARAMS];
    const evs_skip skip = last_skip(m, causes);
    assert_int_equal(skip.step, step);
    assert_string_equal(evs_skip_reason_name(skip.reason), evs_skip_reason_name(reason));
    assert_int_equal(skip.num_causes, expected.ndim);
    for (int i = 0; i < expected.ndim; i++)
        assert_int_equal(causes[i], expected.of[i]);
}

TEST(norms_are_unscaled_and_unclipped_in_every_type) {
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_F64; dtype++) {
        name_case("%s", evs_dtype_name(dtype));
        model *m = random_model(lively_group(EVS_ADAMW), dtype, dtype);
        m->step.max_grad_norm = 0.01;
        m->step.grad_scale = new_device_scalar(EVS_F32, 8);
        train(m, 2);
        assert_norms(m, 8);
        bind_grad(m, 1, NO_GRAD);
        take_step(m);
        assert_norms(m, 8);
    }
}

TEST(recorded_norms_of_long_and_of_many_tensors) {
    model *m = clipped_model();
    for (int i = 0; i < 40; i++) {
        const dims shape = DIMS(i == 7 ? 70 * TILE + 5 : i);
        add_random_param(m, new_tensor(EVS_F32, shape), new_tensor(EVS_F32, shape));
    }
    train(m, 1);
    assert_norms(m, 1);
    double norms[PARAMS + 40];
    assert_ok(evs_optimizer_grad_norms(m->optimizer, norms));
    name_case("norms of tensors");
    assert_recorded_hash(hash_numbers(0, EVS_F64, norms, COUNT_OF(norms)));
}

TEST(norms_go_by_the_loss_scale_that_the_step_had) {
    model *m = plain_model();
    add_loss_scale(m)->growth_interval = 1;
    train(m, 1);
    assert_exactly(state_value(m, WHOLE, "loss_scale"), 131072);
    assert_norms(m, 65536);
}

TEST(norms_outlast_the_gradients_of_a_step_that_measured) {
    model *m = clipped_model();
    m->step.zero_grads = true;
    const double expected = norm_of(m->grads[0]);
    take_step(m);
    double norms[PARAMS];
    assert_ok(evs_optimizer_grad_norms(m->optimizer, norms));
    assert_near(norms[0], expected, 1e-13 * expected);
}

TEST(a_step_that_measured_nothing_is_measured_on_request) {
    model *m = plain_model();
    model *twin = plain_model();
    double norms[PARAMS];
    assert_ok(evs_optimizer_grad_norms(optimizer_of(m), norms));
    assert_exactly(norms[0], EVS_NORM_NO_GRAD);
    for (int step = 0; step < 2; step++) {
        train(m, 1);
        train(twin, 1);
        assert_norms(m, 1);
    }
    assert_same_params(m, twin);
    assert_true(isnan(state_value(m, WHOLE, "grad_norm")));
    bind_grad(m, 0, NO_GRAD);
    assert_refused(evs_optimizer_grad_norms(m->optimizer, norms), "optimizer", "gone");
    m->step.zero_grads = true;
    take_step(m);
    assert_refused(evs_optimizer_grad_norms(m->optimizer, norms), "optimizer", "gone");
}

TEST(half_a_step_has_no_norms) {
    model *m = clipped_model();
    double norms[PARAMS];
    assert_ok(evs_optimizer_measure(optimizer_of(m), &m->step));
    assert_refused(evs_optimizer_grad_norms(m->optimizer, norms), "optimizer", "not applied");
    assert_ok(evs_optimizer_apply(m->optimizer, &m->step));
    assert_norms(m, 1);
    assert_ok(evs_step_begin(m->optimizer, &m->step));
    assert_refused(evs_optimizer_grad_norms(m->optimizer, norms), "optimizer", "open step");
}

TEST(the_last_skip_stays_until_the_next) {
    model *m = clipped_model();
    train(m, 2);
    assert_skip(m, 0, EVS_SKIP_NONE, NO_DIMS);
    write_value(m->grads[2], 0, NAN);
    write_value(m->grads[0], TILE, -INFINITY);
    assert_step_skips(m);
    train(m, 2);
    assert_skip(m, 3, EVS_SKIP_NONFINITE, DIMS(0, 2));
    assert_int_equal(last_skip(m, NULL).steps, 5);
    assert_int_equal(last_skip(m, NULL).num_causes, 2);
    write_value(m->grads[1], 3, INFINITY);
    assert_step_skips(m);
    assert_skip(m, 6, EVS_SKIP_NONFINITE, DIMS(1));
}

TEST(each_skip_has_its_reason) {
    model *m = plain_model();
    m->group.lr = new_device_scalar(EVS_F32, NAN);
    assert_step_skips(m);
    assert_skip(m, 1, EVS_SKIP_LR, NO_DIMS);

    m = plain_model();
    m->step.found_inf = (evs_scalar)EVS_HOST_SCALAR(1);
    assert_step_skips(m);
    assert_skip(m, 1, EVS_SKIP_FOUND_INF, NO_DIMS);
    m->step.skip_nonfinite = true;
    write_value(m->grads[1], 0, NAN);
    assert_step_skips(m);
    assert_skip(m, 2, EVS_SKIP_FOUND_INF, DIMS(1));

    m = plain_model();
    m->step.grad_scale = new_device_scalar(EVS_F32, 0);
    assert_step_skips(m);
    assert_skip(m, 1, EVS_SKIP_GRAD_SCALE, NO_DIMS);
    m->step.grad_scale = (evs_scalar)EVS_HOST_SCALAR(2);
    write_value(m->grads[2], 0, 1e21);
    assert_step_skips(m);
    assert_skip(m, 2, EVS_SKIP_OVERFLOW, DIMS(2));
    assert_near(last_skip(m, NULL).grad_norm, 5e20, 1e14);
}

TEST(a_replica_that_is_not_counted_is_still_named) {
    model *m = clipped_model();
    m->params[1].in_norm = false;
    write_value(m->grads[1], 0, INFINITY);
    assert_step_skips(m);
    assert_skip(m, 1, EVS_SKIP_NONFINITE, DIMS(1));
}

TEST(single_tensors_that_were_skipped_are_named) {
    model *m = plain_model();
    m->step.skip_single_tensors = true;
    write_value(m->grads[0], 5, 1e25);
    write_value(m->grads[2], 0, 1e21);
    assert_ok(evs_step_begin(optimizer_of(m), &m->step));
    assert_ok(evs_step_decide(m->optimizer));
    assert_ok(evs_step_apply(m->optimizer, (int64_t[]){2, 0}, 2));
    assert_ok(evs_step_apply(m->optimizer, (int64_t[]){1}, 1));
    assert_ok(evs_step_end(m->optimizer));
    assert_skip(m, 1, EVS_SKIP_OVERFLOW, DIMS(0, 2));
    assert_int_equal(last_skip(m, NULL).steps, 1);
    assert_norms(m, 1);
}

TEST(bad_questions_are_refused) {
    evs_optimizer *optimizer = optimizer_of(plain_model());
    evs_skip skip = EVS_SKIP_INIT;
    assert_refused(evs_optimizer_grad_norms(NULL, NULL), "optimizer", "NULL");
    assert_refused(evs_optimizer_grad_norms(optimizer, NULL), "norms", "NULL");
    assert_refused(evs_optimizer_report(optimizer, NULL, sizeof(evs_param_report)), "reports",
                   "NULL");
    assert_refused(evs_optimizer_report(optimizer, (evs_param_report[3]){0}, 8), "report_size",
                   "is 8");
    assert_refused(evs_optimizer_checksum(optimizer, NULL), "checksum", "NULL");
    assert_refused(evs_optimizer_last_skip(optimizer, NULL, NULL, 0), "skip", "NULL");
    assert_refused(evs_optimizer_last_skip(optimizer, &skip, NULL, 1), "causes", "NULL");
    assert_refused(evs_optimizer_last_skip(optimizer, &skip, NULL, -1), "capacity", "negative");
    assert_refused(evs_optimizer_last_skip(optimizer, &(evs_skip){0}, NULL, 0), "skip", "size");
    assert_null(evs_skip_reason_name((evs_skip_reason)(EVS_SKIP_LR + 1)));
}

TEST(a_step_that_was_given_up_leaves_no_false_norms) {
    model *m = plain_model();
    evs_optimizer *o = optimizer_of(m);
    m->step.grad_scale.value = 1024;
    take_step(m);
    evs_step_options single = EVS_STEP_OPTIONS_INIT;
    single.skip_single_tensors = true;
    assert_ok(evs_step_begin(o, &single));
    assert_ok(evs_step_cancel(o));
    assert_refused(evs_optimizer_grad_norms(o, (double[PARAMS]){0}), "optimizer", "not applied");

    assert_ok(evs_step_begin(o, &single));
    assert_ok(evs_step_decide(o));
    assert_ok(evs_step_apply(o, (int64_t[]){0, 1, 2}, PARAMS));
    assert_ok(evs_step_cancel(o));
    assert_norms(m, 1);

    evs_step_options given = EVS_STEP_OPTIONS_INIT;
    assert_ok(evs_optimizer_measure(o, &given));
    bind_grad(m, 0, new_filled(EVS_F32, shape_of(m->grads[0]), 5));
    given.sum_squares_given = true;
    assert_ok(evs_optimizer_apply(o, &given));
    assert_norms(m, 1);
}
