/* MIOpen's acceptance matrix for TransformersAdamW: 11 shapes times 16 settings, in 3 precisions.
 *
 * Weights and gradients take 100 values each and the gradient stays, so the reference is computed
 * once for each of the 10,000 pairs, and every element is compared with its pair's result. */
#include "reference.h"

#include <math.h>

enum { LEVELS = 100, PAIRS = LEVELS * LEVELS, STEPS = 5, AMP_SCALE = 1024 };

enum { CORRECT_BIAS = 1, DEVICE_COUNT = 2, STEP_SIZE = 4, WEIGHT_DECAY = 8, NUM_SETTINGS = 16 };

typedef struct results {
    bool is_computed;
    double weight[PAIRS], exp_avg[PAIRS], exp_avg_sq[PAIRS];
} results;

typedef struct precision {
    evs_dtype weight, grad;
    bool amp;
    results *by_setting; /* kept for the other targets */
} precision;

/* One shape's tensors, shared by its settings. */
typedef struct inputs {
    uint16_t *pairs;
    evs_tensor initial_weight, weight, grad, copy;
    void *nans;
} inputs;

static double weight_of(int pair) {
    int level = pair / LEVELS;
    return 0.01 * level;
}

static double grad_of(int pair) {
    return 0.01 * (pair % LEVELS);
}

static evs_group group_for(int setting) {
    evs_group group = EVS_GROUP_INIT(EVS_TRANSFORMERS_ADAMW);
    group.lr.value = 1e-3;
    group.beta1 = 0.9;
    group.beta2 = 0.999;
    group.eps = 1e-6;
    group.correct_bias = setting & CORRECT_BIAS;
    group.step_size = setting & STEP_SIZE ? 7e-4 : -1; /* unlike any that the rule would derive */
    group.weight_decay = setting & WEIGHT_DECAY ? 5e-4 : 0;
    return group;
}

static const results *expected_results(const precision *types, int setting) {
    results *expected = &types->by_setting[setting];
    evs_group group = group_for(setting);
    for (int pair = 0; pair < PAIRS && !expected->is_computed; pair++) {
        reference_element e = {.weight = round_to(types->weight, weight_of(pair))};
        double grad = round_to(types->grad, grad_of(pair));
        for (int t = 1; t <= STEPS; t++) {
            reference_update(&group, t, &e, &grad, types->amp ? 1.0 / AMP_SCALE : 1, 1);
            if (types->weight == EVS_F16)
                e.weight = round_to(EVS_F16, e.weight);
        }
        expected->weight[pair] = e.weight;
        expected->exp_avg[pair] = e.exp_avg;
        expected->exp_avg_sq[pair] = e.exp_avg_sq;
    }
    expected->is_computed = true;
    return expected;
}

static inputs new_inputs(const precision *types, dims shape) {
    inputs in = {.initial_weight = new_tensor(types->weight, shape),
                 .weight = new_tensor(types->weight, shape),
                 .grad = new_tensor(types->grad, shape)};
    int64_t count = count_elements(in.weight);
    in.pairs = scratch_array(uint16_t, count);
    double *weights = scratch_array(double, count);
    double *grads = scratch_array(double, count);
    for (int64_t i = 0; i < count; i++) {
        in.pairs[i] = (uint16_t)(random_bits((uint64_t)count, i) % PAIRS);
        weights[i] = weight_of(in.pairs[i]);
        grads[i] = grad_of(in.pairs[i]);
    }
    write_values(in.initial_weight, weights);
    write_values(in.grad, grads);
    if (types->amp) {
        in.copy = new_filled(EVS_F16, shape, NAN);
        in.nans = read_bytes(in.copy);
    }
    return in;
}

/* MIOpen's measure: RMS(a - b) / max(max|a|, max|b|) stays below 10 epsilons. */
static void assert_accepted(model *m, const char *name, const uint16_t *pairs,
                            const double *expected) {
    evs_tensor tensor = state_of(m, 0, name);
    int64_t count = count_elements(tensor);
    scope temporaries = begin_scope();
    const void *actual = read_bytes(tensor);
    double squares = 0;
    double largest = 0;
    for (int64_t i = 0; i < count; i++) {
        /* Most of the suite's time is spent here, so f32 is read without a call. */
        double a = tensor.dtype == EVS_F32 ? ((const float *)actual)[i]
                                           : load_number(tensor.dtype, actual, i);
        double b = expected[pairs[i]];
        squares += (a - b) * (a - b);
        if (fabs(a) > largest || fabs(b) > largest)
            largest = fmax(fabs(a), fabs(b));
    }
    end_scope(temporaries);
    double error = squares == 0 ? 0 : sqrt(squares / (double)count) / largest;
    expect(error < 10 * epsilon_of(tensor.dtype), "%s is off by %g", name, error);
}

static void run_case(const precision *types, const inputs *in, int setting) {
    size_t bytes = (size_t)count_elements(in->weight) * evs_dtype_size(types->weight);
    assert_ok(evs_copy(test_context(), in->weight.data, in->initial_weight.data, bytes));
    model *m = new_model(group_for(setting));
    add_param(m, in->weight, in->grad)->weight_format = EVS_WEIGHTS_NEAREST;
    if (setting & DEVICE_COUNT)
        lend_state(m, 0, "step", new_filled(EVS_I32, DIMS(1), 0));
    if (types->amp) {
        write_bytes(add_copy(m, 0, in->copy), in->nans);
        m->step.grad_scale = new_device_scalar(EVS_I32, AMP_SCALE);
        m->step.found_inf = new_device_scalar(EVS_BOOL, false);
    }
    for (int t = 1; t <= STEPS; t++) {
        m->step.step = setting & DEVICE_COUNT ? 0 : t;
        take_step(m);
    }

    const results *expected = expected_results(types, setting);
    assert_accepted(m, "weight", in->pairs, expected->weight);
    assert_accepted(m, "exp_avg", in->pairs, expected->exp_avg);
    assert_accepted(m, "exp_avg_sq", in->pairs, expected->exp_avg_sq);
    assert_exactly(state_value(m, 0, "step"), setting & DEVICE_COUNT ? STEPS : 0);
    if (types->amp)
        assert_holds(in->copy, in->weight);
}

static void run_matrix(const precision *types) {
    const dims shapes[] = {DIMS(1),        DIMS(96),        DIMS(288),      DIMS(768),
                           DIMS(2304),     DIMS(3072),      DIMS(96, 3072), DIMS(512, 768),
                           DIMS(768, 768), DIMS(768, 2304), DIMS(768, 3072)};
    for (int s = 0; s < (is_quick_run() ? 3 : COUNT_OF(shapes)); s++) {
        scope of_shape = begin_scope();
        inputs in = new_inputs(types, shapes[s]);
        for (int setting = 0; setting < NUM_SETTINGS; setting++) {
            name_case("shape %d, setting %d", s, setting);
            scope of_case = begin_scope();
            run_case(types, &in, setting);
            end_scope(of_case);
        }
        end_scope(of_shape);
    }
}

TEST(f32) {
    static results by_setting[NUM_SETTINGS];
    run_matrix(&(precision){.weight = EVS_F32, .grad = EVS_F32, .by_setting = by_setting});
}

TEST(f16_without_a_master) {
    static results by_setting[NUM_SETTINGS];
    run_matrix(&(precision){.weight = EVS_F16, .grad = EVS_F16, .by_setting = by_setting});
}

TEST(mixed_precision) {
    static results by_setting[NUM_SETTINGS];
    run_matrix(
        &(precision){.weight = EVS_F32, .grad = EVS_F16, .amp = true, .by_setting = by_setting});
}
