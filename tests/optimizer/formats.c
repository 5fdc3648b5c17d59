/* Types and storage formats. Each must give, bit for bit, what the full type gives when the test
 * does the rounding; rules.c ties the full types to the reference. */
#include "model.h"

#include <float.h>
#include <math.h>

static const evs_dtype half_types[] = {EVS_F16, EVS_BF16};

static void copy_values(evs_tensor to, evs_tensor from) {
    write_values(to, read_values(from));
}

static model *one_param_model(evs_group group, evs_dtype weight_type, evs_dtype grad_type) {
    model *m = new_model(group);
    add_random_param(m, new_tensor(weight_type, DIMS(1061)), new_tensor(grad_type, DIMS(1061)));
    m->step.max_grad_norm = 4;
    return m;
}

static void compare_with_full_type(evs_group group, evs_dtype weight_type, evs_dtype grad_type,
                                   evs_weight_format format) {
    evs_dtype full_type = weight_type == EVS_F64 ? EVS_F64 : EVS_F32;
    bool has_master = weight_type != full_type && format != EVS_WEIGHTS_NEAREST;
    if (weight_type != full_type && !has_master)
        group.ema_decay = 0; /* it would be that of the rounded weights */
    model *m = one_param_model(group, weight_type, grad_type);
    model *full = one_param_model(group, full_type, full_type);
    m->params[0].weight_format = format;
    m->params[0].moment_format = format == EVS_WEIGHTS_AUTO ? EVS_MOMENTS_AUTO : EVS_MOMENTS_F32;
    evs_tensor weight = m->params[0].weight;
    evs_tensor full_weight = full->params[0].weight;
    for (int t = 0; t < 3; t++) {
        if (t == 0 || !has_master)
            copy_values(full_weight, weight);
        train(m, 1);
        copy_values(full->grads[0], m->grads[0]);
        take_step(full);
    }
    assert_same_params(m, full);
    for (const char *const *name = moments_of(&group); *name; name++)
        assert_int_equal(state_of(m, 0, *name).dtype, full_type);
    assert_int_equal(has_state(m, 0, "master"), has_master);
    if (has_master)
        assert_holds(state_of(m, 0, "master"), full_weight);
}

static void compare_every_gradient_type(evs_dtype weight_type, evs_weight_format format) {
    evs_dtype widest_grad = weight_type == EVS_F64 ? EVS_F64 : EVS_F32;
    for (int variant = 0; variant < (is_quick_run() ? 2 : NUM_VARIANTS); variant++) {
        for (evs_dtype grad_type = EVS_F16; grad_type <= widest_grad; grad_type++) {
            name_case("%s, %s weight, %s gradient", variant_name(variant),
                      evs_dtype_name(weight_type), evs_dtype_name(grad_type));
            scope of_case = begin_scope();
            compare_with_full_type(variant_group(variant), weight_type, grad_type, format);
            end_scope(of_case);
        }
    }
}

TEST(the_automatic_format_of_all_but_bf16) {
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_F64; dtype++)
        if (dtype != EVS_BF16)
            compare_every_gradient_type(dtype, EVS_WEIGHTS_AUTO);
}

TEST(weights_rounded_to_nearest) {
    for (evs_dtype dtype = EVS_F16; dtype <= EVS_F64; dtype++)
        compare_every_gradient_type(dtype, EVS_WEIGHTS_NEAREST);
}

TEST(half_weights_with_a_master) {
    for (int i = 0; i < COUNT_OF(half_types); i++)
        compare_every_gradient_type(half_types[i], EVS_WEIGHTS_MASTER);
}

TEST(one_optimizer_mixes_types_and_rules) {
    enum { NUM_PARAMS = 2 * NUM_VARIANTS };
    evs_group groups[NUM_VARIANTS];
    model *alone[NUM_PARAMS];
    model *mixed = new_model(lively_group(EVS_ADAMW));
    mixed->options.groups = groups;
    mixed->options.num_groups = NUM_VARIANTS;
    for (int i = 0; i < NUM_PARAMS; i++) {
        int variant = i % NUM_VARIANTS;
        groups[variant] = variant_group(variant);
        alone[i] = one_param_model(groups[variant], (evs_dtype)(EVS_F16 + i % 4),
                                   (evs_dtype)(EVS_F16 + i % 3));
        alone[i]->step = mixed->step;
        add_param(mixed, new_clone(alone[i]->params[0].weight), alone[i]->grads[0])->group =
            variant;
    }
    take_step(mixed);
    for (int i = 0; i < NUM_PARAMS; i++) {
        name_case("parameter %d", i);
        take_step(alone[i]);
        assert_holds(mixed->params[i].weight, alone[i]->params[0].weight);
        for (const char *const *name = moments_of(&alone[i]->group); *name; name++)
            assert_holds(state_of(mixed, i, *name), state_of(alone[i], 0, *name));
    }
}

TEST(an_f16_weight_survives_zero_and_tiny_gradients) {
    model *m = new_model((evs_group)EVS_GROUP_INIT(EVS_ADAMW));
    m->group.weight_decay = 0;
    add_param(m, new_filled(EVS_F16, DIMS(37), 1), new_filled(EVS_F16, DIMS(37), 0));
    take_step(m);
    assert_all(m->params[0].weight, 1);
    assert_all(state_of(m, 0, "master"), 1);
    write_all(m->grads[0], 1e-4);
    take_step(m);
    assert_all_near(state_of(m, 0, "master"), 1 - 0.744e-3, 0.001e-3);
    assert_holds(m->params[0].weight, state_of(m, 0, "master"));
}

TEST(a_master_follows_a_weight_overwritten_from_outside) {
    enum { OVERWRITTEN = 21 };
    for (int i = 0; i < COUNT_OF(half_types); i++) {
        model *m = random_model(lively_group(EVS_ADAMW), half_types[i], EVS_F32);
        with_formats(m, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32);
        train(m, 2);
        evs_tensor expected_master = new_clone(state_of(m, 0, "master"));
        write_all(slice(expected_master, 3, OVERWRITTEN), 5);
        write_all(slice(m->params[0].weight, 3, OVERWRITTEN), 5);
        m->group.lr.value = 0;
        assert_ok(evs_optimizer_set_group(m->optimizer, 0, &m->group));
        train(m, 1);
        assert_holds(state_of(m, 0, "master"), expected_master);
        assert_holds(m->params[0].weight, expected_master);
    }
}

TEST(a_skipped_step_keeps_a_weight_overwritten_from_outside) {
    model *m = random_model(lively_group(EVS_ADAMW), EVS_BF16, EVS_BF16);
    with_formats(m, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32);
    evs_tensor copy = add_copy(m, 0, new_tensor(EVS_BF16, shape_of(m->params[0].weight)));
    train(m, 1);
    write_all(m->params[0].weight, 5);
    m->step.found_inf = new_device_scalar(EVS_F32, 1);
    take_step(m);
    assert_all(m->params[0].weight, 5);
    assert_all(copy, 5);
}

/* Every finite half number, the tie above it, and the weight type's numbers next to that tie. For
 * f64 these lie so close that a detour through f32 would turn them into ties. */
static evs_tensor new_rounding_cases(evs_dtype weight_type, evs_dtype half_type) {
    double *values = scratch_array(double, 4 << 16);
    int64_t count = 0;
    for (int bits = 0; bits < UINT16_MAX; bits++) {
        const uint16_t halves[] = {(uint16_t)(bits - 1), (uint16_t)bits, (uint16_t)(bits + 1)};
        double number = load_number(half_type, halves, 1);
        double next = load_number(half_type, halves, 2);
        if (!isfinite(number))
            continue;
        double gap = isinf(next) ? number - load_number(half_type, halves, 0) : next - number;
        double tie = number + gap / 2;
        values[count++] = number;
        values[count++] = tie;
        values[count++] = tie * (1 - epsilon_of(weight_type));
        values[count++] = tie * (1 + epsilon_of(weight_type));
    }
    evs_tensor cases = new_tensor(weight_type, DIMS(count));
    write_values(cases, values);
    return cases;
}

TEST(the_copy_is_rounded_once_to_nearest_even) {
    for (evs_dtype dtype = EVS_F32; dtype <= EVS_F64; dtype++) {
        for (int i = 0; i < COUNT_OF(half_types); i++) {
            name_case("%s to %s", evs_dtype_name(dtype), evs_dtype_name(half_types[i]));
            evs_tensor weight = new_rounding_cases(dtype, half_types[i]);
            model *m = new_model(lively_group(EVS_ADAMW));
            m->group.lr.value = 0;
            add_param(m, weight, new_filled(EVS_F32, shape_of(weight), 1));
            evs_tensor copy = add_copy(m, 0, new_filled(half_types[i], shape_of(weight), NAN));
            take_step(m);
            assert_holds(copy, weight);
        }
    }
}

TEST(every_half_gradient_is_widened_exactly) {
    for (int i = 0; i < COUNT_OF(half_types); i++) {
        evs_tensor grad = new_tensor(half_types[i], DIMS(1 << 16));
        uint16_t *patterns = scratch_array(uint16_t, 1 << 16);
        for (int bits = 0; bits <= UINT16_MAX; bits++)
            patterns[bits] = (uint16_t)bits;
        write_bytes(grad, patterns);
        evs_tensor wide_grad = new_tensor(EVS_F32, shape_of(grad));
        copy_values(wide_grad, grad);

        model *m = new_model(lively_group(EVS_ADAMW));
        add_param(m, new_filled(EVS_F32, shape_of(grad), 1), grad);
        add_param(m, new_filled(EVS_F32, shape_of(grad), 1), wide_grad);
        take_step(m);
        assert_holds(state_of(m, 0, "exp_avg"), state_of(m, 1, "exp_avg"));
        assert_holds(m->params[0].weight, m->params[1].weight);
    }
}

TEST(subnormal_moments_are_stored_as_zero) {
    for (int variant = 0; variant < NUM_PLAIN_VARIANTS; variant++) {
        for (evs_dtype dtype = EVS_F32; dtype <= EVS_F64; dtype++) {
            name_case("%s, %s", variant_name(variant), evs_dtype_name(dtype));
            double smallest_normal = dtype == EVS_F32 ? (double)FLT_MIN : DBL_MIN;
            model *m = new_model(variant_group(variant));
            const char *const *moments = moments_of(&m->group);
            if (m->group.rule != EVS_SGD)
                m->group.beta1 = m->group.beta2 = 0.5;
            else if (moments[0])
                m->group.momentum = 0.5;
            add_param(m, new_filled(dtype, DIMS(37), 0), new_filled(dtype, DIMS(37), 0));
            m->group.weight_decay = 0;
            write_all(state_of(m, 0, "step"), 1);
            for (int i = 0; i < 2 && moments[i]; i++) {
                double least = i == 0 ? -smallest_normal : smallest_normal;
                write_all(state_of(m, 0, moments[i]), 2 * least);
                take_step(m);
                assert_all(state_of(m, 0, moments[i]), least);
                take_step(m);
                assert_all(state_of(m, 0, moments[i]), 0);
            }
        }
    }
}
