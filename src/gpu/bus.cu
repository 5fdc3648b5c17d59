/* Pinned memory, and streams for the GPU's copy engines. */
#include <stdlib.h>

#include "gpu/gpu.h"

/* A copy engine serves one stream for as long as that has work. The caller's loss.item() would then
 * wait behind a gigabyte of ours. So each direction has two streams, which take turns. */
struct evs_queues {
    cudaStream_t copies[4]; /* two in, and two out */
    int turns[2];
    cudaEvent_t events[EVS_BUS_EVENTS];
};

static evs_status pin(evs_context *context, void *memory, size_t bytes) {
    const device_scope scope(context);
    const relaxed_capture allowed;
    return evs_gpu_status(
        cudaHostRegister(memory, bytes, cudaHostRegisterPortable | cudaHostRegisterMapped),
        "pinning host memory");
}

static void unpin(evs_context *context, void *memory) {
    const device_scope scope(context);
    const relaxed_capture allowed;
    (void)cudaDeviceSynchronize();
    (void)cudaHostUnregister(memory);
    (void)cudaGetLastError();
}

/* Kernels are given the host's address, so it must be the device's too. */
static bool is_pinned(evs_context *context, const void *address) {
    const device_scope scope(context);
    void *mapped = nullptr;
    if (cudaHostGetDevicePointer(&mapped, const_cast<void *>(address), 0) != cudaSuccess)
        (void)cudaGetLastError();
    return mapped == address;
}

static evs_status open_queues(evs_context *context, evs_queues **queues) {
    *queues = static_cast<evs_queues *>(evs_host_alloc(1, sizeof **queues));
    if (!*queues)
        return EVS_OUT_OF_MEMORY;
    const device_scope scope(context);
    for (cudaStream_t &stream : (*queues)->copies)
        EVS_TRY(evs_gpu_status(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                               "creating a stream"));
    for (cudaEvent_t &event : (*queues)->events)
        EVS_TRY(evs_gpu_status(cudaEventCreateWithFlags(&event, cudaEventDisableTiming),
                               "creating an event"));
    return EVS_OK;
}

static evs_status drain(evs_context *context, evs_queues *queues) {
    const device_scope scope(context);
    const relaxed_capture allowed;
    for (cudaStream_t stream : queues->copies)
        if (stream)
            EVS_TRY(evs_gpu_status(cudaStreamSynchronize(stream), "the copies"));
    return EVS_OK;
}

static void close_queues(evs_context *context, evs_queues *queues) {
    drain(context, queues);
    const device_scope scope(context);
    const relaxed_capture allowed;
    for (cudaEvent_t event : queues->events)
        if (event)
            (void)cudaEventDestroy(event);
    for (cudaStream_t stream : queues->copies)
        if (stream)
            (void)cudaStreamDestroy(stream);
    (void)cudaGetLastError();
    free(queues);
}

static cudaStream_t stream_for(const evs_context *context, evs_queues *queues, evs_queue queue) {
    const int direction = queue - EVS_QUEUE_IN;
    return queue == EVS_QUEUE_WORK ? stream_of(context)
                                   : queues->copies[2 * direction + queues->turns[direction]];
}

static evs_status copy(evs_context *context, evs_queues *queues, evs_queue queue, void *to,
                       const void *from, size_t bytes) {
    const device_scope scope(context);
    return evs_gpu_status(
        cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_for(context, queues, queue)),
        "a copy");
}

static evs_status await_event(evs_context *context, evs_queues *queues, evs_queue queue,
                              int event) {
    const device_scope scope(context);
    return evs_gpu_status(
        cudaStreamWaitEvent(stream_for(context, queues, queue), queues->events[event], 0),
        "waiting for an event");
}

static evs_status signal_event(evs_context *context, evs_queues *queues, evs_queue queue,
                               int event) {
    const device_scope scope(context);
    EVS_TRY(
        evs_gpu_status(cudaEventRecord(queues->events[event], stream_for(context, queues, queue)),
                       "recording an event"));
    if (queue == EVS_QUEUE_WORK)
        return EVS_OK;
    queues->turns[queue - EVS_QUEUE_IN] ^= 1;
    return await_event(context, queues, queue, event);
}

evs_bus evs_gpu_bus = {
    .pin = pin,
    .unpin = unpin,
    .is_pinned = is_pinned,
    .open = open_queues,
    .close = close_queues,
    .drain = drain,
    .copy = copy,
    .signal = signal_event,
    .await = await_event,
};
