/* Allocation and copies on a context's device. */
#include "base/error.h"
#include "core/tensor.h"
#include "tasks/backend.h"

evs_status evs_alloc(evs_context *context, size_t bytes, void **memory) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(memory);
    const evs_allocator *allocator = &context->allocator;
    void *allocated = NULL;
    if (bytes > 0 && bytes <= EVS_MAX_BYTES)
        allocated = allocator->alloc ? allocator->alloc(allocator->user, bytes, context->stream)
                                     : context->backend->alloc(context, bytes);
    if (bytes > 0 && !allocated)
        return EVS_FAIL(EVS_OUT_OF_MEMORY, "out of memory on %s: %zu bytes were needed",
                        context->name, bytes);
    if ((uintptr_t)allocated % 16 != 0) {
        evs_set_error("allocator: returned %p, which is not aligned to 16 bytes", allocated);
        evs_free(context, allocated);
        return EVS_INVALID_ARGUMENT;
    }
    *memory = allocated;
    return EVS_OK;
}

void evs_free(evs_context *context, void *memory) {
    if (!context || !memory)
        return;
    if (context->allocator.free)
        context->allocator.free(context->allocator.user, memory, context->stream);
    else
        context->backend->free(context, memory);
}

evs_status evs_copy(evs_context *context, void *to, const void *from, size_t bytes) {
    EVS_REQUIRE_POINTER(context);
    if (bytes == 0)
        return EVS_OK;
    EVS_REQUIRE_POINTER(to);
    EVS_REQUIRE_POINTER(from);
    const uintptr_t target = (uintptr_t)to;
    const uintptr_t source = (uintptr_t)from;
    EVS_REQUIRE((target > source ? target - source : source - target) >= bytes,
                "to: overlaps from");
    return context->backend->copy(context, to, from, bytes);
}

static evs_status copy_and_wait(evs_context *context, void *to, const void *from, size_t bytes) {
    EVS_TRY(evs_copy(context, to, from, bytes));
    return context->backend->synchronize(context);
}

evs_status evs_upload(evs_context *context, void *to, const void *from_host, size_t bytes) {
    EVS_REQUIRE(from_host || bytes == 0, "from_host: is NULL");
    return copy_and_wait(context, to, from_host, bytes);
}

evs_status evs_download(evs_context *context, void *to_host, const void *from, size_t bytes) {
    EVS_REQUIRE(to_host || bytes == 0, "to_host: is NULL");
    return copy_and_wait(context, to_host, from, bytes);
}

evs_status evs_tensor_alloc(evs_context *context, evs_dtype dtype, int32_t ndim,
                            const int64_t *shape, evs_tensor *tensor) {
    EVS_REQUIRE_POINTER(context);
    EVS_REQUIRE_POINTER(tensor);
    EVS_REQUIRE(shape || ndim <= 0, "shape: is NULL");
    evs_tensor created = evs_tensor_view(context->device, NULL, dtype, ndim, shape);
    EVS_TRY(evs_check_shape(&created));
    EVS_TRY(evs_alloc(context, evs_bytes(&created), &created.data));
    *tensor = created;
    return EVS_OK;
}
