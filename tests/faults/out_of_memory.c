/* Each allocation fails in turn. The call says so and writes nothing, the same call then succeeds,
 * the results have the bits of an undisturbed run, and nothing leaks. */
#include "heap.h"
#include "optimizer/saving.h"
#include "optimizer/storage.h"

static heap_meter *meter;
static int64_t requests_before;
static evs_tensor watched[2]; /* what the calls may write, but not if they fail */
static uint64_t hash_before;

static uint64_t hash_watched(void) {
    return hash_tensor(hash_tensor(0, watched[0]), watched[1]);
}

static void arm(void) {
    requests_before = meter->requests;
    hash_before = hash_watched();
    meter->armed = true;
}

static bool has_failed(location where, evs_status status) {
    meter->armed = false;
    bool was_denied = requests_before < meter->failing && meter->failing <= meter->requests;
    check_status(where, status, was_denied ? EVS_OUT_OF_MEMORY : EVS_OK, was_denied ? "out of" : "",
                 was_denied ? "bytes were needed" : "");
    if (was_denied && hash_watched() != hash_before)
        fail_at(where, "the failed call wrote to a tensor");
    return was_denied;
}

#define survive(call) (arm(), has_failed(HERE, call) ? assert_ok(call) : (void)0)

static void destroy_context(void *context) {
    evs_context_destroy(context);
}

static void destroy_optimizer(void *optimizer) {
    evs_optimizer_destroy(optimizer);
}

static evs_context *surviving_context(void) {
    evs_context_options options = metered_options();
    evs_context *context = NULL;
    survive(evs_context_create(&options, &context));
    defer(destroy_context, context);
    return context;
}

static uint64_t run_with_failure(uint64_t (*scenario)(void), int64_t failing) {
    name_case("allocation %lld fails", (long long)failing);
    meter = start_metering();
    meter->failing = failing;
    scope of_run = begin_scope();
    uint64_t hash = scenario();
    end_scope(of_run);
    assert_int_equal(meter->blocks, 0);
    assert_int_equal(meter->stray_frees, 0);
    return hash;
}

static void fail_each_allocation(uint64_t (*scenario)(void)) {
    uint64_t undisturbed = run_with_failure(scenario, 0);
    int64_t requests = meter->requests;
    assert_true(requests > 4);
    int64_t stride = is_quick_run() && test_device().type != EVS_CPU ? 5 : 1;
    for (int64_t failing = 1; failing <= requests; failing += stride) {
        assert_int_equal(run_with_failure(scenario, failing), undisturbed);
        assert_true(meter->requests >= failing);
    }
}

/* Names and strides take memory of their own, and a gradient of a new kind takes new tables. */
static uint64_t create_and_step(evs_rule rule) {
    dims shape = DIMS(4, 64);
    model *m = new_model(lively_group(rule));
    add_random_param(m, new_strided(EVS_F32, shape, DIMS(70, 1)), new_tensor(EVS_F32, shape))
        ->name = "first";
    add_random_param(m, new_tensor(EVS_F16, shape), new_strided(EVS_F16, shape, DIMS(1, 4)))
        ->moment_format = EVS_MOMENTS_INT8;
    add_copy(m, 0, new_strided(EVS_BF16, shape, DIMS(1, 4)));
    add_loss_scale(m)->initial = 2;
    evs_tensor turned = new_strided(EVS_BF16, shape, DIMS(1, 4));
    write_random(turned, 5, 1);
    watched[0] = m->params[0].weight;
    watched[1] = m->params[1].weight;

    evs_context *context = surviving_context();
    survive(evs_optimizer_create(context, &m->options, &m->optimizer));
    defer(destroy_optimizer, m->optimizer);
    for (int64_t i = 0; i < m->num_params; i++)
        survive(evs_optimizer_set_grad(m->optimizer, i, &m->grads[i]));
    survive(evs_optimizer_step(m->optimizer, NULL));
    survive(evs_optimizer_set_grad(m->optimizer, 0, &turned));
    survive(evs_optimizer_measure(m->optimizer, NULL));
    survive(evs_optimizer_apply(m->optimizer, NULL));
    assert_exactly(state_value(m, 1, "step"), 2);

    evs_named_tensor state[EVS_MAX_STATE_TENSORS];
    m->params[0].state = state;
    assert_ok(
        evs_optimizer_list_state(m->optimizer, 0, state, COUNT_OF(state), &m->params[0].num_state));
    survive(evs_optimizer_set_params(m->optimizer, (int64_t[]){0}, m->params, 1));
    survive(evs_optimizer_set_grad(m->optimizer, 0, &turned));
    survive(evs_optimizer_step(m->optimizer, NULL));
    return hash_tensor(hash_params(m), state_of(m, WHOLE, "good_steps"));
}

static uint64_t with_adamw(void) {
    return create_and_step(EVS_ADAMW);
}

static uint64_t with_muon(void) {
    return create_and_step(EVS_MUON);
}

TEST(an_elementwise_optimizer) {
    fail_each_allocation(with_adamw);
}

TEST(muon) {
    fail_each_allocation(with_muon);
}

/* The load converts, which takes memory of the device. */
static uint64_t with_files(void) {
    model *from = stored_model(lively_group(EVS_LION), SPLIT8_INT8, DIMS(2, 32));
    model *to = stored_model(lively_group(EVS_LION), ALL_F32, DIMS(2, 32));
    watched[0] = watched[1] = to->params[0].weight;
    to->context = from->context = surviving_context();
    train(from, 1);
    watched[1] = state_of(to, 0, "exp_avg");
    const char *path = new_path();
    survive(try_save(from, path, WITH_WEIGHTS));
    survive(try_load(to, path, WITH_WEIGHTS));
    assert_int_equal(count_files_beside(path), 1);

    watched[0] = to->params[0].weight = new_clone(watched[0]);
    survive(evs_optimizer_rebind(to->optimizer, 0, &(evs_address){"weight", watched[0].data, false},
                                 1));
    survive(try_step(to));
    return hash_params(to);
}

TEST(files_and_rebinding) {
    fail_each_allocation(with_files);
}

static uint64_t with_questions(void) {
    model *m = stored_model(lively_group(EVS_ADAMW), SPLIT8_INT8, DIMS(2, 32));
    watched[0] = watched[1] = m->params[0].weight;
    m->context = surviving_context();
    m->step.skip_nonfinite = true;
    train(m, 1);
    evs_param_report report;
    survive(evs_optimizer_report(m->optimizer, &report, sizeof report));
    write_value(m->grads[0], 0, 1e30);
    take_step(m);
    evs_skip skip = EVS_SKIP_INIT;
    survive(evs_optimizer_last_skip(m->optimizer, &skip, NULL, 0));
    uint64_t checksum = 0;
    survive(evs_optimizer_checksum(m->optimizer, &checksum));
    return hash_numbers(checksum + (uint64_t)skip.num_causes, EVS_F64, &report.update_norm, 1);
}

TEST(questions_about_the_run) {
    fail_each_allocation(with_questions);
}

/* The long list outgrows the context's scratch memory. */
static uint64_t with_primitives(void) {
    enum { LONG_LIST = 300 };
    evs_tensor a = watched[0] = new_tensor(EVS_BF16, DIMS(8, 8));
    evs_tensor c = watched[1] = new_tensor(EVS_BF16, DIMS(8, 8));
    evs_context *context = surviving_context();
    evs_tensor owned = {0};
    survive(evs_tensor_alloc(context, EVS_F32, 2, a.shape, &owned));
    survive(evs_normal(context, &owned, 0, 1, 1, 0));
    survive(evs_convert(context, &(evs_storage){.values = a}, &(evs_storage){.values = owned}));
    evs_free(context, owned.data);
    survive(evs_matmul(context, &a, &a, &c, NULL));

    evs_compare_report report = EVS_COMPARE_REPORT_INIT;
    survive(evs_compare(context, &a, &c, NULL, &report));
    evs_tensor *list = scratch_array(evs_tensor, LONG_LIST);
    for (int i = 0; i < LONG_LIST; i++)
        list[i] = c;
    double results[] = {0, 0, report.first_actual.real, report.first_expected.real, report.rms};
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    for (int i = 0; i < 2; i++) {
        outputs.norm = &results[i];
        survive(evs_norm(context, list, i ? LONG_LIST : 1, &outputs));
    }
    return hash_numbers(hash_watched(), EVS_F64, results, COUNT_OF(results));
}

TEST(the_primitives) {
    fail_each_allocation(with_primitives);
}

static void free_on_device(void *memory) {
    evs_free(test_context(), memory);
}

/* Until the scope ends, no block of `least` bytes is to be had. */
static void hoard_memory(size_t least) {
    for (size_t bytes = (size_t)1 << 38; bytes >= least;) {
        void *memory = NULL;
        evs_status status = evs_alloc(test_context(), bytes, &memory);
        if (status == EVS_OK) {
            defer(free_on_device, memory);
        } else {
            assert_fails(status, EVS_OUT_OF_MEMORY, "out of memory", "bytes");
            bytes /= 2;
        }
    }
}

TEST_ON(GPUS, a_gpu_that_is_really_full) {
    if (is_quick_run())
        skip(); /* compute-sanitizer reports each refused allocation, and shadows the others */
    enum { COUNT = 1 << 27 }; /* 1 GiB of moments */
    model *large = new_model((evs_group)EVS_GROUP_INIT(EVS_ADAMW));
    add_param(large, huge_or_skip(EVS_F32, COUNT, 1), huge_or_skip(EVS_F32, COUNT, 0.5));
    model *small = clipped_model();
    model *twin = clipped_model();
    train(small, 1);
    train(twin, 2);

    scope while_full = begin_scope();
    hoard_memory((size_t)64 << 20);
    assert_fails(try_create(large), EVS_OUT_OF_MEMORY, "out of memory", "bytes");
    train(small, 1);
    end_scope(while_full);

    assert_same_params(small, twin);
    model *like_large = constant_model(EVS_ADAMW, 1, 0.5);
    take_step(large);
    take_step(like_large);
    assert_holds(slice(large->params[0].weight, COUNT - 1, 1),
                 slice(like_large->params[0].weight, 0, 1));
}
