/* Streams, graphs and the current device, through the CUDA runtime as a caller would use it. */
#include "muon_reference.h"
#include "support/streams.h"

/* `m` must step on `stream`. */
static void check_late_gradient(model *m, cudaStream_t stream) {
    model *twin = clipped_model();
    take_step(twin);
    train(twin, 1);
    assert_cuda(cudaDeviceSynchronize());
    take_step(m);

    close_gate(stream);
    for (int64_t p = 0; p < m->num_params; p++)
        assert_cuda(cudaMemcpyAsync(m->grads[p].data, twin->grads[p].data,
                                    (size_t)count_elements(m->grads[p]) * sizeof(float),
                                    cudaMemcpyDeviceToDevice, stream));
    take_step(m);
    open_gate();
    assert_cuda(cudaStreamSynchronize(stream));
    assert_same_params(m, twin);
    assert_host_never_waited();
}

TEST_ON(GPUS, a_step_sees_a_gradient_written_late_on_its_stream) {
    cudaStream_t stream = enter_side_stream();
    evs_context_options options = target_options();
    options.stream = stream;
    model *m = clipped_model();
    m->context = new_context(options);
    check_late_gradient(m, stream);
}

TEST_ON(GPUS, an_optimizer_follows_its_context_to_another_stream) {
    model *m = clipped_model();
    optimizer_of(m);
    check_late_gradient(m, enter_side_stream());
}

TEST_ON(GPUS, copies_and_synchronize_are_ordered_on_the_stream) {
    cudaStream_t stream = enter_side_stream();
    evs_tensor source = new_filled(EVS_I32, DIMS(100), 7);
    evs_tensor copy = new_filled(EVS_I32, DIMS(100), 7);
    close_gate(stream);
    assert_cuda(cudaMemsetAsync(source.data, 0, 400, stream));
    assert_ok(evs_copy(test_context(), copy.data, source.data, 400));
    open_gate();
    assert_ok(evs_synchronize(test_context()));
    assert_cuda(cudaStreamQuery(stream));
    assert_all(copy, 0);
}

/* Single elements cut from one buffer, so that their gradients need more than one launch. */
static model *long_list_model(evs_tensor weights, evs_tensor grads) {
    model *m = new_model(lively_group(EVS_ADAMW));
    m->step.max_grad_norm = 1;
    write_random(weights, 0, 1);
    for (int64_t p = 0; p < count_elements(weights); p++)
        add_param(m, slice(weights, p, 1), slice(grads, p, 1));
    return m;
}

/* Step t takes its gradients from row t, and has its own learning rate. */
static void step_on_row(model *m, evs_tensor rows, int t) {
    for (int64_t p = 0; p < m->num_params; p++)
        bind_grad(m, p, slice(rows, t * m->num_params + p, 1));
    m->group.lr.value = 0.01 / (t + 1);
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    take_step(m);
}

TEST_ON(GPUS, the_host_runs_many_steps_ahead_while_gradients_move) {
    const int num_params[] = {3, 700};
    const int steps[] = {is_quick_run() ? 5 : 60, is_quick_run() ? 3 : 20};
    cudaStream_t stream = enter_side_stream();
    for (int i = 0; i < COUNT_OF(num_params); i++) {
        name_case("%d parameters", num_params[i]);
        evs_tensor rows = new_tensor(EVS_F32, DIMS(steps[i], num_params[i]));
        write_random(rows, 1, 1);
        evs_tensor weights = new_tensor(EVS_F32, DIMS(num_params[i]));
        evs_tensor expected = new_clone(weights);
        model *twin = long_list_model(expected, rows);
        for (int t = 0; t < steps[i]; t++) {
            step_on_row(twin, rows, t);
            assert_ok(evs_synchronize(test_context()));
        }
        model *m = long_list_model(weights, rows);
        step_on_row(m, rows, 0);
        close_gate(stream);
        for (int t = 1; t < steps[i]; t++)
            step_on_row(m, rows, t);
        open_gate();
        assert_cuda(cudaStreamSynchronize(stream));
        assert_holds(weights, expected);
        assert_host_never_waited();
    }
}

static cudaGraphExec_t capture_step(model *m, cudaStream_t stream) {
    begin_capture(stream);
    return end_capture(stream, try_step(m));
}

/* The gradients overflow on one of the replays, which the graph must notice by itself. */
static void check_replays(model *(*make_model)(void)) {
    cudaStream_t stream = enter_side_stream();
    evs_tensor lr = new_filled(EVS_F32, NO_DIMS, 0.01);
    model *m = make_model();
    model *twin = make_model();
    m->group.lr = twin->group.lr = (evs_scalar)EVS_DEVICE_SCALAR(lr.data, EVS_F32);
    add_loss_scale(m)->growth_interval = 3;
    add_loss_scale(twin)->growth_interval = 3;
    take_step(m);
    take_step(twin);
    cudaGraphExec_t graph = capture_step(m, stream);
    for (int replay = 1; replay <= 10; replay++) {
        write_all(lr, 0.01 / replay);
        next_batch(m);
        next_batch(twin);
        if (replay == 5) {
            write_all(m->grads[2], __builtin_inf());
            write_all(twin->grads[2], __builtin_inf());
        }
        assert_cuda(cudaGraphLaunch(graph, stream));
        take_step(twin);
    }
    assert_same_params(m, twin);
    assert_exactly(state_value(m, 0, "step"), 10);
    assert_holds(state_of(m, WHOLE, "loss_scale"), state_of(twin, WHOLE, "loss_scale"));
    evs_skip skip = EVS_SKIP_INIT;
    int64_t cause = 0;
    assert_ok(evs_optimizer_last_skip(m->optimizer, &skip, &cause, 1));
    assert_true(skip.step == 6 && skip.steps == 11 && skip.num_causes == 1 && cause == 2);
}

TEST_ON(GPUS, a_graph_replays_with_a_changing_learning_rate) {
    check_replays(clipped_model);
}

/* Products in f16 and in f32, and a stack that takes several batches. */
static model *clipped_muon_model(void) {
    const dims shapes[] = {DIMS(3, 72, 200), DIMS(80, 80), DIMS(5, 9, 7), DIMS(1, 33)};
    model *m = new_muon_model();
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_matrices(m, shapes[i]);
    m->options.workspace_limit = 300000;
    m->step.max_grad_norm = 1;
    return m;
}

TEST_ON(GPUS, a_graph_replays_muon) {
    check_replays(clipped_muon_model);
}

TEST_ON(GPUS, muon_never_waits_for_the_gpu) {
    cudaStream_t stream = enter_side_stream();
    model *m = clipped_muon_model();
    model *twin = clipped_muon_model();
    take_step(m);
    take_step(twin);
    take_step(twin);
    close_gate(stream);
    take_step(m);
    open_gate();
    assert_cuda(cudaStreamSynchronize(stream));
    assert_same_params(m, twin);
    assert_host_never_waited();
}

/* Plain steps and replays alternate: neither may leave its addresses or numbers to the other. */
static void check_graph_between_plain_steps(evs_tensor (*other_grad)(evs_tensor grad)) {
    cudaStream_t stream = enter_side_stream();
    model *m = clipped_model();
    model *twin = clipped_model();
    const evs_group captured_group = m->group;
    const evs_tensor captured_grad = m->grads[1];
    take_step(m);
    take_step(twin);
    cudaGraphExec_t graph = capture_step(m, stream);

    evs_tensor grad = other_grad(captured_grad);
    write_random(grad, 5, 1);
    m->group.lr.value = 0.05;
    assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
    bind_grad(m, 1, grad);
    for (int round = 0; round < 3; round++) {
        name_case("round %d", round);
        take_step(m);
        assert_ok(evs_optimizer_set_group(twin->optimizer, 0, &m->group));
        bind_grad(twin, 1, grad);
        take_step(twin);
        assert_same_params(m, twin);

        assert_cuda(cudaGraphLaunch(graph, stream));
        assert_ok(evs_optimizer_set_group(twin->optimizer, 0, &captured_group));
        bind_grad(twin, 1, captured_grad);
        take_step(twin);
        assert_same_params(m, twin);
    }
}

static evs_tensor new_transposed_half(evs_tensor matrix) {
    return new_strided(EVS_BF16, shape_of(matrix), DIMS(1, matrix.shape[0]));
}

TEST_ON(GPUS, a_graph_keeps_its_gradients_after_plain_steps_with_others) {
    check_graph_between_plain_steps(new_clone);
}

TEST_ON(GPUS, a_graph_outlasts_a_change_of_gradient_type_and_layout) {
    check_graph_between_plain_steps(new_transposed_half);
}

static void return_to_the_first_device(void *unused) {
    (void)unused;
    assert_cuda(cudaSetDevice(0));
}

TEST_ON(GPUS, the_current_device_is_left_as_it_was) {
    int count = 0;
    assert_cuda(cudaGetDeviceCount(&count));
    if (count < 2)
        skip();
    model *twin = clipped_model();
    train(twin, 2);
    assert_cuda(cudaSetDevice(1));
    defer(return_to_the_first_device, NULL);

    scope on_the_first_device = begin_scope();
    model *m = clipped_model();
    m->context = new_context(target_options());
    train(m, 2);
    assert_same_params(m, twin);
    end_scope(on_the_first_device);
    int current = -1;
    assert_cuda(cudaGetDevice(&current));
    assert_int_equal(current, 1);
}

TEST_ON(GPUS, an_optimizer_and_its_context_may_die_during_a_capture) {
    const evs_context_options options = target_options();
    model *dying = new_model(lively_group(EVS_MUON));
    add_random_param(dying, new_tensor(EVS_F32, DIMS(96, 80)), new_tensor(EVS_F32, DIMS(96, 80)));
    assert_ok(evs_context_create(&options, &dying->context));
    assert_ok(evs_optimizer_create(dying->context, &dying->options, &dying->optimizer));
    bind_grad(dying, 0, dying->grads[0]);
    take_step(dying);

    cudaStream_t stream = enter_side_stream();
    model *m = clipped_model();
    model *twin = clipped_model();
    take_step(m);
    begin_capture(stream);
    evs_optimizer_destroy(dying->optimizer);
    evs_context_destroy(dying->context);
    assert_cuda(cudaGraphLaunch(end_capture(stream, try_step(m)), stream));
    take_step(twin);
    take_step(twin);
    assert_same_params(m, twin);
}
