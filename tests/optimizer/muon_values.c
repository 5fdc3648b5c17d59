/* Muon on gradients that are degenerate, tiny, huge or not finite. */
#include "muon_reference.h"

#include <float.h>
#include <math.h>

/* The weights are zero, so that the smallest update shows. */
static model *blank_model(void) {
    const dims shapes[] = {DIMS(16, 20), DIMS(3, 29, 7), DIMS(1, 33), DIMS(66, 96), DIMS(66, 136)};
    model *m = new_muon_model();
    for (int i = 0; i < COUNT_OF(shapes); i++)
        write_all(add_matrices(m, shapes[i])->weight, 0);
    return m;
}

static void check_amplitude(double amplitude, double eps) {
    name_case("amplitude %g, eps %g", amplitude, eps);
    scope of_case = begin_scope();
    model *m = blank_model();
    m->group.eps = eps;
    /* A subnormal buffer would be stored as zero. */
    m->group.momentum = amplitude < 1e-30 ? 0 : 0.9;
    for (int64_t p = 0; p < m->num_params; p++)
        write_random(m->grads[p], (uint64_t)p, amplitude);
    assert_muon_step(m);
    end_scope(of_case);
}

TEST(a_zero_gradient_leaves_only_the_decay) {
    for (int has_eps = 0; has_eps <= 1; has_eps++) {
        model *m = blank_model();
        m->group.eps *= has_eps;
        m->group.weight_decay = 0.5;
        for (int64_t p = 0; p < m->num_params; p++) {
            write_all(m->params[p].weight, 1);
            write_all(m->grads[p], 0);
        }
        take_step(m);
        for (int64_t p = 0; p < m->num_params; p++)
            assert_all(m->params[p].weight, 0.75);
    }
}

TEST(a_norm_below_eps_shrinks_the_update) {
    const double amplitudes[] = {1e-7, 1e-8, 1e-10, 1e-12, 1e-14, 1e-25, 1e-40};
    for (int i = 0; i < COUNT_OF(amplitudes); i++)
        check_amplitude(amplitudes[i], 1e-7);
}

TEST(without_eps_any_tiny_gradient_gives_a_full_update) {
    check_amplitude(1e-25, 0);
    check_amplitude(1e-42, 0);
}

TEST(huge_gradients) {
    check_amplitude(1e20, 1e-7);
    check_amplitude(FLT_MAX, 1e-7);
}

TEST(each_matrix_of_a_stack_has_its_own_norm) {
    const double amplitudes[] = {1e30, 0, 1e-12, 1};
    const dims shapes[] = {DIMS(COUNT_OF(amplitudes), 5, 9), DIMS(COUNT_OF(amplitudes), 65, 101)};
    model *m = new_muon_model();
    for (int p = 0; p < COUNT_OF(shapes); p++) {
        write_all(add_matrices(m, shapes[p])->weight, 0);
        int64_t each = m->grads[p].strides[0];
        for (int i = 0; i < COUNT_OF(amplitudes); i++)
            write_random(slice(m->grads[p], i * each, each), (uint64_t)i, amplitudes[i]);
    }
    assert_muon_step(m);
}

static void write_rank_one(evs_tensor grad) {
    int64_t columns = grad.shape[grad.ndim - 1];
    double *values = read_values(grad);
    for (int64_t i = 0, count = count_elements(grad); i < count; i++)
        values[i] = random_number(1, i / columns) * random_number(2, i % columns);
    write_values(grad, values);
}

/* Rounding fills the other directions, and five iterations multiply that by a^5. */
TEST(rank_one_gradients) {
    model *m = blank_model();
    for (int64_t p = 0; p < m->num_params; p++)
        write_rank_one(m->grads[p]);
    double gain = pow(m->group.ns_coefficients[0], 5);
    assert_muon_step_within(m, ((tolerances){1e-4, gain * epsilon_of(EVS_F16) / 2}));
}

/* The largest numbers that the iterations can meet. */
TEST(a_gradient_with_a_single_element) {
    model *m = blank_model();
    for (int64_t p = 0; p < m->num_params; p++) {
        write_all(m->grads[p], 0);
        write_value(m->grads[p], 30, -3);
    }
    assert_muon_step(m);
}

/* The three share a batch, so only padding lies between them. */
static void check_stays_in_its_matrix(dims shape, double bad) {
    model *m = new_muon_model();
    model *twin = new_muon_model();
    for (int p = 0; p < 3; p++) {
        add_matrices(m, shape);
        add_matrices(twin, shape);
    }
    write_value(m->grads[1], count_elements(m->grads[1]) - 1, bad);
    for (int t = 0; t < 2; t++) {
        take_step(m);
        take_step(twin);
        assert_true(isnan(state_value(m, 1, "weight")));
        assert_holds(m->params[0].weight, twin->params[0].weight);
        assert_holds(m->params[2].weight, twin->params[2].weight);
    }
}

TEST(infinity_and_nan_spread_over_their_own_matrix_alone) {
    const dims shapes[] = {DIMS(5, 7), DIMS(3, 11), DIMS(65, 101)};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        name_case("shape %d", i);
        check_stays_in_its_matrix(shapes[i], INFINITY);
        check_stays_in_its_matrix(shapes[i], NAN);
    }
}

TEST(with_lr_zero_a_bf16_weight_only_fills_its_buffer) {
    model *m = new_muon_model();
    m->group.lr.value = 0;
    add_random_param(m, new_tensor(EVS_BF16, DIMS(8, 5)), new_tensor(EVS_BF16, DIMS(8, 5)));
    write_all(m->grads[0], 1);
    evs_tensor before = new_clone(m->params[0].weight);
    take_step(m);
    assert_all_near(state_of(m, 0, "momentum_buffer"), 0.1, epsilon_of(EVS_BF16) / 16);
    assert_all(m->grads[0], 1);
    assert_holds(m->params[0].weight, before);
}
