/* Muon's options beyond PyTorch's, against the reference. */
#include "muon_reference.h"
#include "storage.h"
#include "support/hash.h"

#include <math.h>
#include <string.h>

/* For f32, and for f16 with and without the GPU's own product. */
static void add_three_sizes(model *m) {
    add_matrices(m, DIMS(12, 40));
    add_matrices(m, DIMS(200, 72));
    add_matrices(m, DIMS(67, 130));
}

TEST(each_iteration_has_its_own_coefficients) {
    const double schedule[][3] = {{4, -6, 2.9}, {3.7, -5.5, 2.3}, {2, -1.5, 0.5}, {1.5, -0.5, 0}};
    model *m = new_muon_model();
    memcpy(m->group.ns_schedule, schedule, sizeof schedule);
    m->group.ns_steps = COUNT_OF(schedule);
    add_three_sizes(m);
    assert_muon_trains(m);
    m->group.ns_steps++;
    assert_refused(evs_check_group(&m->group, false), "ns_steps", "");
    m->group.polar_express = true;
    assert_refused(evs_check_group(&m->group, false), "ns_schedule", "polar_express");
}

TEST(polar_express_converges_to_orthonormal_rows) {
    enum { ROWS = 80, COLUMNS = 200 };
    model *m = new_muon_model();
    add_matrices(m, DIMS(ROWS, COLUMNS));
    m->group.polar_express = true;
    m->group.ns_steps = 9;
    evs_tensor x = m->grads[0];
    assert_ok(evs_orthogonalize(test_context(), &x, &x, &m->group, (evs_workspace){0}));
    const double *values = read_values(x);
    for (int i = 0; i < ROWS * ROWS; i++) {
        double product = 0;
        for (int k = 0; k < COLUMNS; k++)
            product += values[i / ROWS * COLUMNS + k] * values[i % ROWS * COLUMNS + k];
        assert_true(fabs(product - (i / ROWS == i % ROWS)) < 4e-3);
    }
}

static model *split_model(void) {
    model *m = new_muon_model();
    memcpy(m->group.split, (int32_t[]){72, 5, 72}, 3 * sizeof(int32_t));
    add_matrices(m, DIMS(149, 80));
    add_matrices(m, DIMS(2, 149, 7));
    add_matrices(m, DIMS(149, 3, 2, 2));
    add_random_param(m, new_strided(EVS_F32, DIMS(149, 9), DIMS(1, 149)),
                     new_tensor(EVS_F32, DIMS(149, 9)));
    return m;
}

TEST(a_split_gives_separate_matrices) {
    model *m = split_model();
    assert_muon_trains(m);
    m->group.split[0] = 5;
    m->group.split[1] = 72;
    assert_refused(evs_optimizer_set_group(m->optimizer, 0, &m->group), "split", "");
    m = split_model();
    add_matrices(m, DIMS(150, 4));
    assert_refused(try_create(m), "weight", "adds up to 149");
}

TEST(any_leading_dimensions_can_be_a_stack) {
    model *m = new_muon_model();
    m->group.stack = true;
    add_matrices(m, DIMS(2, 3, 8, 20));
    add_matrices(m, DIMS(2, 1, 2, 72, 80));
    add_matrices(m, DIMS(6, 9));
    const dims layouts[] = {DIMS(35, 70, 1, 5), DIMS(105, 1, 21, 3)};
    for (int i = 0; i < COUNT_OF(layouts); i++)
        add_random_param(m, new_strided(EVS_F32, DIMS(2, 3, 5, 7), layouts[i]),
                         new_tensor(EVS_F32, DIMS(2, 3, 5, 7)));
    assert_muon_trains(m);
    m->group.flatten = true;
    assert_refused(evs_check_group(&m->group, false), "stack", "flatten");
}

TEST(normuon_evens_out_the_rows) {
    for (int split = 0; split < 2; split++) {
        model *m = split ? split_model() : new_muon_model();
        if (!split)
            add_three_sizes(m);
        m->group.normuon_beta2 = 0.75;
        assert_muon_trains(m);
        m->step.skip_nonfinite = true;
        write_all(m->grads[0], NAN);
        assert_step_skips(m);
    }
}

TEST(normuon_by_itself_needs_its_state) {
    model *m = new_muon_model();
    m->group.normuon_beta2 = 0.75;
    m->group.momentum = m->group.weight_decay = 0;
    m->group.lr.value = 1;
    write_all(add_matrices(m, DIMS(3, 20, 9))->weight, 0);
    evs_tensor x = new_clone(m->grads[0]);
    evs_tensor means = new_tensor(EVS_F32, DIMS(3, 20));
    write_all(means, 0);
    const evs_workspace none = {0};
    assert_refused(evs_orthogonalize(test_context(), &x, &x, &m->group, none), "row_means", "");
    assert_refused(evs_orthogonalize_rows(test_context(), &x, &x, &means, NULL, none), "row_means",
                   "");
    assert_ok(evs_orthogonalize_rows(test_context(), &x, &x, &means, &m->group, none));
    take_step(m);
    const double *found[] = {read_values(x), read_values(means)};
    const double *weight = read_values(m->params[0].weight);
    const double *state = read_values(state_of(m, 0, "second_momentum_buffer"));
    for (int i = 0; i < 3 * 20 * 9; i++)
        assert_true(fabs(found[0][i] + weight[i]) < 1e-5 &&
                    fabs(found[1][i / 9] - state[i / 9]) < 1e-6);
}

TEST(cautious_decay_spares_what_the_update_moves_outward) {
    model *m = new_muon_model();
    m->group.cautious_decay = true;
    add_matrices(m, DIMS(12, 40));
    assert_muon_trains(m);
}

static double *linear_values(model *m) {
    double *values = read_values(state_of(m, 0, "momentum_buffer_linear_codes"));
    const double *scales = read_values(state_of(m, 0, "momentum_buffer_linear_scales"));
    for (int64_t i = 0; i < count_elements(m->params[0].weight); i++)
        values[i] *= scales[i / EVS_INT8_GROUP_SIZE];
    return values;
}

TEST(linear_codes_are_within_a_step_unbiased_and_as_recorded) {
    enum { COUNT = 64 * 96 };
    model *m = new_muon_model();
    add_matrices(m, DIMS(64, 96));
    with_formats(m, EVS_WEIGHTS_AUTO, EVS_MOMENTS_LINEAR8);
    optimizer_of(m);
    for (int t = 0; t < 3; t++) {
        next_batch(m);
        double *exact = linear_values(m);
        const double *grad = read_values(m->grads[0]);
        for (int i = 0; i < COUNT; i++)
            exact[i] += (1 - m->group.momentum) * (grad[i] - exact[i]);
        take_step(m);
        const double *kept = linear_values(m);
        double bias = 0;
        for (int i = 0; i < COUNT; i++) {
            double peak = 0;
            for (int j = 0; j < EVS_INT8_GROUP_SIZE; j++)
                peak = fmax(peak, fabs(exact[i - i % EVS_INT8_GROUP_SIZE + j]));
            assert_true(fabs(kept[i] - exact[i]) < peak / 125);
            bias += (fabs(kept[i]) - fabs(exact[i])) / (peak / 127) / COUNT;
        }
        assert_true(fabs(bias) < 0.025);
        const evs_storage codes = stored_of(m, 0, "momentum_buffer");
        const evs_storage floats = {.values = new_tensor(EVS_F32, DIMS(64, 96))};
        assert_ok(evs_convert(test_context(), &floats, &codes));
        assert_memory_equal(read_values(floats.values), kept, COUNT * sizeof *kept);
    }
    name_case("muon: linear codes");
    assert_recorded_hash(hash_tensor(0, state_of(m, 0, "momentum_buffer_linear_codes")));
}

TEST(other_rules_take_int8_for_linear_codes) {
    evs_group group = EVS_GROUP_INIT(EVS_ADAMW);
    evs_param param = EVS_PARAM_INIT;
    evs_param_info info = EVS_PARAM_INFO_INIT;
    param.weight = new_tensor(EVS_F32, DIMS(2, 32));
    param.moment_format = EVS_MOMENTS_LINEAR8;
    assert_ok(evs_describe_param(&group, &param, &info));
    assert_int_equal(info.moment_format, EVS_MOMENTS_INT8);
}
