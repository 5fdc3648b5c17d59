/* Devices and contexts. */
#include <stdlib.h>

#include "base/sizes.h"
#include "core/scratch.h"
#include "tasks/backend.h"

const char *evs_version(void) {
    return EVS_VERSION;
}

evs_device_type evs_gpu_type(void) {
#ifdef EVS_HAVE_HIP
    return EVS_HIP;
#else
    return EVS_CUDA;
#endif
}

/* Gives NULL for a type of device that this build leaves out. */
static evs_status find_backend(evs_device_type type, const evs_backend **backend) {
    EVS_REQUIRE(type == EVS_CPU || type == EVS_CUDA || type == EVS_HIP,
                "type: %d is no type of device", (int)type);
    *backend = type == EVS_CPU ? evs_cpu_backend() : NULL;
#if defined(EVS_HAVE_CUDA) || defined(EVS_HAVE_HIP)
    if (type == evs_gpu_type())
        *backend = evs_gpu_backend();
#endif
    return EVS_OK;
}

evs_status evs_device_count(evs_device_type type, int32_t *count) {
    EVS_REQUIRE_POINTER(count);
    const evs_backend *backend = NULL;
    EVS_TRY(find_backend(type, &backend));
    *count = 0;
    return backend ? backend->count_devices(count) : EVS_OK;
}

static evs_status check_options(const evs_context_options *options, const evs_backend **backend) {
    EVS_REQUIRE_SIZE(options, "", EVS_CONTEXT_OPTIONS_INIT);
    const evs_device device = options->device;
    EVS_TRY_AT(find_backend(device.type, backend), "device.");
    EVS_REQUIRE(device.index >= 0, "device.index: %d is negative", device.index);
    EVS_REQUIRE(options->threads >= 0 && options->threads <= 4096,
                "threads: %d is not between 0 and 4096", options->threads);
    EVS_REQUIRE(!options->allocator || (options->allocator->alloc && options->allocator->free),
                "allocator: needs both alloc and free");
    if (device.type == EVS_CPU) {
        EVS_REQUIRE(device.index == 0, "device.index: is %d, but the CPU's is 0", device.index);
        EVS_REQUIRE(!options->stream, "stream: the CPU has none");
        return EVS_OK;
    }
    const char *runtime = device.type == EVS_HIP ? "HIP" : "CUDA";
    if (!*backend)
        return EVS_FAIL(
            EVS_UNAVAILABLE,
            "device: this evenstep was built without %s. Build it again %s; with pip, add "
            "--force-reinstall --no-deps --no-cache-dir",
            runtime,
            device.type == EVS_HIP
                ? "with -DEVS_HIP=ON"
                : "with the CUDA toolkit installed, and CUDA_HOME set to its folder");
    int32_t count = 0;
    EVS_TRY_AT((*backend)->count_devices(&count), "device: ");
    if (device.index >= count)
        return EVS_FAIL(EVS_UNAVAILABLE,
                        "device.index: no GPU %d, since this machine has %d for %s", device.index,
                        count, runtime);
    return EVS_OK;
}

evs_status evs_context_create(const evs_context_options *options, evs_context **context) {
    EVS_REQUIRE_POINTER(context);
    const evs_context_options defaults = EVS_CONTEXT_OPTIONS_INIT;
    if (!options)
        options = &defaults;
    const evs_backend *backend = NULL;
    EVS_TRY_AT(check_options(options, &backend), "options.");

    evs_context *created = NULL;
    EVS_HOST_ALLOC(created, 1);
    created->backend = backend;
    created->device = options->device;
    created->stream = options->stream;
    if (options->allocator)
        created->allocator = *options->allocator;
    const evs_status status = backend->open(created, options);
    if (status == EVS_OK)
        *context = created;
    else
        free(created);
    return status;
}

void evs_context_destroy(evs_context *context) {
    if (!context)
        return;
    evs_free_scratch(context);
    context->backend->close(context);
    free(context);
}

evs_status evs_context_set_stream(evs_context *context, void *stream) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE(!stream || context->device.type != EVS_CPU, "stream: the CPU has none");
    context->stream = stream;
    return EVS_OK;
}

evs_status evs_context_get_info(const evs_context *context, evs_context_info *info) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(info);
    EVS_REQUIRE_SIZE(info, "info.", EVS_CONTEXT_INFO_INIT);
    info->device = context->device;
    info->threads = context->backend->threads(context);
    info->name = context->name;
    info->isa = context->isa;
    return EVS_OK;
}

evs_status evs_synchronize(evs_context *context) {
    EVS_REQUIRE_POINTER(context);
    return context->backend->synchronize(context);
}
