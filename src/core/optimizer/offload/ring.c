#include "core/optimizer/offload/ring.h"

enum { WORKED = 2 * EVS_TRANSFERS };

static int arrived(uint64_t transfer) {
    return (int)(transfer % EVS_TRANSFERS);
}

static int left(uint64_t transfer) {
    return EVS_TRANSFERS + arrived(transfer);
}

static evs_status signal_event(const evs_ring *ring, evs_queue queue, int event) {
    return ring->context->backend->bus->signal(ring->context, ring->queues, queue, event);
}

static evs_status await_event(const evs_ring *ring, evs_queue queue, int event) {
    return ring->context->backend->bus->await(ring->context, ring->queues, queue, event);
}

static const evs_transfer *transfer_at(const evs_ring *ring, uint64_t number) {
    return &ring->transfers[number % EVS_TRANSFERS];
}

static char *place_of(const evs_ring *ring, const evs_transfer *transfer) {
    return (char *)ring->memory.data + transfer->start % ring->memory.bytes;
}

static evs_status copy_parts(const evs_ring *ring, const evs_transfer *transfer, evs_queue queue) {
    const bool in = queue == EVS_QUEUE_IN;
    for (int i = 0; i < transfer->chunk.num_parts; i++) {
        const evs_chunk_part *part = &transfer->chunk.parts[i];
        char *staged = place_of(ring, transfer) + part->offset;
        if (in ? part->in : part->out)
            EVS_TRY(ring->context->backend->bus->copy(ring->context, ring->queues, queue,
                                                      in ? staged : part->host,
                                                      in ? part->host : staged, part->bytes));
    }
    return EVS_OK;
}

evs_status evs_ring_fetch(evs_ring *ring, const evs_chunk *chunk, uint64_t after, bool *fetched) {
    const size_t size = ring->memory.bytes;
    const size_t rest = size - ring->head % size;
    const uint64_t start = ring->head + (chunk->bytes > rest ? rest : 0);
    uint64_t oldest = after > ring->oldest ? after : ring->oldest;
    while (oldest < ring->fetched &&
           (ring->fetched - oldest == EVS_TRANSFERS ||
            start + chunk->bytes - transfer_at(ring, oldest)->start > size))
        oldest++;
    *fetched = oldest <= ring->used;
    if (!*fetched)
        return EVS_OK;
    if (oldest > ring->oldest) /* they leave in order, so the last stands for all */
        EVS_TRY(await_event(ring, EVS_QUEUE_IN, left(oldest - 1)));
    ring->oldest = oldest;
    ring->transfers[ring->fetched % EVS_TRANSFERS] = (evs_transfer){*chunk, start};
    EVS_TRY(copy_parts(ring, transfer_at(ring, ring->fetched), EVS_QUEUE_IN));
    EVS_TRY(signal_event(ring, EVS_QUEUE_IN, arrived(ring->fetched)));
    ring->fetched++;
    ring->head = start + chunk->bytes;
    return EVS_OK;
}

const evs_chunk *evs_ring_first_ahead(const evs_ring *ring) {
    return ring->used < ring->fetched ? &transfer_at(ring, ring->used)->chunk : NULL;
}

const evs_chunk *evs_ring_last_ahead(const evs_ring *ring) {
    return ring->used < ring->fetched ? &transfer_at(ring, ring->fetched - 1)->chunk : NULL;
}

size_t evs_ring_bytes_ahead(const evs_ring *ring) {
    return ring->used < ring->fetched ? ring->head - transfer_at(ring, ring->used)->start : 0;
}

/* Their copies go on, but whatever takes their places is copied in after them. */
void evs_ring_drop_ahead(evs_ring *ring) {
    ring->head -= evs_ring_bytes_ahead(ring);
    ring->fetched = ring->used;
}

evs_status evs_ring_begin_use(evs_ring *ring, char **place) {
    *place = place_of(ring, transfer_at(ring, ring->used));
    return await_event(ring, EVS_QUEUE_WORK, arrived(ring->used));
}

evs_status evs_ring_end_use(evs_ring *ring) {
    const uint64_t number = ring->used++;
    EVS_TRY(signal_event(ring, EVS_QUEUE_WORK, WORKED));
    EVS_TRY(await_event(ring, EVS_QUEUE_OUT, WORKED));
    EVS_TRY(copy_parts(ring, transfer_at(ring, number), EVS_QUEUE_OUT));
    return signal_event(ring, EVS_QUEUE_OUT, left(number));
}

evs_status evs_ring_follow_stream(evs_ring *ring) {
    EVS_TRY(signal_event(ring, EVS_QUEUE_WORK, WORKED));
    return await_event(ring, EVS_QUEUE_IN, WORKED);
}

evs_status evs_ring_precede_stream(evs_ring *ring) {
    if (ring->used)
        EVS_TRY(await_event(ring, EVS_QUEUE_WORK, left(ring->used - 1)));
    ring->preceded = ring->used;
    return EVS_OK;
}
