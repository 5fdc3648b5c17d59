/* The CPU has no bus to cross: all memory is its own, and a copy is done when it returns. */
#include "cpu/cpu.h"

static evs_status pin(evs_context *context, void *memory, size_t bytes) {
    (void)context, (void)memory, (void)bytes;
    return EVS_OK;
}

static void unpin(evs_context *context, void *memory) {
    (void)context, (void)memory;
}

static bool is_pinned(evs_context *context, const void *address) {
    (void)context, (void)address;
    return true;
}

static evs_status open_queues(evs_context *context, evs_queues **queues) {
    (void)context;
    *queues = NULL;
    return EVS_OK;
}

static void close_queues(evs_context *context, evs_queues *queues) {
    (void)context, (void)queues;
}

static evs_status drain(evs_context *context, evs_queues *queues) {
    (void)context, (void)queues;
    return EVS_OK;
}

static evs_status copy(evs_context *context, evs_queues *queues, evs_queue queue, void *to,
                       const void *from, size_t bytes) {
    (void)context, (void)queues, (void)queue;
    memcpy(to, from, bytes);
    return EVS_OK;
}

static evs_status pass_event(evs_context *context, evs_queues *queues, evs_queue queue, int event) {
    (void)context, (void)queues, (void)queue, (void)event;
    return EVS_OK;
}

const evs_bus evs_cpu_bus = {.pin = pin,
                             .unpin = unpin,
                             .is_pinned = is_pinned,
                             .open = open_queues,
                             .close = close_queues,
                             .drain = drain,
                             .copy = copy,
                             .signal = pass_event,
                             .await = pass_event};
