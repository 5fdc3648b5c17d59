/* Muon's hyperparameters, and what it refuses. */
#include "muon_reference.h"

#include <math.h>
#include <string.h>

static const double other_coefficients[][3] = {
    {1.5, -0.5, 0}, {2, -1.5, 0.5}, {-1.875, 1.25, -0.375}, {0.5, 0.25, 0}};

/* Each way to iterate: on the matrix and on its Gram matrix, in f32 and on a GPU in f16. */
static model *varied_model(void) {
    const dims shapes[] = {DIMS(12, 15), DIMS(2, 23, 7), DIMS(7, 23), DIMS(66, 96), DIMS(136, 66)};
    model *m = new_muon_model();
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_matrices(m, shapes[i]);
    return m;
}

TEST(the_defaults) {
    model *m = varied_model();
    m->group = (evs_group)EVS_GROUP_INIT(EVS_MUON);
    for (int64_t p = 0; p < m->num_params; p++)
        write_random(m->params[p].weight, 1, 1e-3);
    assert_muon_trains(m);
}

TEST(the_three_lr_adjustments) {
    for (evs_lr_adjustment kind = EVS_LR_ADJUSTMENT_ORIGINAL;
         kind <= EVS_LR_ADJUSTMENT_SPECTRAL_UNCLAMPED; kind++) {
        name_case("adjustment %d", (int)kind);
        model *m = varied_model();
        m->group.lr_adjustment = kind;
        assert_muon_trains(m);
    }
}

TEST(momentum_nesterov_maximize_and_decay) {
    for (int bits = 0; bits < 4; bits++) {
        name_case("setting %d", bits);
        model *m = varied_model();
        m->group.momentum = bits & 1 ? 0.5 : 0;
        m->group.nesterov = bits & 2;
        m->group.maximize = bits == 1 || bits == 2;
        m->group.weight_decay = bits * 0.25;
        assert_muon_trains(m);
        assert_int_equal(has_state(m, 0, "momentum_buffer"), bits & 1);
    }
}

TEST(zero_to_six_iterations) {
    model *m = varied_model();
    for (int steps = 0; steps <= 6; steps++) {
        name_case("%d iterations", steps);
        m->group.ns_steps = steps;
        assert_ok(evs_optimizer_set_group(optimizer_of(m), 0, &m->group));
        next_batch(m);
        assert_muon_step(m);
    }
}

TEST(other_coefficients_of_the_polynomial) {
    model *m = varied_model();
    for (int i = 0; i < COUNT_OF(other_coefficients); i++) {
        name_case("coefficients %d", i);
        memcpy(m->group.ns_coefficients, other_coefficients[i], sizeof other_coefficients[i]);
        m->group.ns_steps = 4;
        assert_ok(evs_optimizer_set_group(optimizer_of(m), 0, &m->group));
        next_batch(m);
        assert_muon_step(m);
    }
}

/* It shortens the runs on the Gram matrix. It also magnifies rounding, so the matrices are small
 * enough to stay in f32. */
TEST(a_steep_polynomial) {
    const double steep[] = {4.0848, -6.8946, 2.9270};
    model *m = new_muon_model();
    memcpy(m->group.ns_coefficients, steep, sizeof steep);
    add_matrices(m, DIMS(12, 15));
    add_matrices(m, DIMS(2, 23, 7));
    assert_muon_trains(m);
}

TEST(the_most_iterations_of_a_polynomial_that_converges) {
    model *m = new_muon_model();
    memcpy(m->group.ns_coefficients, other_coefficients[1], sizeof other_coefficients[1]);
    m->group.ns_steps = 99;
    add_matrices(m, DIMS(9, 12));
    add_matrices(m, DIMS(30, 9));
    assert_muon_trains(m);
}

/* Matrices of one shape share a batch only while their groups iterate alike. */
TEST(groups_of_one_shape_may_part_and_meet_between_steps) {
    enum { NUM_GROUPS = 3, NUM_CHANGES = 7 };
    model *m = new_muon_model();
    evs_group groups[NUM_GROUPS] = {m->group, m->group, m->group};
    m->options.groups = groups;
    m->options.num_groups = NUM_GROUPS;
    for (int i = 0; i < 2 * NUM_GROUPS; i++)
        add_matrices(m, i % 2 ? DIMS(7, 19) : DIMS(2, 7, 19))->group = i % NUM_GROUPS;
    for (int change = 0; change < NUM_CHANGES; change++) {
        name_case("change %d", change);
        evs_group *odd = &groups[change % NUM_GROUPS];
        if (change < 3)
            odd->ns_coefficients[change] *= 0.99;
        odd->ns_steps = change == 3 ? 2 : 5;
        odd->eps = change == 4 ? 1000 : 1e-7;
        if (change == 5) {
            odd->lr_adjustment = EVS_LR_ADJUSTMENT_SPECTRAL_UNCLAMPED;
            odd->lr.value = odd->momentum = 0.25;
            odd->nesterov = false;
        }
        for (int g = 0; g < NUM_GROUPS; g++)
            assert_ok(evs_optimizer_set_group(optimizer_of(m), g, &groups[g]));
        next_batch(m);
        assert_muon_step(m);
        *odd = m->group;
    }
}

static model *one_weight_model(dims shape) {
    model *m = new_muon_model();
    add_matrices(m, shape)->name = "fc";
    return m;
}

#define assert_refuses(change, argument, word)                                                     \
    (m = one_weight_model(DIMS(4, 6)), (void)(change),                                             \
     assert_refused(try_create(m), argument, word))

TEST(hyperparameters_out_of_range_or_of_another_rule) {
    model *m = NULL;
    assert_refuses(m->group.ns_steps = -1, "groups[0].ns_steps", "0 to 99");
    assert_refuses(m->group.ns_steps = 100, "groups[0].ns_steps", "0 to 99");
    assert_refuses(m->group.ns_coefficients[0] = 65, "groups[0].ns_coefficients[0]", "64");
    assert_refuses(m->group.ns_coefficients[1] = -INFINITY, "groups[0].ns_coefficients[1]", "64");
    assert_refuses(m->group.ns_coefficients[2] = NAN, "groups[0].ns_coefficients[2]", "64");
    assert_refuses(m->group.lr_adjustment = (evs_lr_adjustment)3, "groups[0].lr_adjustment",
                   "evs_lr_adjustment");
    assert_refuses(m->group.momentum = -0.1, "groups[0].momentum", "-0.1");
    assert_refuses(m->group.eps = -1, "groups[0].eps", "-1");
    assert_refuses(m->group.dampening = 0.5, "groups[0].dampening", "Muon");
    assert_refuses(m->group.beta2 = 0.95, "groups[0].beta2", "Muon");
    assert_refuses(m->group.amsgrad = true, "groups[0].amsgrad", "Muon");
    assert_refuses((m->group = lively_group(EVS_ADAMW), m->group.flatten = true),
                   "groups[0].flatten", "AdamW");
    assert_refuses(lend_state(m, 0, "exp_avg", new_clone(m->grads[0])), "params[0] (\"fc\")",
                   "exp_avg");
}

TEST(vectors_and_scalars_are_sent_to_another_rule) {
    assert_refused(try_create(one_weight_model(DIMS(6))), "params[0] (\"fc\").weight",
                   "another rule");
    assert_refused(try_create(one_weight_model(NO_DIMS)), "params[0] (\"fc\").weight",
                   "another rule");
}

TEST(too_many_matrices) {
    model *m = new_muon_model();
    m->group.momentum = 0;
    add_param(m, new_tensor(EVS_BF16, DIMS(EVS_MAX_PARAMS + 1, 1, 1)), NO_GRAD);
    assert_refused(try_create(m), "params[0].weight", "limit");
}

TEST(flatten_and_the_presence_of_a_buffer_cannot_change) {
    model *m = one_weight_model(DIMS(2, 4, 6));
    evs_group changed = m->group;
    changed.flatten = true;
    assert_refused(evs_optimizer_set_group(optimizer_of(m), 0, &changed), "groups[0].flatten",
                   "state");
    changed = m->group;
    changed.momentum = 0;
    assert_refused(evs_optimizer_set_group(m->optimizer, 0, &changed), "groups[0].momentum",
                   "state");
    assert_muon_step(m);
}
