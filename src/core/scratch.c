#include "core/scratch.h"

#include <stdlib.h>

#include "base/error.h"
#include "tasks/backend.h"

struct evs_scratch {
    struct evs_scratch *earlier; /* kept, because a graph may still replay on it */
    bool captured;
    void *memory;
    size_t bytes;
};

static void free_newest(evs_context *context) {
    struct evs_scratch *scratch = context->scratch;
    context->scratch = scratch->earlier;
    evs_free(context, scratch->memory);
    free(scratch);
}

static evs_status grow(evs_context *context, size_t bytes, bool capturing) {
    /* Freeing waits for the device, which would end a capture. */
    if (context->scratch && !context->scratch->captured && !capturing)
        free_newest(context);
    struct evs_scratch *scratch = NULL;
    EVS_HOST_ALLOC(scratch, 1);
    scratch->earlier = context->scratch;
    context->scratch = scratch;
    /* Some room to spare, so that slowly growing inputs don't allocate each time. */
    const size_t generous = bytes + bytes / 4 + 4096;
    EVS_TRY(evs_alloc(context, generous, &scratch->memory));
    scratch->bytes = generous;
    return EVS_OK;
}

evs_status evs_get_scratch(evs_context *context, size_t bytes, char **memory) {
    const bool capturing = context->backend->capturing(context);
    if (!context->scratch || context->scratch->bytes < bytes)
        EVS_TRY(grow(context, bytes, capturing));
    context->scratch->captured = context->scratch->captured || capturing;
    *memory = context->scratch->memory;
    return EVS_OK;
}

void evs_free_scratch(evs_context *context) {
    while (context->scratch)
        free_newest(context);
}
