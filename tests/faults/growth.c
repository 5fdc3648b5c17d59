/* What the library holds, on the host and the device, as inputs grow and steps go by. */
#include "heap.h"
#include "optimizer/model.h"

/* The peaks over creating an optimizer, a clipped step, and a norm of the gradients. */
static heap_meter memory_for(evs_rule rule, int64_t tensors, int64_t columns) {
    enum { ROWS = 4 };
    scope of_run = begin_scope();
    int64_t size = ROWS * columns;
    evs_tensor weights = new_tensor(EVS_F32, DIMS(tensors * size));
    evs_tensor grad = new_tensor(EVS_F32, DIMS(ROWS, columns));
    model *m = new_model(lively_group(rule));
    m->step.max_grad_norm = 1;
    for (int64_t i = 0; i < tensors; i++)
        add_param(m, strided_view(weights, i * size, shape_of(grad), DIMS(columns, 1)), grad);
    const heap_meter *meter = start_metering();
    m->context = new_context(metered_options());
    take_step(m);
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    outputs.per_tensor = scratch_array(double, tensors);
    assert_ok(evs_norm(m->context, m->grads, tensors, &outputs));
    end_scope(of_run);
    assert_int_equal(meter->blocks, 0);
    return *meter;
}

TEST(ten_times_the_tensors_or_their_size_take_at_most_ten_times_the_memory) {
    const evs_rule rules[] = {EVS_ADAMW, EVS_MUON};
    int64_t tensors = is_quick_run() ? 4 : 100;
    for (int i = 0; i < COUNT_OF(rules); i++) {
        heap_meter usual = memory_for(rules[i], tensors, 256);
        heap_meter more = memory_for(rules[i], 10 * tensors, 256);
        heap_meter larger = memory_for(rules[i], tensors, 2560);
        for (heap_side side = ON_HOST; side < NUM_SIDES; side++) {
            name_case("rule %d, side %d", (int)rules[i], (int)side);
            assert_in_range(more.peak[side], usual.peak[side] + 1, 10 * usual.peak[side]);
            assert_in_range(larger.peak[side], usual.peak[side], 10 * usual.peak[side]);
        }
    }
}

/* Now and then a gradient of another layout forces new tables, and a step is refused. */
TEST(a_hundred_thousand_steps_leak_nothing) {
    int64_t steps = is_quick_run() ? 100 : 100000;
    int64_t period = is_quick_run() ? 10 : 500;
    dims shape = DIMS(3, 5);
    const evs_tensor grads[] = {new_tensor(EVS_F32, shape),
                                new_strided(EVS_BF16, shape, DIMS(1, 3))};
    model *m = new_model(lively_group(EVS_ADAMW));
    add_random_param(m, new_tensor(EVS_F32, shape), grads[0]);
    m->step.max_grad_norm = 1;
    const heap_meter *meter = start_metering();
    m->context = new_context(metered_options());
    take_step(m);
    heap_meter before = *meter;
    for (int64_t t = 1; t <= steps; t++) {
        bind_grad(m, 0, grads[t / period % 2]);
        if (t % period == 0)
            assert_refused(evs_optimizer_apply(m->optimizer, &m->step), "options", "measure");
        take_step(m);
    }
    assert_exactly(state_value(m, 0, "step"), (double)steps + 1);
    assert_int_equal(meter->blocks, before.blocks);
    assert_memory_equal(meter->bytes, before.bytes, sizeof before.bytes);
}

/* Far less than the input's own size: its lists aren't read, and no state is allocated. */
static void assert_took_next_to_nothing(const heap_meter *meter) {
    assert_in_range(meter->peak[ON_HOST], 0, 1 << 14);
    assert_int_equal(meter->peak[ON_DEVICE], 0);
}

TEST(input_past_the_limits_is_refused_before_memory_is_taken) {
    const heap_meter *meter = start_metering();
    model *m = plain_model();
    m->context = new_context(metered_options());
    m->options.num_params = EVS_MAX_PARAMS + 1;
    assert_refused(try_create(m), "num_params", "limit");
    m->options.num_params = m->num_params;
    m->options.num_groups = EVS_MAX_PARAMS + 1;
    assert_refused(try_create(m), "num_groups", "limit");
    m->options.num_groups = 1;
    m->params[2].weight.ndim = EVS_MAX_DIMS + 1;
    assert_refused(try_create(m), "params[2].weight", "dimensions");
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    assert_refused(evs_norm(m->context, m->grads, EVS_MAX_PARAMS + 1, &outputs), "count", "limit");
    assert_took_next_to_nothing(meter);
}

TEST(too_many_matrices_for_muon_are_refused_before_memory_is_taken) {
    evs_tensor weights = huge_or_skip(EVS_F16, EVS_MAX_PARAMS + 1, 0);
    const heap_meter *meter = start_metering();
    model *m = new_model(lively_group(EVS_MUON));
    m->context = new_context(metered_options());
    add_param(m, strided_view(weights, 0, DIMS(EVS_MAX_PARAMS + 1, 1, 1), DIMS(1, 1, 1)), NO_GRAD);
    assert_refused(try_create(m), "params[0].weight", "limit");
    assert_took_next_to_nothing(meter);
}
