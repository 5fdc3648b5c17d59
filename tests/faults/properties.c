/* Random lists, shapes, strides, alignments, types, formats, rules and options. */
#include "optimizer/muon_reference.h"
#include "optimizer/reference.h"
#include "optimizer/storage.h"
#include "support/dice.h"

#include <math.h>

enum { MAX_GROUPS = 3, MAX_LIST = 6 };

static int64_t num_cases(void) {
    return cases_wanted("EVENSTEP_TEST_CASES", is_quick_run() ? 8 : 100);
}

/* Mostly small; at times empty, past a tile, or with rows that are whole 8-bit groups. */
static dims random_shape(dice *d) {
    if (one_in(d, 16))
        return DIMS(TILE - 40 + roll(d, 80));
    dims shape = {.ndim = roll(d, one_in(d, 4) ? EVS_MAX_DIMS + 1 : 4)};
    const int longest[EVS_MAX_DIMS + 1] = {1, 300, 20, 7, 4, 3, 3, 2, 2};
    for (int i = 0; i < shape.ndim; i++)
        shape.of[i] = one_in(d, 40) ? 0 : 1 + roll(d, longest[shape.ndim]);
    if (shape.ndim >= 2 && one_in(d, 3))
        shape.of[shape.ndim - 1] = GROUP;
    return shape;
}

/* Half are dense, at any alignment. The others have gaps, and may run backwards. */
static evs_tensor random_tensor(dice *d, evs_dtype dtype, dims shape, bool may_permute) {
    int order[EVS_MAX_DIMS] = {0};
    bool permutes = may_permute && one_in(d, 3);
    for (int i = 0; i < shape.ndim; i++) {
        int place = permutes ? roll(d, i + 1) : i;
        order[i] = order[place];
        order[place] = i;
    }
    bool is_dense = one_in(d, 2);
    dims strides = {.ndim = shape.ndim};
    int64_t span = 1;
    for (int i = shape.ndim - 1; i >= 0; i--) {
        span += is_dense ? 0 : roll(d, 3);
        strides.of[order[i]] = !is_dense && one_in(d, 4) ? -span : span;
        span *= shape.of[order[i]] ? shape.of[order[i]] : 1;
    }
    if (!is_dense)
        return new_strided(dtype, shape, strides);
    return strided_view(new_misaligned(dtype, span, one_in(d, 2) ? 0 : roll(d, 17)), 0, shape,
                        strides);
}

static evs_tensor random_grad(dice *d, evs_tensor weight) {
    evs_dtype dtype = one_in(d, 2) ? weight.dtype : (evs_dtype)(EVS_F16 + roll(d, 3));
    return random_tensor(d, dtype, shape_of(weight), true);
}

static evs_param *add_any_param(dice *d, model *m, evs_dtype dtype, dims shape) {
    evs_tensor weight = random_tensor(d, dtype, shape, true);
    return add_random_param(m, weight, random_grad(d, weight));
}

static evs_group random_group(dice *d, int variants) {
    evs_group group = variant_group(roll(d, variants));
    group.lr.value = 0.001 * (1 + roll(d, 10));
    group.seed = roll_bits(d);
    return group;
}

static model *model_with_random_options(dice *d) {
    model *m = new_model(random_group(d, NUM_VARIANTS));
    evs_group *groups = scratch_array(evs_group, MAX_GROUPS);
    m->options.groups = groups;
    m->options.num_groups = 1 + roll(d, MAX_GROUPS);
    for (int i = 0; i < MAX_GROUPS; i++)
        groups[i] = random_group(d, NUM_VARIANTS);
    m->step.max_grad_norm = one_in(d, 2) ? INFINITY : 1.0 + roll(d, 20);
    m->step.grad_scale.value = one_in(d, 2) ? 1 : 0.3 * (1 + roll(d, 10));
    m->step.skip_nonfinite = one_in(d, 2);
    m->step.zero_grads = one_in(d, 3);
    m->step.step = one_in(d, 4) ? 1 + roll(d, 20) : 0;
    return m;
}

static void for_each_case(void (*check)(dice *d)) {
    for (int64_t seed = 0; seed < num_cases(); seed++) {
        name_case("seed %lld", (long long)seed);
        scope of_case = begin_scope();
        check(&(dice){.seed = (uint64_t)seed});
        end_scope(of_case);
    }
}

/* Lion takes a sign, and gradients with few digits can cancel its moment exactly. Rounding then
 * decides a whole step, so it gets f64 here, and its other types in the tests below. */
static void rebind_grad(dice *d, model *m, int64_t param) {
    evs_tensor weight = m->params[param].weight;
    bool is_lion = m->options.groups[m->params[param].group].rule == EVS_LION;
    bind_grad(m, param,
              is_lion ? random_tensor(d, EVS_F64, shape_of(weight), true) : random_grad(d, weight));
}

static void check_against_the_reference(dice *d) {
    model *m = model_with_random_options(d);
    /* The tolerance goes by the largest number, which a few elements could leave tiny by chance. */
    for (int32_t group = 0; group < m->options.num_groups; group++)
        add_any_param(d, m, EVS_F64, DIMS(40))->group = group;
    for (int left = roll(d, MAX_LIST + 1); left > 0; left--) {
        int32_t group = roll(d, (int)m->options.num_groups);
        bool is_wide = m->options.groups[group].rule == EVS_LION || one_in(d, 3);
        evs_param *param = add_any_param(d, m, is_wide ? EVS_F64 : EVS_F32, random_shape(d));
        param->group = group;
        param->in_norm = !one_in(d, 5);
    }
    reference ref = new_reference(m);
    for (int t = 0; t < 3; t++) {
        for (int64_t i = 0; i < m->num_params; i++)
            if (t == 0 || one_in(d, 4))
                rebind_grad(d, m, i);
        next_batch(m);
        follow_step(&ref);
        take_step(m);
        m->step.step += m->step.step > 0; /* a caller who passes t also advances it */
    }
    assert_follows(&ref);
}

TEST(f32_and_f64_follow_the_reference) {
    for_each_case(check_against_the_reference);
}

/* No clip or reduce pass, since the f32 twin is row-major and a sum's last bits follow the layout.
 */
static void check_against_f32(dice *d) {
    storage kept = storage_at(roll(d, NUM_STORAGES));
    model *m = new_model(random_group(d, NUM_ELEMENTWISE_VARIANTS));
    m->step.grad_scale.value = 1 + roll(d, 3);
    evs_tensor weight =
        random_tensor(d, kept.dtype, random_shape(d), kept.moments != EVS_MOMENTS_INT8);
    add_random_param(m, weight, random_grad(d, weight));
    with_formats(m, kept.weights, kept.moments);
    for (int t = 0; t < 2; t++) {
        next_batch(m);
        assert_steps_like_f32(m);
    }
}

TEST(narrow_formats_round_the_f32_step) {
    for_each_case(check_against_f32);
}

/* Far from square, so that no singular value is small. */
static void check_muon(dice *d) {
    model *m = new_muon_model();
    m->group.nesterov = one_in(d, 2);
    m->group.lr_adjustment = (evs_lr_adjustment)roll(d, 3);
    m->group.ns_steps = roll(d, 6);
    m->options.workspace_limit = (size_t)roll(d, 20000);
    for (int left = 1 + roll(d, 3); left > 0; left--) {
        int64_t narrow = 1 + roll(d, 6);
        int64_t wide = 4 * narrow + roll(d, 20);
        const dims shapes[] = {DIMS(narrow, wide), DIMS(wide, narrow), DIMS(3, narrow, wide),
                               DIMS(narrow, 2, wide, 2)};
        evs_dtype dtype = one_in(d, 3) ? EVS_F64 : EVS_F32;
        add_any_param(d, m, dtype, shapes[roll(d, COUNT_OF(shapes))]);
    }
    assert_muon_trains(m);
}

TEST(muon_follows_its_reference) {
    for_each_case(check_muon);
}

static void add_param_with_anything(dice *d, model *m) {
    const storage wide = {EVS_F64, EVS_WEIGHTS_AUTO, EVS_MOMENTS_AUTO};
    storage kept = one_in(d, 8) ? wide : storage_at(roll(d, NUM_STORAGES));
    dims shape = random_shape(d);
    evs_param *param = add_any_param(d, m, kept.dtype, shape);
    param->weight_format = kept.weights;
    param->moment_format = kept.moments;
    param->group = roll(d, (int)m->options.num_groups);
    if (m->options.groups[param->group].centered)
        param->moment_format = EVS_MOMENTS_AUTO;
    param->in_norm = !one_in(d, 5);
    param->id = roll(d, 100) - 50;
    const evs_rule rule = m->options.groups[param->group].rule;
    if (rule <= EVS_ADAGRAD) /* a shard of most others needs sums, and has a test of its own */
        param->offset = GROUP * (int64_t)(roll_bits(d) >> 34);
    if (one_in(d, 4))
        add_copy(m, m->num_params - 1,
                 random_tensor(d, param->id % 2 ? EVS_F16 : EVS_BF16, shape, true));
    if (one_in(d, 6))
        add_output(m, m->num_params - 1, "weight", random_tensor(d, kept.dtype, shape, true));
    if (one_in(d, 4))
        lend_state(m, m->num_params - 1, "step", new_filled(EVS_I32, NO_DIMS, roll(d, 1000)));
}

/* Of all that the steps may write. */
static uint64_t hash_of_a_run(dice *d, int32_t threads) {
    model *m = model_with_random_options(d);
    m->context = context_with_threads(threads);
    if (m->step.grad_scale.value == 1 && one_in(d, 3))
        add_loss_scale(m)->growth_interval = 2;
    for (int left = 1 + roll(d, MAX_LIST); left > 0; left--)
        add_param_with_anything(d, m);
    uint64_t hash = 0;
    for (int t = 0; t < 3; t++) {
        int64_t moved = roll(d, (int)m->num_params);
        bind_grad(m, moved, one_in(d, 3) ? NO_GRAD : random_grad(d, m->params[moved].weight));
        m->step.found_inf.value = one_in(d, 8);
        train(m, 1);
        hash = hash_tensor(hash, state_of(m, WHOLE, "grad_norm"));
    }
    for (int64_t i = 0; i < m->num_params; i++) {
        if (m->params[i].half_copy)
            hash = hash_tensor(hash, *m->params[i].half_copy);
        if (m->params[i].num_outputs)
            hash = hash_tensor(hash, m->params[i].outputs->tensor);
        if (m->grads[i].dtype)
            hash = hash_tensor(hash, m->grads[i]);
    }
    return scramble(hash) ^ hash_params(m);
}

static uint64_t hash_of_case(int64_t seed, int32_t threads) {
    name_case("seed %lld", (long long)seed);
    scope of_case = begin_scope();
    uint64_t hash = hash_of_a_run(&(dice){.seed = (uint64_t)seed}, threads);
    end_scope(of_case);
    return hash;
}

TEST(anything_gets_the_bits_of_the_scalar_back_end) {
    int64_t count = num_cases();
    uint64_t *hashes = scratch_array(uint64_t, count);
    for (int64_t seed = 0; seed < count; seed++)
        hashes[seed] = hash_of_case(seed, 1 + (int32_t)(seed % 3));
    assert_true(enter_target(SCALAR));
    for (int64_t seed = 0; seed < count; seed++)
        assert_int_equal(hashes[seed], hash_of_case(seed, 1));
}
