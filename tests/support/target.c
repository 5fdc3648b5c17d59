#include "target.h"

#include "check.h"
#include "scope.h"

static target current_target;
static evs_context *current_context;

const char *target_name(target which) {
    static const char *const names[NUM_TARGETS] = {"scalar", "avx2", "avx512", "neon", "cuda"};
    return names[which];
}

static void destroy_context(void *context) {
    evs_context_destroy(context);
}

bool enter_target(target which) {
    current_target = which;
    evs_context_options options = target_options();
    evs_status status = evs_context_create(&options, &current_context);
    if (status == EVS_UNAVAILABLE)
        return false;
    assert_ok(status);
    defer(destroy_context, current_context);
    return true;
}

evs_context *test_context(void) {
    return current_context;
}

evs_device test_device(void) {
    return (evs_device){current_target == CUDA ? evs_gpu_type() : EVS_CPU, 0};
}

evs_context_options target_options(void) {
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device = test_device();
    if (options.device.type == EVS_CPU)
        options.isa = target_name(current_target);
    return options;
}

evs_context *new_context(evs_context_options options) {
    evs_context *context = NULL;
    assert_ok(evs_context_create(&options, &context));
    defer(destroy_context, context);
    return context;
}

evs_context *context_with_threads(int32_t threads) {
    evs_context_options options = target_options();
    if (options.device.type == EVS_CPU)
        options.threads = threads;
    return new_context(options);
}
