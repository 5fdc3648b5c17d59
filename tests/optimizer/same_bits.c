/* Every target and thread count gives the recorded bits. */
#include "storage.h"

typedef struct setup {
    const char *name;
    evs_dtype weight, grad;
    evs_weight_format format;
    evs_dtype copy; /* or 0 */
} setup;

/* These have f32 moments, and a hash for each variant of a rule. */
static const setup setups[] = {
    {"f32", EVS_F32, EVS_F32, EVS_WEIGHTS_NEAREST, 0},
    {"f32 with f16 gradient and copy", EVS_F32, EVS_F16, EVS_WEIGHTS_NEAREST, EVS_F16},
    {"f64", EVS_F64, EVS_F64, EVS_WEIGHTS_NEAREST, 0},
    {"f64 with f32 gradient and bf16 copy", EVS_F64, EVS_F32, EVS_WEIGHTS_NEAREST, EVS_BF16},
    {"f16 master", EVS_F16, EVS_F16, EVS_WEIGHTS_MASTER, 0},
    {"bf16 master", EVS_BF16, EVS_BF16, EVS_WEIGHTS_MASTER, 0},
    {"f16 nearest", EVS_F16, EVS_F16, EVS_WEIGHTS_NEAREST, 0},
    {"bf16 nearest with f32 gradient", EVS_BF16, EVS_F32, EVS_WEIGHTS_NEAREST, 0},
};

enum { NUM_PARAMS = 6, STEPS = 3, ADEMAMIX_SET = 4 };

/* Enough tiles for seven threads, and odd tails. */
static const dims vectors[NUM_PARAMS] = {{1, {7 * TILE + 13}}, {1, {1}}, {1, {TILE}},
                                         {1, {1029}},          {1, {0}}, {1, {31}}};

/* Whole groups that end within a tile and a warp, and odd rows and a vector that keep bf16. */
static const dims matrices[NUM_PARAMS] = {{2, {347, 96}}, {2, {1, 32}}, {2, {5, 64}},
                                          {2, {21, 49}},  {2, {0, 32}}, {1, {31}}};

/* The inputs of one setup, made once for all its cases. */
typedef struct inputs {
    setup types;
    evs_moment_format moments;
    evs_tensor weights[NUM_PARAMS], copies[NUM_PARAMS], grads[STEPS][NUM_PARAMS];
    const void *initial_weights[NUM_PARAMS];
} inputs;

/* Where rounding is delicate: zeros, subnormal numbers, and squares that underflow. */
static void plant_tiny_values(evs_tensor tensor, int64_t first) {
    const double tiny[] = {0.0, -0.0, 1e-310, -1e-155, 1e-40, -2e-38, 1e-19, 3e-7, -6e-5};
    write_values(slice(tensor, first, COUNT_OF(tiny)), tiny);
}

static inputs new_inputs(setup types, evs_moment_format moments, const dims *shapes) {
    const double amplitudes[STEPS] = {1, 0.001, 0.25};
    inputs in = {.types = types, .moments = moments};
    for (int p = 0; p < NUM_PARAMS; p++) {
        in.weights[p] = new_tensor(types.weight, shapes[p]);
        write_random(in.weights[p], (uint64_t)p, 1);
        if (p == 0)
            plant_tiny_values(in.weights[p], 0);
        in.initial_weights[p] = read_bytes(in.weights[p]);
        if (types.copy)
            in.copies[p] = new_tensor(types.copy, shapes[p]);
        for (int t = 0; t < STEPS; t++) {
            in.grads[t][p] = new_tensor(types.grad, shapes[p]);
            write_random(in.grads[t][p], (uint64_t)(t + 1) << 32 | (uint64_t)p, amplitudes[t]);
        }
    }
    for (int t = 0; t < STEPS; t++) {
        plant_tiny_values(in.grads[t][0], 0);
        plant_tiny_values(in.grads[t][0], 16);
    }
    return in;
}

static uint64_t hash_of_run(const inputs *in, int variant, bool clip, int32_t threads) {
    scope of_run = begin_scope();
    model *m = new_model(variant_group(variant));
    m->context = context_with_threads(threads);
    if (clip) {
        m->step.max_grad_norm = 1;
        m->step.grad_scale.value = 3;
    }
    for (int p = 0; p < NUM_PARAMS; p++) {
        write_bytes(in->weights[p], in->initial_weights[p]);
        add_param(m, in->weights[p], NO_GRAD);
        if (in->types.copy)
            add_copy(m, p, in->copies[p]);
    }
    with_formats(m, in->types.format, in->moments);
    /* The first parameter crosses RAdam's switch, and the others lie at their own steps. */
    const double counts[NUM_PARAMS] = {4, 0, 1000, 0, 0, 123456};
    for (int p = 0; p < NUM_PARAMS; p++)
        write_all(state_of(m, p, "step"), counts[p]);

    uint64_t hash = 0;
    for (int t = 0; t < STEPS; t++) {
        for (int p = 0; p < NUM_PARAMS; p++)
            bind_grad(m, p, in->grads[t][p]);
        take_step(m);
        hash = hash_tensor(hash, state_of(m, WHOLE, "grad_norm"));
    }
    for (int p = 0; p < NUM_PARAMS && in->types.copy; p++)
        hash = hash_tensor(hash, in->copies[p]);
    hash ^= hash_params(m);
    end_scope(of_run);
    return hash;
}

static void check_recorded_hashes(int32_t threads) {
    for (int s = 0; s < COUNT_OF(setups); s++) {
        scope of_setup = begin_scope();
        inputs in = new_inputs(setups[s], EVS_MOMENTS_F32, vectors);
        for (int variant = 0; variant < NUM_VARIANTS; variant++) {
            for (int clip = 0; clip <= 1; clip++) {
                if (is_quick_run() && (variant % COUNT_OF(setups) != s || clip == s % 2))
                    continue;
                name_case("step: %s, %s%s", setups[s].name, variant_name(variant),
                          clip ? ", clipped" : "");
                assert_recorded_hash(hash_of_run(&in, variant, clip, threads));
            }
        }
        end_scope(of_setup);
    }
}

TEST(recorded_hashes) {
    check_recorded_hashes(1);
}

TEST_ON(CPUS, recorded_hashes_with_2_threads) {
    check_recorded_hashes(2);
}

TEST_ON(CPUS, recorded_hashes_with_3_threads) {
    check_recorded_hashes(3);
}

TEST_ON(CPUS, recorded_hashes_with_7_threads) {
    check_recorded_hashes(7);
}

/* One hash for every `stride`-th variant in Adam's family, with and without a clip in turn. */
static uint64_t hash_of_variants(const inputs *in, int stride, int32_t threads) {
    uint64_t hash = 0;
    for (int variant = 0; variant < NUM_ADAM_VARIANTS; variant += stride)
        hash = scramble(hash) ^ hash_of_run(in, variant, variant / stride % 2, threads);
    return hash;
}

static uint64_t hash_of_sgd_and_lion(const inputs *in, int32_t threads) {
    uint64_t hash = 0;
    for (int set = 1; set < ADEMAMIX_SET; set++)
        hash = scramble(hash) ^ hash_of_run(in, variant_with_moments[set], set % 2, threads);
    return hash;
}

/* A gradient of the weight's type and no copy take the tuned kernels; the rest, the general one. */
static void check_storage(storage kept, int32_t threads) {
    setup types = {.weight = kept.dtype, .grad = kept.dtype, .format = kept.weights};
    inputs in = new_inputs(types, kept.moments, matrices);
    uint64_t adamw = hash_of_run(&in, 0, true, threads);
    name_case("storage: %s", storage_name(kept));
    assert_recorded_hash(scramble(adamw) ^ hash_of_variants(&in, 4, threads));
    name_case("storage: %s, sgd and lion", storage_name(kept));
    assert_recorded_hash(hash_of_sgd_and_lion(&in, threads));
    name_case("storage: %s, ademamix", storage_name(kept));
    assert_recorded_hash(hash_of_run(&in, variant_with_moments[ADEMAMIX_SET], true, threads));
}

static void check_every_variant(storage kept, int32_t threads) {
    setup types = {.weight = kept.dtype, .grad = kept.dtype, .format = kept.weights};
    inputs in = new_inputs(types, kept.moments, matrices);
    name_case("storage: %s, every variant", storage_name(kept));
    assert_recorded_hash(hash_of_variants(&in, 1, threads));

    types.grad = EVS_F32;
    types.copy = EVS_F16;
    in = new_inputs(types, kept.moments, matrices);
    name_case("storage: %s, f32 gradient and f16 copy", storage_name(kept));
    assert_recorded_hash(hash_of_variants(&in, 4, threads));
    name_case("storage: %s, f32 gradient and f16 copy, sgd and lion", storage_name(kept));
    assert_recorded_hash(hash_of_sgd_and_lion(&in, threads));
}

static void check_storage_hashes(int32_t threads) {
    for (int i = 0; i < NUM_STORAGES; i += is_quick_run() ? 5 : 1) {
        scope of_storage = begin_scope();
        check_storage(storage_at(i), threads);
        end_scope(of_storage);
    }
    check_every_variant(STOCHASTIC_BF16, threads);
    check_every_variant(SPLIT8_INT8, threads);
}

TEST(recorded_hashes_of_every_storage) {
    check_storage_hashes(1);
}

TEST_ON(CPUS, recorded_hashes_of_every_storage_with_3_threads) {
    check_storage_hashes(3);
}

/* More partial sums than one block of threads, or one vector, adds in a single round. */
TEST(recorded_norm_of_many_tiles) {
    if (is_quick_run())
        skip();
    const int64_t count = 1100 * TILE + 7;
    evs_tensor grad = new_tensor(EVS_F32, DIMS(count / 1000 + 1000));
    write_random(grad, 1, 1);
    /* Overlapping rows make a long gradient of little memory. */
    dims shape = DIMS(1000, count / 1000);
    model *m = new_model(lively_group(EVS_ADAMW));
    add_param(m, new_tensor(EVS_BF16, shape), strided_view(grad, 0, shape, DIMS(1, 1)))
        ->weight_format = EVS_WEIGHTS_NEAREST;
    m->context = context_with_threads(3);
    assert_ok(evs_optimizer_measure(optimizer_of(m), NULL));
    name_case("norm of many tiles");
    assert_recorded_hash(hash_tensor(0, state_of(m, WHOLE, "sum_squares")));
}
