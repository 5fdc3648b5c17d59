/* Devices, contexts and errors. */
#include "support/harness.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static evs_context_info describe(const evs_context *context) {
    evs_context_info info = EVS_CONTEXT_INFO_INIT;
    assert_ok(evs_context_get_info(context, &info));
    return info;
}

static evs_status try_options(evs_context_options options) {
    evs_context *context = NULL;
    evs_status status = evs_context_create(&options, &context);
    evs_context_destroy(context);
    return status;
}

TEST_ON(ONCE, the_version_is_the_headers) {
    assert_string_equal(evs_version(), EVS_VERSION);
}

TEST(a_context_describes_its_device) {
    evs_context_info info = describe(test_context());
    assert_int_equal(info.device.type, test_device().type);
    assert_int_equal(info.device.index, 0);
    assert_true(strlen(info.name) > 0);
    if (info.device.type == EVS_CPU) {
        assert_string_equal(info.isa, target_options().isa);
        assert_true(info.threads >= 1);
        assert_int_equal(describe(context_with_threads(7)).threads, 7);
    } else {
        assert_memory_equal(info.isa, "sm_", 3);
        assert_int_equal(info.threads, 0);
    }
}

TEST(the_device_of_a_context_is_counted) {
    int32_t count = 0;
    assert_ok(evs_device_count(test_device().type, &count));
    assert_true(count >= 1);
}

TEST_ON(ONCE, null_options_mean_the_cpu) {
    evs_context *context = NULL;
    assert_ok(evs_context_create(NULL, &context));
    evs_device_type type = describe(context).device.type;
    evs_context_destroy(context);
    assert_int_equal(type, EVS_CPU);
}

TEST_ON(ONCE, a_gpu_beyond_the_count_is_unavailable) {
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device = (evs_device){evs_gpu_type(), -1};
    if (evs_device_count(evs_gpu_type(), &options.device.index) == EVS_UNAVAILABLE)
        skip(); /* the driver is too old to count */
    assert_true(options.device.index >= 0);
    assert_fails(try_options(options), EVS_UNAVAILABLE, "device", "");
}

TEST_ON(ONCE, the_other_vendors_gpu_is_refused_by_name) {
    const bool hip = evs_gpu_type() == EVS_HIP;
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device.type = hip ? EVS_CUDA : EVS_HIP;
    int32_t count = -1;
    assert_ok(evs_device_count(options.device.type, &count));
    assert_int_equal(count, 0);
    assert_fails(try_options(options), EVS_UNAVAILABLE, "device", hip ? "CUDA" : "HIP");
}

static void restore_isa_variable(void *saved) {
    if (saved)
        setenv("EVENSTEP_ISA", saved, 1);
    else
        unsetenv("EVENSTEP_ISA");
    free(saved);
}

TEST_ON(CPUS, the_environment_chooses_the_isa_unless_the_options_do) {
    const char *original = getenv("EVENSTEP_ISA");
    defer(restore_isa_variable, original ? strdup(original) : NULL);
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    setenv("EVENSTEP_ISA", target_options().isa, 1);
    assert_string_equal(describe(new_context(options)).isa, target_options().isa);
    setenv("EVENSTEP_ISA", "mmx", 1);
    assert_refused(try_options(options), "EVENSTEP_ISA", "mmx");
    assert_ok(try_options(target_options()));
}

TEST_ON(ONCE, bad_context_options_are_refused) {
    const evs_allocator no_functions = {0};
    evs_context_options bad[6];
    for (int i = 0; i < COUNT_OF(bad); i++)
        bad[i] = target_options();
    bad[0].struct_size = 0;
    assert_refused(try_options(bad[0]), "options", "struct_size");
    bad[1].device.type = (evs_device_type)99;
    assert_refused(try_options(bad[1]), "options.device", "99");
    bad[2].device.index = -1;
    assert_refused(try_options(bad[2]), "options.device", "-1");
    bad[3].threads = -1;
    assert_refused(try_options(bad[3]), "options.threads", "-1");
    bad[4].isa = "mmx";
    assert_refused(try_options(bad[4]), "options.isa", "mmx");
    bad[5].allocator = &no_functions;
    assert_refused(try_options(bad[5]), "options.allocator", "free");
}

TEST(bad_arguments_are_refused) {
    evs_context_info info = EVS_CONTEXT_INFO_INIT;
    int32_t count = 0;
    assert_refused(evs_device_count((evs_device_type)99, &count), "type", "99");
    assert_refused(evs_device_count(EVS_CPU, NULL), "count", "NULL");
    assert_refused(evs_context_create(NULL, NULL), "context", "NULL");
    assert_refused(evs_context_set_stream(NULL, NULL), "context", "NULL");
    assert_refused(evs_synchronize(NULL), "context", "NULL");
    assert_refused(evs_context_get_info(NULL, &info), "context", "NULL");
    assert_refused(evs_context_get_info(test_context(), NULL), "info", "NULL");
    info.struct_size = 0;
    assert_refused(evs_context_get_info(test_context(), &info), "info", "struct_size");
}

static void *fail_otherwise(void *unused) {
    (void)evs_synchronize(NULL);
    return unused;
}

TEST_ON(ONCE, a_message_outlasts_successes_and_the_failures_of_other_threads) {
    evs_status status = evs_device_count(EVS_CPU, NULL);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, fail_otherwise, NULL), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_ok(evs_synchronize(test_context()));
    assert_refused(status, "count", "NULL");
}
