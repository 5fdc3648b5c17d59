/* evs_optimizer_report, against the weights before and after a step. */
#include "offloading.h"
#include "storage.h"

#include <math.h>

static evs_param_report report_of(model *m, int64_t param) {
    evs_param_report reports[3];
    assert_ok(evs_optimizer_report(optimizer_of(m), reports, sizeof *reports));
    return reports[param];
}

static double distance(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += (a[i] - (b ? b[i] : 0)) * (a[i] - (b ? b[i] : 0));
    return sqrt(sum);
}

/* Of a model's first parameter. */
static void assert_tells_the_step(model *m, double tolerance) {
    const int64_t count = count_elements(m->params[0].weight);
    train(m, 3);
    const double *before = full_values(m, "weight");
    train(m, 1);
    const double *after = full_values(m, "weight");
    const uint64_t hash = hash_params(m);
    const evs_param_report report = report_of(m, 0);
    assert_int_equal(hash_params(m), hash);
    const double change = distance(after, before, count);
    assert_near(report.weight_norm, distance(after, NULL, count), 1e-6 * report.weight_norm);
    assert_near(report.grad_norm, distance(read_values(m->grads[0]), NULL, count), 1e-9);
    assert_near(report.update_norm, change, tolerance * change);
    assert_true(report.moved > count / 3 && report.moved <= count);
}

TEST(every_rule_tells_its_update) {
    for (int variant = 0; variant < NUM_VARIANTS; variant++) {
        for (evs_dtype dtype = EVS_F32; dtype <= EVS_F64; dtype++) {
            const scope begun = begin_scope();
            name_case("%s, %s", variant_name(variant), evs_dtype_name(dtype));
            const storage kept = {dtype, EVS_WEIGHTS_AUTO, EVS_MOMENTS_AUTO};
            model *m = stored_model(variant_group(variant), kept, DIMS(131, 129));
            m->step.max_grad_norm = 10;
            assert_tells_the_step(m, 0.02); /* a decay is taken of the new weight */
            const double with_grad = report_of(m, 0).update_norm;
            bind_grad(m, 0, NO_GRAD);
            const double without = report_of(m, 0).update_norm;
            expect(without == with_grad || without == EVS_NORM_UNKNOWN, "%g, not %g", without,
                   with_grad);
            end_scope(begun);
        }
    }
}

static void check_storage(storage kept) {
    model *m = stored_model(lively_group(EVS_ADAMW), kept, DIMS(131, 160));
    assert_tells_the_step(m, 0.05);
    const evs_param_report report = report_of(m, 0);
    const double numbers[] = {report.weight_norm, report.update_norm, (double)report.lost};
    name_case("report in %s", storage_name(kept));
    assert_recorded_hash(hash_numbers(0, EVS_F64, numbers, COUNT_OF(numbers)));
}

TEST(recorded_reports_of_every_storage) {
    for_each_storage(check_storage);
}

TEST(updates_that_rounding_undoes_are_counted) {
    const evs_weight_format formats[] = {EVS_WEIGHTS_NEAREST, EVS_WEIGHTS_STOCHASTIC,
                                         EVS_WEIGHTS_MASTER, EVS_WEIGHTS_SPLIT8};
    for (int i = 0; i < COUNT_OF(formats); i++) {
        name_case("%s", evs_weight_format_name(formats[i]));
        model *m = new_model((evs_group)EVS_GROUP_INIT(EVS_ADAM));
        const evs_tensor weight = new_filled(EVS_BF16, DIMS(5000), 1.5);
        const evs_tensor grad = new_filled(EVS_BF16, DIMS(5000), 1);
        write_all(slice(weight, 0, 1000), 0.01);
        write_all(slice(grad, 4500, 500), 0);
        add_param(m, weight, grad)->weight_format = formats[i];
        take_step(m);
        assert_int_equal(report_of(m, 0).moved, 4500);
        assert_int_equal(report_of(m, 0).lost, formats[i] == EVS_WEIGHTS_NEAREST ? 3500 : 0);
    }
    model *m = constant_model(EVS_SGD, 1, 1e-6);
    take_step(m);
    assert_int_equal(report_of(m, 0).lost, count_elements(m->grads[0]));
}

TEST(what_was_not_updated_has_no_update) {
    model *m = clipped_model();
    assert_exactly(report_of(m, 0).update_norm, 0);
    train(m, 1);
    bind_grad(m, 1, NO_GRAD);
    take_step(m);
    assert_true(report_of(m, 0).update_norm > 0 && report_of(m, 1).weight_norm > 0);
    assert_exactly(report_of(m, 1).update_norm, 0);
    assert_exactly(report_of(m, 1).grad_norm, EVS_NORM_NO_GRAD);
    write_value(m->grads[2], 0, INFINITY);
    take_step(m);
    assert_exactly(report_of(m, 0).update_norm, 0);
    assert_true(isinf(report_of(m, 2).grad_norm));
}

TEST(zeroed_gradients_are_not_taken_for_the_steps) {
    model *m = constant_model(EVS_SGD, 1, 1);
    m->step.zero_grads = true;
    take_step(m);
    assert_exactly(report_of(m, 0).update_norm, EVS_NORM_UNKNOWN);
    assert_exactly(report_of(m, 0).grad_norm, EVS_NORM_UNKNOWN);
}

TEST(a_clip_beyond_the_range_of_f32_is_replayed) {
    evs_group group = EVS_GROUP_INIT(EVS_SGD);
    group.lr.value = 1;
    model *m = new_model(group);
    add_param(m, new_filled(EVS_F32, DIMS(4096), 1), new_filled(EVS_F32, DIMS(4096), 0x1p110));
    m->step.max_grad_norm = 2;
    take_step(m);
    assert_near(report_of(m, 0).update_norm, 2, 1e-6);
}

TEST(muon_is_estimated) {
    evs_group group = EVS_GROUP_INIT(EVS_MUON);
    group.lr_adjustment = EVS_LR_ADJUSTMENT_MATCH_RMS_ADAMW;
    group.polar_express = true;
    model *m = stored_model(group, ALL_F32, DIMS(3, 24, 96));
    assert_tells_the_step(m, 0.1);
    assert_true(report_of(m, 0).estimated);
}

TEST(strides_outputs_and_offload_change_nothing) {
    enum { PLAIN, STRIDED, OUTPUTS, OFFLOAD, LAYOUTS };
    const dims shape = DIMS(LARGE + 64);
    evs_param_report reports[LAYOUTS];
    for (int layout = 0; layout < LAYOUTS; layout++) {
        name_case("layout %d", layout);
        model *m = new_model(lively_group(EVS_ADAMW));
        add_random_param(m, new_strided(EVS_F32, shape, DIMS(layout == STRIDED ? 2 : 1)),
                         new_tensor(EVS_F32, shape))
            ->offload = layout == OFFLOAD;
        if (layout == OUTPUTS) {
            add_output(m, 0, "weight", new_tensor(EVS_F32, shape));
            add_output(m, 0, "exp_avg", new_tensor(EVS_F32, shape));
        }
        train(m, 1);
        reports[layout] = report_of(m, 0);
        assert_exactly(reports[layout].weight_norm, reports[PLAIN].weight_norm);
        assert_exactly(reports[layout].update_norm, reports[PLAIN].update_norm);
    }
}

/* A strided weight takes none of the dense loops. */
static void assert_dense_as_strided(evs_group group, storage kept) {
    const dims shape = DIMS(19, 160);
    const scope begun = begin_scope();
    evs_param_report reports[2];
    for (int64_t stride = 1; stride <= 2; stride++) {
        model *m = new_model(group);
        add_random_param(m, new_strided(kept.dtype, shape, DIMS(160 * stride, stride)),
                         new_tensor(kept.dtype, shape));
        train(with_formats(m, kept.weights, kept.moments), 3);
        reports[stride - 1] = report_of(m, 0);
    }
    assert_true(reports[0].update_norm > 0);
    assert_exactly(reports[0].weight_norm, reports[1].weight_norm);
    assert_exactly(reports[0].update_norm, reports[1].update_norm);
    assert_int_equal(reports[0].moved, reports[1].moved);
    assert_int_equal(reports[0].lost, reports[1].lost);
    end_scope(begun);
}

TEST(every_dense_loop_agrees_with_the_strided_one) {
    const storage storages[] = {ALL_F32,
                                STOCHASTIC_BF16,
                                {EVS_BF16, EVS_WEIGHTS_STOCHASTIC, EVS_MOMENTS_INT8},
                                SPLIT8_INT8};
    for (int i = 0; i < COUNT_OF(storages); i++) {
        const int variants = i ? NUM_NARROW_VARIANTS : NUM_VARIANTS;
        for (int variant = 0; variant < variants; variant += is_quick_run() ? 8 : 1) {
            name_case("%s, %s", variant_name(variant), storage_name(storages[i]));
            assert_dense_as_strided(variant_group(variant), storages[i]);
        }
        name_case("Muon, %s", storage_name(storages[i]));
        assert_dense_as_strided(lively_group(EVS_MUON), storages[i]);
    }
}

TEST(outputs_are_read_only_while_they_are_the_newest) {
    model *m = constant_model(EVS_SGD, 1, 500);
    const evs_tensor output = add_output(m, 0, "weight", new_tensor(EVS_F32, DIMS(37)));
    const evs_address traded[] = {{"weight", output.data, false},
                                  {"weight", m->params[0].weight.data, true}};
    evs_optimizer *o = optimizer_of(m);
    evs_param_report report;
    uint64_t checksum = 0;
    for (int t = 0; t < 2; t++) {
        assert_refused(evs_optimizer_report(o, &report, sizeof report), "params[0]", "newest");
        assert_refused(evs_optimizer_checksum(o, &checksum), "params[0]", "newest");
        take_step(m);
        assert_near(report_of(m, 0).weight_norm, (0.5 - 0.5 * t) * sqrt(37), 1e-5);
        assert_ok(evs_optimizer_rebind(o, 0, traded, COUNT_OF(traded)));
    }
}

TEST(a_group_that_changes_how_to_replay_makes_the_update_unknown) {
    model *m = constant_model(EVS_SGD, 1, 2);
    m->group.momentum = 0.5;
    m->group.nesterov = true;
    take_step(m);
    const double update = report_of(m, 0).update_norm;
    m->group.lr.value = 7;
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    assert_exactly(report_of(m, 0).update_norm, update);
    m->group.nesterov = false;
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    assert_exactly(report_of(m, 0).update_norm, EVS_NORM_UNKNOWN);
}

TEST(a_parameter_that_is_replaced_keeps_its_gradients_norm) {
    model *m = constant_model(EVS_SGD, 1, 2);
    m->step.skip_nonfinite = true;
    lend_state(m, 0, "step", new_filled(EVS_I64, (dims){0}, 0));
    take_step(m);
    assert_ok(evs_optimizer_set_params(m->optimizer, (int64_t[]){0}, m->params, 1));
    assert_near(report_of(m, 0).grad_norm, 2 * sqrt(37), 1e-12);
    assert_exactly(report_of(m, 0).update_norm, EVS_NORM_UNKNOWN);
}
