/* Empty tensors, long lists, many groups, and one tensor past 32-bit indices. */
#include "reference.h"

#include <math.h>

/* Steps a list of parameters of `size` elements, cut from one buffer, and compares it with the
 * buffer as one parameter. An empty tensor with a null pointer is put at `empty_at`, if not -1. */
static void check_list(model *whole, int64_t size, int64_t empty_at) {
    evs_tensor weights = new_tensor(EVS_F32, shape_of(whole->grads[0]));
    write_random(weights, 0, 1);
    evs_tensor empty = evs_tensor_view(test_device(), NULL, EVS_F32, 1, (int64_t[]){0});
    model *list = new_model(whole->group);
    list->step = whole->step;
    for (int64_t first = 0; first <= count_elements(weights); first += size) {
        if (list->num_params == empty_at)
            add_param(list, empty, empty);
        if (first < count_elements(weights))
            add_param(list, slice(weights, first, size), slice(whole->grads[0], first, size));
    }
    take_step(list);
    assert_holds(weights, whole->params[0].weight);
    assert_exactly(state_value(list, list->num_params - 1, "step"), 1);
    double norm = state_value(whole, WHOLE, "grad_norm");
    assert_near(state_value(list, WHOLE, "grad_norm"), norm, 1e-12 * norm);
}

static model *stepped_as_one(int64_t count) {
    model *whole = new_model(lively_group(EVS_ADAMW));
    add_random_param(whole, new_tensor(EVS_F32, DIMS(count)), new_tensor(EVS_F32, DIMS(count)));
    whole->step.skip_nonfinite = true;
    take_step(whole);
    return whole;
}

TEST(an_empty_tensor_at_each_position_of_300) {
    enum { POSITIONS = 300, SIZE = 3 };
    model *whole = stepped_as_one((int64_t)(POSITIONS - 1) * SIZE);
    for (int at = 0; at < POSITIONS; at += is_quick_run() ? POSITIONS - 1 : 1) {
        name_case("position %d", at);
        scope of_case = begin_scope();
        check_list(whole, SIZE, at);
        end_scope(of_case);
    }
}

TEST(empty_tensors_beside_others) {
    const dims shapes[] = {DIMS(1), DIMS(0), DIMS(1, 0), DIMS(0, 5), DIMS(40)};
    model *m = new_model(lively_group(EVS_ADAMW));
    m->step.max_grad_norm = 1;
    for (int i = 0; i < COUNT_OF(shapes); i++)
        add_random_param(m, new_tensor(EVS_F32, shapes[i]), new_tensor(EVS_F32, shapes[i]));
    reference ref = new_reference(m);
    follow_step(&ref);
    take_step(m);
    assert_follows(&ref);
}

TEST(an_optimizer_with_no_elements) {
    for (int num_params = 0; num_params <= 1; num_params++) {
        name_case("%d parameters", num_params);
        model *m = new_model(lively_group(EVS_ADAMW));
        if (num_params)
            add_param(m, new_tensor(EVS_F16, DIMS(0)), new_tensor(EVS_F16, DIMS(0)));
        take_step(m);
        m->step.max_grad_norm = 1;
        take_step(m);
        assert_exactly(state_value(m, WHOLE, "grad_norm"), 0);
    }
}

TEST(a_list_of_25000_single_elements) {
    check_list(stepped_as_one(is_quick_run() ? 1100 : 25000), 1, -1);
}

TEST(each_of_500_groups_keeps_its_own_rule) {
    enum { NUM_GROUPS = 500, SIZE = 5 };
    evs_group *groups = scratch_array(evs_group, NUM_GROUPS);
    evs_tensor weights = new_tensor(EVS_F32, DIMS(NUM_GROUPS, SIZE));
    evs_tensor grads = new_clone(weights);
    write_random(weights, 1, 1);
    write_random(grads, 2, 1);
    model *m = new_model(lively_group(EVS_ADAMW));
    m->options.groups = groups;
    m->options.num_groups = NUM_GROUPS;
    m->step.max_grad_norm = 10;
    for (int i = 0; i < NUM_GROUPS; i++) {
        groups[i] = variant_group(i % NUM_VARIANTS);
        int64_t first = (int64_t)i * SIZE;
        add_param(m, slice(weights, first, SIZE), slice(grads, first, SIZE))->group =
            i * 7 % NUM_GROUPS;
    }
    reference ref = new_reference(m);
    for (int t = 1; t <= 2; t++) {
        for (int i = 0; i < NUM_GROUPS; i++) {
            groups[i].lr.value = 1e-4 * (i + 1) / t;
            assert_ok(evs_optimizer_set_group(optimizer_of(m), i, &groups[i]));
        }
        follow_step(&ref);
        take_step(m);
    }
    assert_follows(&ref);
}

/* A few elements get gradients of their own, and must do as they do in a small twin. The second
 * step reads the gradient backwards, which takes the strided variant. */
TEST_ON(GPUS, one_tensor_past_two_to_the_31) {
    const int64_t half = is_quick_run() ? TILE : INT64_C(1) << 31;
    const int64_t count = half + 8;
    const int64_t probes[] = {0, half - 1, half, count - 1};
    const double background = 0x1p-10;
    model *m = new_model(lively_group(EVS_ADAMW));
    evs_tensor grad = huge_or_skip(EVS_BF16, count, 0);
    add_param(m, huge_or_skip(EVS_F32, count, 1), grad);
    evs_tensor copy = add_copy(m, 0, huge_or_skip(EVS_F16, count, 0));
    evs_tensor moment = lend_state(m, 0, "exp_avg", huge_or_skip(EVS_F32, count, 0));
    lend_state(m, 0, "exp_avg_sq", huge_or_skip(EVS_F32, count, 0));
    m->step.skip_nonfinite = m->step.zero_grads = true;
    model *twin = constant_model(EVS_ADAMW, 1, 0);
    twin->group = m->group;

    for (int64_t stride = 1; stride >= -1; stride -= 2) {
        assert_ok(evs_fill(test_context(), &grad, background));
        evs_tensor view = strided_view(grad, stride < 0 ? count - 1 : 0, DIMS(count), DIMS(stride));
        double sum_squares = (double)(count - COUNT_OF(probes)) * background * background;
        for (int i = 0; i < COUNT_OF(probes); i++) {
            write_value(view, probes[i] * stride, i + 1);
            write_value(twin->grads[0], i, i + 1);
            sum_squares += (i + 1) * (i + 1);
        }
        bind_grad(m, 0, view);
        take_step(m);
        take_step(twin);
        assert_exactly(state_value(m, WHOLE, "sum_squares"), sum_squares);
        for (int i = 0; i < COUNT_OF(probes); i++) {
            name_case("stride %lld, element %lld", (long long)stride, (long long)probes[i]);
            evs_tensor expected = slice(twin->params[0].weight, i, 1);
            assert_holds(slice(m->params[0].weight, probes[i], 1), expected);
            assert_holds(slice(copy, probes[i], 1), expected);
            assert_holds(slice(moment, probes[i], 1), slice(state_of(twin, 0, "exp_avg"), i, 1));
            assert_exactly(read_value(view, probes[i] * stride), 0);
        }
    }
}
