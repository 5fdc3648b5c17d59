/* A workspace that is lent, and evs_orthogonalize. */
#include "muon_reference.h"

#include <math.h>

/* It holds NaNs, which must not matter. */
static evs_workspace new_workspace(size_t bytes) {
    return (evs_workspace){new_filled(EVS_F32, DIMS((int64_t)(bytes + 3) / 4), NAN).data, bytes};
}

static model *mixed_model(void) {
    model *m = new_muon_model();
    add_matrices(m, DIMS(3, 7, 9));
    add_matrices(m, DIMS(200, 67));
    return m;
}

TEST(a_lent_workspace_gives_the_same_bits) {
    model *m = mixed_model();
    model *twin = mixed_model();
    m->options.workspace_lent = true;
    size_t bytes = 0;
    assert_ok(evs_optimizer_workspace_bytes(optimizer_of(m), &bytes));
    assert_refused(try_step(m), "options.workspace", "needed");
    m->step.workspace = new_workspace(bytes - 1);
    assert_refused(try_step(m), "options.workspace", "needed");
    m->step.workspace = (evs_workspace){m->params[1].weight.data, bytes};
    assert_refused(try_step(m), "options.workspace", "overlaps");
    for (int t = 0; t < 2; t++) {
        m->step.workspace = new_workspace(bytes);
        train(m, 1);
        train(twin, 1);
    }
    assert_same_params(m, twin);
    twin->step = m->step;
    assert_refused(try_step(twin), "options.workspace", "workspace_lent");
}

/* With lr = 1 and nothing else, a step of maximize turns a weight of zero into the direction. */
static evs_tensor by_a_step(evs_group group, evs_tensor in) {
    model *m = new_model(group);
    m->group.lr.value = 1;
    m->group.momentum = m->group.weight_decay = 0;
    m->group.maximize = true;
    m->options.workspace_limit = 0;
    add_param(m, new_filled(EVS_F32, shape_of(in), 0), in);
    take_step(m);
    return m->params[0].weight;
}

TEST(orthogonalizing_gives_the_direction_of_a_step) {
    const dims shapes[] = {DIMS(5, 9), DIMS(300, 70), DIMS(3, 66, 67), DIMS(1, 8), DIMS(2, 0, 4)};
    evs_group group = EVS_GROUP_INIT(EVS_MUON);
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        name_case("shape %d", i);
        group.lr_adjustment = (evs_lr_adjustment)(i % 3);
        group.ns_steps = 5 - i;
        const int64_t *sides = shapes[i].of + shapes[i].ndim - 2;
        size_t bytes = 0;
        assert_ok(evs_orthogonalize_bytes(test_context(), sides[0], sides[1], &bytes));
        evs_tensor in = new_tensor(i % 2 ? EVS_BF16 : EVS_F32, shapes[i]);
        write_random(in, 1, 1);
        evs_tensor expected = by_a_step(group, in);
        evs_tensor out =
            i ? new_tensor(EVS_F32, shapes[i]) : new_strided(EVS_F32, shapes[i], DIMS(1, 6));
        assert_ok(evs_orthogonalize(test_context(), &out, &in, &group, new_workspace(bytes)));
        assert_holds(out, expected);
        assert_ok(evs_orthogonalize(test_context(), &in, &in, &group, (evs_workspace){0}));
        assert_holds(in, expected);
    }
}

TEST(orthogonalizing_refuses_what_it_cannot_do) {
    evs_context *context = test_context();
    evs_tensor x = new_filled(EVS_F32, DIMS(4, 4), 1);
    evs_tensor turned = strided_view(x, 0, DIMS(4, 4), DIMS(1, 4));
    evs_tensor vector = slice(x, 0, 4);
    evs_tensor wide = new_tensor(EVS_F64, DIMS(4, 4));
    evs_group adam = EVS_GROUP_INIT(EVS_ADAM);
    const evs_workspace none = {0};
    assert_refused(evs_orthogonalize(context, &x, NULL, NULL, none), "in", "NULL");
    assert_refused(evs_orthogonalize(context, &turned, &x, NULL, none), "out", "overlaps");
    assert_refused(evs_orthogonalize(context, &vector, &vector, NULL, none), "in", "matrix");
    assert_refused(evs_orthogonalize(context, &vector, &x, NULL, none), "out", "shape");
    assert_refused(evs_orthogonalize(context, &wide, &x, NULL, none), "out", "f64");
    assert_refused(evs_orthogonalize(context, &x, &x, &adam, none), "group.rule", "EVS_MUON");
    assert_refused(evs_orthogonalize(context, &x, &x, NULL, new_workspace(64)), "workspace",
                   "needed");
    assert_all(x, 1);
}
