/* State and gradients on the host, and steps that judge each tensor by itself. */
#include "offloading.h"
#include "support/dice.h"

#include <math.h>
#include <string.h>

TEST(every_mode_gives_the_bits_of_ordinary_steps) {
    for (int64_t seed = 0; seed < cases_wanted("EVENSTEP_TEST_CASES", is_quick_run() ? 3 : 9);
         seed++)
        check_random_offloading((uint64_t)seed);
}

/* SGD with lr 1, over weights of 0 whose gradients have not come yet. */
static model *zeros(int count, int64_t elements) {
    model *m = new_model((evs_group)EVS_GROUP_INIT(EVS_SGD));
    m->group.lr.value = 1;
    for (int i = 0; i < count; i++)
        add_param(m, new_filled(EVS_F32, DIMS(elements), 0), NO_GRAD)->offload = true;
    return m;
}

static evs_status collect(model *m, int64_t param, double value, evs_tensor host) {
    const evs_tensor grad = new_filled(EVS_F32, shape_of(host), value);
    return evs_optimizer_collect_grad(optimizer_of(m), param, &grad, &host);
}

TEST(collected_gradients_add_up_and_are_clipped_and_skipped_together) {
    for (int64_t side = 1; side <= 512; side *= 512) {
        model *m = zeros(2, side * side);
        const evs_tensor hosts[] = {new_pinned(EVS_F32, DIMS(side * side)),
                                    new_pinned(EVS_F32, DIMS(side * side))};
        m->step.max_grad_norm = (double)side;
        assert_ok(collect(m, 0, 1, hosts[0]));
        assert_ok(collect(m, 1, 4, hosts[1]));
        assert_ok(collect(m, 0, 2, hosts[0]));
        take_step(m);
        assert_exactly(state_value(m, WHOLE, "grad_norm"), 5 * (double)side);
        assert_all_near(m->params[0].weight, -0.6, 1e-6);
        assert_all_near(m->params[1].weight, -0.8, 1e-6);
        assert_ok(collect(m, 1, INFINITY, hosts[1]));
        assert_step_skips(m);
        bind_grad(m, 1, NO_GRAD);
        take_step(m);
        assert_exactly(state_value(m, WHOLE, "grad_norm"), 3 * (double)side);
    }
}

TEST(half_gradients_can_be_added_up_in_f32) {
    model *m = zeros(1, LARGE);
    const evs_tensor host = new_pinned(EVS_F32, DIMS(LARGE));
    const evs_tensor grads[] = {new_filled(EVS_BF16, DIMS(LARGE), 1),
                                new_filled(EVS_BF16, DIMS(LARGE), 0x1p-12)};
    for (int i = 0; i < 2; i++)
        assert_ok(evs_optimizer_collect_grad(optimizer_of(m), 0, &grads[i], &host));
    assert_ok(evs_optimizer_synchronize(m->optimizer));
    assert_exactly(((const float *)host.data)[LARGE - 1], 1 + 0x1p-12);
}

TEST(lent_state_may_name_the_cpu_and_lent_staging_is_used) {
    model *m = zeros(1, LARGE);
    m->group.momentum = 0.5;
    evs_tensor buffer = new_pinned(EVS_F32, DIMS(LARGE));
    buffer.device = (evs_device){EVS_CPU, 0};
    lend_state(m, 0, "momentum_buffer", buffer);
    const evs_tensor staging = new_filled(EVS_F32, DIMS(LARGE + LARGE / 2), 0);
    m->options.staging = (evs_workspace){staging.data, 6 * (size_t)LARGE};
    bind_grad(m, 0, new_filled(EVS_F32, DIMS(LARGE), 2));
    take_step(m);
    take_step(m);
    assert_ok(evs_synchronize(m->context));
    assert_exactly(((const float *)buffer.data)[LARGE - 1], 3);
    assert_true(read_value(staging, 0) >= 2);
}

static evs_tensor pinned_from(int64_t first) {
    evs_tensor tensor = new_pinned(EVS_F32, DIMS(LARGE + first));
    tensor.data = (float *)tensor.data + first;
    tensor.shape[0] = LARGE;
    return tensor;
}

TEST(lent_state_may_start_at_any_element_and_move_to_another) {
    const evs_rule rules[] = {EVS_ADAMW, EVS_STABLE_ADAMW, EVS_LAMB};
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        model *m = new_model((evs_group)EVS_GROUP_INIT(rules[i]));
        model *twin = new_model(m->group);
        add_param(twin, new_filled(EVS_F32, DIMS(LARGE), 1), new_tensor(EVS_F32, DIMS(LARGE)));
        add_param(m, new_filled(EVS_F32, DIMS(LARGE), 1), new_tensor(EVS_F32, DIMS(LARGE)))
            ->offload = true;
        const evs_tensor count = new_pinned(EVS_I64, (dims){0});
        const evs_tensor means = pinned_from(0);
        evs_tensor squares = pinned_from(0);
        for (int64_t round = 0; round < 3; round++) {
            const evs_tensor moved = pinned_from((round + 1) % 2);
            memcpy(moved.data, squares.data, LARGE * sizeof(float));
            squares = moved;
            m->params[0].num_state = 0;
            lend_state(m, 0, "step", count);
            lend_state(m, 0, "exp_avg", means);
            lend_state(m, 0, "exp_avg_sq", squares);
            assert_ok(evs_optimizer_set_params(optimizer_of(m), (int64_t[]){0}, m->params, 1));
            bind_grad(m, 0, m->grads[0]);
            train(m, 2);
            train(twin, 2);
            assert_ok(evs_optimizer_synchronize(m->optimizer));
            assert_same_params(m, twin);
        }
    }
}

TEST(wrong_calls_are_refused) {
    model *m = zeros(1, 8);
    evs_optimizer *o = optimizer_of(m);
    const evs_tensor host = new_pinned(EVS_F32, DIMS(8));
    const evs_tensor grad = new_filled(EVS_F32, DIMS(8), 1);
    const evs_tensor gaps = strided_view(new_pinned(EVS_F32, DIMS(16)), 0, DIMS(8), DIMS(2));
    assert_refused(evs_optimizer_collect_grad(o, 1, &grad, &host), "param", "1 parameters");
    assert_refused(evs_optimizer_collect_grad(o, 0, &grad, NULL), "host", "NULL");
    assert_refused(evs_optimizer_collect_grad(o, 0, &grad, &gaps), "host", "dense");
    assert_refused(evs_optimizer_collect_grad(o, 0, &host, &host), "grad", "overlaps");
    assert_refused(collect(m, 0, 1, new_pinned(EVS_F32, DIMS(9))), "host", "shape");
    assert_refused(evs_optimizer_recall_grad(o, 0, &grad, &grad), "params[0].grad", "collected");
    assert_ok(collect(m, 0, 1, host));
    assert_refused(collect(m, 0, 1, new_pinned(EVS_F32, DIMS(8))), "host", "take that away");
    assert_refused(evs_optimizer_recall_grad(o, 0, &grad, &m->params[0].weight), "sum", "overlaps");
    m->step.zero_grads = true;
    assert_refused(try_step(m), "zero_grads", "collected");
    m->step.zero_grads = false;
    assert_ok(evs_step_begin(o, &m->step));
    assert_ok(evs_step_measure(o, (int64_t[]){0}, 1));
    assert_refused(collect(m, 0, 1, host), "optimizer", "has measured");
    assert_ok(evs_step_cancel(o));
    take_step(m);
    assert_all(m->params[0].weight, -1);

    m = zeros(1, 8);
    add_output(m, 0, "weight", new_tensor(EVS_F32, DIMS(8)));
    assert_refused(try_create(m), "params[0].offload", "outputs");
    m = zeros(1, 1024);
    m->options.staging = (evs_workspace){m->params[0].weight.data, 4096};
    assert_refused(try_create(m), "options.staging", "overlaps");
}

TEST_ON(GPUS, memory_that_is_not_pinned_is_refused) {
    model *m = zeros(1, 8);
    const evs_tensor pageable =
        evs_tensor_view((evs_device){EVS_CPU, 0}, scratch(32), EVS_F32, 1, (int64_t[]){8});
    assert_refused(collect(m, 0, 1, pageable), "host", "pinned");
    m = zeros(1, 8);
    m->group.momentum = 0.5;
    lend_state(m, 0, "momentum_buffer", pageable);
    assert_refused(try_create(m), "momentum_buffer", "pinned");
}

TEST(more_pinned_memory_than_the_host_has_is_refused_with_the_amount) {
    void *memory = NULL;
    assert_true(evs_host_bytes_available() > 1 << 20);
    assert_fails(evs_alloc_pinned(test_context(), (size_t)1 << 50, &memory), EVS_OUT_OF_MEMORY,
                 "1125899906842624 bytes", "available");
    assert_null(memory);
}

static void step_judging_each(model *m, const double values[3]) {
    m->step.skip_single_tensors = true;
    assert_ok(evs_step_begin(optimizer_of(m), &m->step));
    assert_ok(evs_step_decide(m->optimizer));
    for (int64_t i = 0; i < 3; i++) {
        bind_grad(m, i, new_filled(EVS_F32, shape_of(m->params[i].weight), values[i]));
        assert_ok(evs_step_apply(m->optimizer, &i, 1));
    }
    assert_ok(evs_step_end(m->optimizer));
}

TEST(single_tensors_are_skipped_and_counted) {
    model *m = zeros(3, 512 * (int64_t)512);
    for (int t = 1; t <= 2; t++) {
        step_judging_each(m, (double[]){NAN, 1, INFINITY});
        assert_exactly(state_value(m, WHOLE, "skipped_steps"), 2 * t);
        assert_exactly(state_value(m, WHOLE, "skip_streak"), t);
        assert_false(isfinite(state_value(m, WHOLE, "grad_norm")));
    }
    step_judging_each(m, (double[]){1, 2, 2});
    assert_exactly(state_value(m, WHOLE, "skipped_steps"), 4);
    assert_exactly(state_value(m, WHOLE, "skip_streak"), 0);
    assert_exactly(state_value(m, WHOLE, "grad_norm"), 3 * 512);
    for (int i = 0; i < 3; i++) {
        assert_all(m->params[i].weight, ((double[]){-1, -4, -2})[i]);
        assert_exactly(state_value(m, i, "step"), i == 1 ? 3 : 1);
    }
    assert_refused(try_step(m), "skip_single_tensors", "open step");
    m->step.max_grad_norm = 1;
    assert_refused(evs_step_begin(m->optimizer, &m->step), "skip_single_tensors", "clip");
}

TEST(a_parameter_can_join_a_step_that_measures_nothing) {
    model *m = zeros(2, LARGE);
    evs_param late = m->params[1];
    late.state = &(evs_named_tensor){"step", new_pinned(EVS_I64, NO_DIMS)};
    late.num_state = 1;
    m->params[1].weight = new_tensor(EVS_F32, DIMS(0));
    m->step.skip_single_tensors = true;
    evs_optimizer *o = optimizer_of(m);
    assert_ok(evs_step_begin(o, &m->step));
    assert_ok(evs_step_decide(o));
    bind_grad(m, 0, new_filled(EVS_F32, DIMS(LARGE), 1));
    assert_ok(evs_step_apply(o, (int64_t[]){0}, 1));
    assert_ok(evs_optimizer_set_params(o, (int64_t[]){1}, &late, 1));
    bind_grad(m, 1, m->grads[0]);
    assert_refused(evs_step_apply(o, (int64_t[]){0, 1}, 2), "params[0]", "already");
    assert_ok(evs_step_apply(o, (int64_t[]){1}, 1));
    assert_ok(evs_step_end(o));
    assert_all(late.weight, -1);
    assert_exactly(state_value(m, WHOLE, "grad_norm"), 512);
}
