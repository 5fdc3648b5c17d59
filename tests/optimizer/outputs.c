/* Separate outputs, and the half-precision copy. */
#include "storage.h"

#include <math.h>

typedef struct separate {
    model *m;
    model *in_place; /* its twin, with no outputs */
    evs_tensor outputs[NUM_TENSOR_NAMES];
    evs_tensor copy;
} separate;

static model *two_param_model(evs_group group, storage kept) {
    bool crosses_tiles = kept.dtype == EVS_F32 || kept.weights == EVS_WEIGHTS_SPLIT8;
    int64_t groups = crosses_tiles ? TILE / GROUP + 3 : 35;
    dims shape = kept.moments == EVS_MOMENTS_INT8 ? DIMS(groups, GROUP) : DIMS(groups, GROUP + 1);
    model *m = stored_model(group, kept, shape);
    add_random_param(m, new_tensor(kept.dtype, DIMS(1, 1)), new_tensor(kept.dtype, DIMS(1, 1)));
    return m;
}

/* A model two steps into training. Its first parameter has a copy, and an output for each of
 * tensor_names whose bit is set in `chosen`. */
static separate new_separate(evs_group group, storage kept, int chosen) {
    name_case("rule %d, %s, outputs %#x", (int)group.rule, storage_name(kept), (unsigned)chosen);
    separate s = {.m = two_param_model(group, kept), .in_place = two_param_model(group, kept)};
    train(s.in_place, 2);
    for (int n = 0; n < NUM_TENSOR_NAMES; n++) {
        if (!has_state(s.in_place, 0, tensor_names[n]))
            continue;
        evs_tensor input = new_clone(state_of(s.in_place, 0, tensor_names[n]));
        if (n == 0)
            s.m->params[0].weight = input;
        else
            lend_state(s.m, 0, tensor_names[n], input);
        if (n < NUM_NAMES_WITH_OUTPUTS && chosen & 1 << n)
            s.outputs[n] =
                add_output(s.m, 0, tensor_names[n], new_tensor(input.dtype, shape_of(input)));
    }
    s.m->grads[0] = s.in_place->grads[0];
    s.copy = add_copy(
        s.m, 0,
        new_filled(kept.dtype == EVS_F16 ? EVS_F16 : EVS_BF16, shape_of(s.m->grads[0]), NAN));
    return s;
}

/* Steps the model. What its twin now holds must be in the outputs, whose inputs must stay. */
static void assert_step_gives_the_twin(const separate *s) {
    evs_tensor before[NUM_TENSOR_NAMES];
    for (int n = 0; n < NUM_TENSOR_NAMES; n++)
        if (s->outputs[n].data)
            before[n] = new_clone(state_of(s->m, 0, tensor_names[n]));
    take_step(s->m);
    for (int n = 0; n < NUM_TENSOR_NAMES; n++) {
        const char *name = tensor_names[n];
        if (!has_state(s->in_place, 0, name))
            continue;
        evs_tensor input = state_of(s->m, 0, name);
        evs_tensor result = s->outputs[n].data ? s->outputs[n] : input;
        check_holds(HERE, name, result, state_of(s->in_place, 0, name));
        if (s->outputs[n].data)
            check_holds(HERE, name, input, before[n]);
    }
    evs_storage weight = stored_of(s->in_place, 0, "weight");
    assert_holds(s->copy, weight.extra.dtype ? new_decoded(weight) : weight.values);
}

static void check_choice(evs_group group, storage kept, int chosen, void (*prepare)(separate *s)) {
    scope of_case = begin_scope();
    separate s = new_separate(group, kept, chosen);
    prepare(&s);
    assert_step_gives_the_twin(&s);
    end_scope(of_case);
}

/* All outputs in every storage and for every set of moments. In some storages also none, and each
 * alone; codes go with their scales. */
static void for_each_choice(void (*prepare)(separate *s)) {
    enum { ALL = (1 << NUM_NAMES_WITH_OUTPUTS) - 1 };
    for (int i = 0; i < NUM_STORAGES; i += is_quick_run() ? 5 : 1) {
        for (int set = 0; set < NUM_MOMENT_SETS; set++)
            check_choice(variant_group(variant_with_moments[set]), storage_at(i), ALL, prepare);
        check_choice(lively_group(EVS_MUON), storage_at(i), ALL, prepare);
        check_choice(
            variant_group(NUM_PLAIN_VARIANTS + i % (NUM_BUCKET_VARIANTS - NUM_PLAIN_VARIANTS)),
            storage_at(i), ALL, prepare);
    }
    const int choices[] = {ALL, 0, 1, 2, 4 | 3 << 7, 8 | 3 << 9, 16 | 3 << 11, 32 | 64};
    const storage some[] = {ALL_F32,
                            STOCHASTIC_BF16,
                            SPLIT8_INT8,
                            {EVS_F16, EVS_WEIGHTS_MASTER, EVS_MOMENTS_F32},
                            {EVS_F64, EVS_WEIGHTS_NEAREST, EVS_MOMENTS_F32}};
    for (int k = 0; k < COUNT_OF(some); k++) {
        for (int i = 0; i < (is_quick_run() ? 1 : COUNT_OF(choices)); i++)
            check_choice(variant_group(1), some[k], choices[i], prepare);
        check_choice(lively_group(EVS_MUON), some[k], 1, prepare);
        check_choice(lively_group(EVS_MUON), some[k], ALL - 1, prepare);
    }
}

static void step_the_twin(separate *s) {
    take_step(s->in_place);
}

static void raise_the_host_flag(separate *s) {
    s->m->step.found_inf.value = 1;
}

static void overflow_another_parameter(separate *s) {
    s->m->step.skip_nonfinite = true;
    write_value(s->m->grads[1], 0, INFINITY);
}

static void take_the_gradient_away(separate *s) {
    bind_grad(s->m, 0, NO_GRAD);
}

TEST(outputs_get_the_new_values_and_inputs_stay) {
    for_each_choice(step_the_twin);
}

TEST(outputs_get_the_unchanged_values_when_the_host_skips) {
    for_each_choice(raise_the_host_flag);
}

TEST(outputs_get_the_unchanged_values_on_overflow) {
    for_each_choice(overflow_another_parameter);
}

TEST(outputs_get_the_unchanged_values_without_a_gradient) {
    for_each_choice(take_the_gradient_away);
}

TEST(an_output_may_be_its_own_input) {
    model *m = plain_model();
    model *twin = plain_model();
    evs_tensor weight = add_output(m, 0, "weight", m->params[0].weight);
    add_output(m, 0, "exp_avg",
               lend_state(m, 0, "exp_avg", new_filled(EVS_F32, shape_of(weight), 0)));
    add_output(m, 0, "step", lend_state(m, 0, "step", new_filled(EVS_I32, NO_DIMS, 0)));
    train(m, 3);
    train(twin, 3);
    assert_same_params(m, twin);
}

TEST(owned_state_may_have_an_output) {
    model *m = constant_model(EVS_ADAMW, 1, 1);
    evs_tensor output = add_output(m, 0, "exp_avg", new_clone(m->grads[0]));
    take_step(m);
    take_step(m);
    assert_all_near(output, 0.1, 1e-8);
    assert_all(state_of(m, 0, "exp_avg"), 0);
}
