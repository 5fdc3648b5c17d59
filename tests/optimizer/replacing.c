/* evs_optimizer_set_params, with state that is allocated as evs_describe_param says. */
#include "storage.h"

#include <string.h>

/* With their first values, or with clones of what `from` holds. */
static void lend_described(model *m, int64_t param, model *from) {
    evs_param_info info = EVS_PARAM_INFO_INIT;
    assert_ok(evs_describe_param(&m->group, &m->params[param], &info));
    m->params[param].num_state = 0;
    for (const evs_state_info *s = info.state; s < info.state + info.num_state; s++) {
        if (s->idle)
            continue;
        evs_tensor tensor = new_filled(s->tensor.dtype, shape_of(s->tensor), 0);
        if (s->first && strcmp(s->first, "weight") == 0)
            write_values(tensor, read_values(m->params[param].weight));
        if (from)
            write_bytes(tensor, read_bytes(state_of(from, param, s->name)));
        lend_state(m, param, s->name, tensor);
    }
}

static evs_status replace(model *m, int64_t param) {
    return evs_optimizer_set_params(optimizer_of(m), &param, &m->params[param], 1);
}

static void bind_all(model *m) {
    for (int64_t i = 0; i < m->num_params; i++)
        bind_grad(m, i, m->grads[i]);
}

static model *three_matrices(evs_rule rule, storage kept) {
    model *m = new_model(lively_group(rule));
    m->step.max_grad_norm = 1;
    m->options.workspace_limit = 0; /* a GPU's products may depend on the size of their batch */
    for (int64_t i = 0; i < 3; i++)
        add_random_param(m, new_tensor(kept.dtype, DIMS(3 + i % 2, 64)),
                         new_tensor(kept.dtype, DIMS(3 + i % 2, 64)));
    return with_formats(m, kept.weights, kept.moments);
}

static void check_moving(storage kept) {
    for (int32_t rule = 0; rule < evs_rule_count(); rule++) {
        name_case("rule %d, %s", rule, storage_name(kept));
        model *m = three_matrices((evs_rule)rule, kept);
        model *twin = three_matrices((evs_rule)rule, kept);
        for (int64_t t = 0; t < 3; t++) {
            train(m, 1);
            train(twin, 1);
            evs_tensor old = m->params[t].weight;
            m->params[t].weight =
                t == 1 ? new_strided(old.dtype, shape_of(old), DIMS(70, 1)) : new_clone(old);
            write_bytes(m->params[t].weight, read_bytes(old));
            lend_described(m, t, twin);
            assert_ok(replace(m, t));
            bind_all(m);
        }
        train(m, 1);
        train(twin, 1);
        assert_same_params(m, twin);
    }
}

TEST(tensors_that_move_go_on_as_they_would_have) {
    check_moving(ALL_F32);
    check_moving(SPLIT8_INT8);
    check_moving((storage){EVS_F16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_BF16});
}

TEST(an_empty_place_is_filled_later) {
    for (int32_t rule = 0; rule < evs_rule_count(); rule++) {
        name_case("rule %d", rule);
        model *m = three_matrices((evs_rule)rule, ALL_F32);
        model *twin = three_matrices((evs_rule)rule, ALL_F32);
        evs_tensor weight = m->params[1].weight;
        evs_tensor grad = m->grads[1];
        m->params[1].weight = new_tensor(EVS_F32, DIMS(0, 0));
        m->grads[1] = twin->grads[1] = NO_GRAD;
        train(m, 1);
        train(twin, 1);
        m->params[1].weight = weight;
        assert_refused(replace(m, 1), "params[1].state", "missing");
        lend_described(m, 1, NULL);
        assert_ok(replace(m, 1));
        m->grads[1] = grad;
        bind_all(m);
        bind_grad(twin, 1, new_clone(grad));
        train(m, 2);
        train(twin, 2);
        assert_same_params(m, twin);
    }
}

TEST(a_refusal_replaces_nothing) {
    model *m = three_matrices(EVS_MUON, ALL_F32);
    model *twin = three_matrices(EVS_MUON, ALL_F32);
    model *other = three_matrices(EVS_MUON, ALL_F32);
    evs_optimizer *optimizer = optimizer_of(m);
    lend_described(other, 0, NULL);
    lend_described(other, 1, NULL);
    assert_refused(evs_optimizer_set_params(optimizer, (int64_t[]){1, 1}, other->params, 2),
                   "indices", "twice");
    other->params[1].weight = m->params[1].weight;
    assert_refused(evs_optimizer_set_params(optimizer, (int64_t[]){0, 2}, other->params, 2),
                   "params[2].weight", "overlaps params[1].weight");
    train(m, 1);
    train(twin, 1);
    assert_same_params(m, twin);
}

TEST(a_gradient_is_checked_against_the_new_tensors) {
    model *m = three_matrices(EVS_ADAMW, ALL_F32);
    take_step(m);
    m->params[0].weight = m->grads[2];
    lend_described(m, 0, NULL);
    assert_ok(replace(m, 0));
    uint64_t before = hash_params(m);
    take_step(m);
    assert_int_equal(hash_params(m), before); /* every gradient is gone */
    assert_refused(evs_optimizer_set_grad(m->optimizer, 2, &m->grads[2]), "params[2].grad",
                   "overlaps");
}
