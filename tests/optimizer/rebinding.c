/* evs_optimizer_rebind, beside a twin whose tensors stay where they are. */
#include "storage.h"

static evs_status rebind(model *m, int64_t param, const char *name, evs_tensor to) {
    return evs_optimizer_rebind(optimizer_of(m), param, &(evs_address){name, to.data, false}, 1);
}

/* The old tensors are spoiled, so a step that still used one would show. */
static void move_everything(model *m, int64_t param) {
    evs_address addresses[NUM_TENSOR_NAMES];
    int64_t count = 0;
    for (int n = 0; n < NUM_TENSOR_NAMES; n++) {
        if (!has_state(m, param, tensor_names[n]))
            continue;
        const evs_tensor old = state_of(m, param, tensor_names[n]);
        const evs_tensor moved = new_clone(old);
        write_all(old, 77);
        addresses[count++] = (evs_address){tensor_names[n], moved.data, false};
    }
    m->params[param].weight.data = addresses[0].data;
    assert_ok(evs_optimizer_rebind(m->optimizer, param, addresses, count));
}

static model *matrices(evs_rule rule, storage kept, int count) {
    model *m = new_model(lively_group(rule));
    m->step.max_grad_norm = 1;
    for (int i = 0; i < count; i++)
        add_random_param(m, new_tensor(kept.dtype, DIMS(2, 32)),
                         new_tensor(kept.dtype, DIMS(2, 32)));
    return with_formats(m, kept.weights, kept.moments);
}

static void check_moving(storage kept) {
    for (int32_t rule = 0; rule < evs_rule_count(); rule++) {
        name_case("rule %d, %s", rule, storage_name(kept));
        model *m = matrices((evs_rule)rule, kept, 3);
        model *twin = matrices((evs_rule)rule, kept, 3);
        optimizer_of(m);
        for (int64_t t = 0; t < 3; t++) {
            move_everything(m, t);
            move_everything(m, 2);
            train(m, 1);
            train(twin, 1);
        }
        assert_same_params(m, twin);
    }
}

TEST(tensors_that_move_go_on_as_they_would_have) {
    for_each_storage(check_moving);
}

TEST(many_move_at_once) {
    model *m = matrices(EVS_ADAMW, ALL_F32, 150);
    model *twin = matrices(EVS_ADAMW, ALL_F32, 150);
    train(m, 1);
    for (int64_t i = 0; i < 150; i++)
        if (i != 70)
            move_everything(m, i);
    train(m, 1);
    train(twin, 2);
    assert_same_params(m, twin);
}

TEST(inputs_and_outputs_trade_places) {
    model *m = constant_model(EVS_SGD, 1, 500);
    evs_tensor sides[] = {m->params[0].weight,
                          add_output(m, 0, "weight", new_tensor(EVS_F32, DIMS(37)))};
    add_copy(m, 0, new_tensor(EVS_F16, DIMS(37)));
    for (int t = 0; t < 4; t++) {
        const evs_tensor copy = new_tensor(EVS_F16, DIMS(37));
        const evs_address all[] = {{"weight", sides[t % 2].data, false},
                                   {"weight", sides[!(t % 2)].data, true},
                                   {"half_copy", copy.data, false}};
        assert_ok(evs_optimizer_rebind(optimizer_of(m), 0, all, COUNT_OF(all)));
        take_step(m);
        assert_all_near(sides[!(t % 2)], 0.5 - 0.5 * t, 1e-6);
        assert_holds(copy, sides[!(t % 2)]);
    }
}

TEST(so_do_those_of_an_empty_shard) {
    model *m = new_model((evs_group)EVS_GROUP_INIT(EVS_SGD));
    evs_tensor empty = new_tensor(EVS_F32, DIMS(0));
    empty.data = NULL;
    add_param(m, empty, empty);
    add_output(m, 0, "weight", empty);
    const evs_address both[] = {{"weight", NULL, false}, {"weight", NULL, true}};
    assert_ok(evs_optimizer_rebind(optimizer_of(m), 0, both, COUNT_OF(both)));
    assert_ok(try_step(m));
}

TEST(an_overlap_is_refused_by_the_step_until_it_is_gone) {
    model *m = matrices(EVS_ADAMW, ALL_F32, 2);
    model *twin = matrices(EVS_ADAMW, ALL_F32, 2);
    train(m, 1);
    const evs_tensor own = m->params[0].weight;
    const evs_tensor others[] = {m->params[1].weight, state_of(m, 0, "exp_avg"), m->grads[1]};
    for (int i = 0; i < COUNT_OF(others); i++) {
        assert_ok(rebind(m, 0, "weight", others[i]));
        assert_refused(try_step(m), "params[0].weight", "overlaps");
        assert_refused(evs_step_begin(m->optimizer, NULL), "params[0].weight", "overlaps");
    }
    assert_ok(rebind(m, 0, "weight", own));
    train(m, 1);
    train(twin, 2);
    assert_same_params(m, twin);
}

TEST(a_gradient_may_take_the_old_place_but_not_the_new) {
    model *m = constant_model(EVS_SGD, 1, 1);
    const evs_tensor old = m->params[0].weight;
    const evs_tensor moved = new_clone(old);
    assert_ok(rebind(m, 0, "weight", moved));
    bind_grad(m, 0, old);
    take_step(m);
    assert_all_near(moved, 0.999, 1e-6);
    assert_refused(evs_optimizer_set_grad(m->optimizer, 0, &moved), "grad", "overlaps");
}

TEST(bad_calls_change_nothing) {
    model *m = plain_model();
    model *twin = plain_model();
    evs_tensor other = new_tensor(EVS_F32, shape_of(m->params[0].weight));
    const struct {
        evs_address address;
        const char *word;
    } cases[] = {{{"master", other.data, false}, "no tensor \"master\""},
                 {{"grad", other.data, false}, "no tensor"},
                 {{"exp_avg", other.data, true}, "no output"},
                 {{NULL, other.data, false}, "NULL"},
                 {{"exp_avg", NULL, false}, "NULL"},
                 {{"exp_avg", (char *)other.data + 1, false}, "aligned"},
                 {{"weight", other.data, false}, "twice"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const evs_address both[] = {{"weight", other.data, false}, cases[i].address};
        assert_refused(evs_optimizer_rebind(optimizer_of(m), 0, both, 2), "", cases[i].word);
    }
    assert_refused(rebind(m, 3, "weight", other), "param", "3");
    assert_refused(evs_optimizer_rebind(m->optimizer, 0, NULL, 1), "addresses", "NULL");
    assert_refused(evs_optimizer_rebind(m->optimizer, 0, NULL, -1), "count", "-1");
    assert_ok(evs_step_begin(m->optimizer, NULL));
    assert_refused(rebind(m, 0, "weight", other), "optimizer", "open step");
    assert_ok(evs_step_cancel(m->optimizer));
    train(m, 1);
    train(twin, 1);
    assert_same_params(m, twin);

    model *offloaded = plain_model();
    offloaded->params[0].offload = true;
    assert_refused(rebind(offloaded, 0, "weight", other), "params[0]", "offloaded");
}
