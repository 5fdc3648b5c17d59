/* The staging memory as a ring. Each chunk is copied in, used on the context's stream and copied
 * out, on three queues at once. The host only queues that, and never waits.
 *
 * Transfers are numbered as they are fetched, and pass through these spans in that order:
 *   [oldest, used)    used; their places are taken until the copies out are done
 *   [used, fetched)   fetched ahead, on a guess */
#ifndef EVS_CORE_OPTIMIZER_OFFLOAD_RING_H
#define EVS_CORE_OPTIMIZER_OFFLOAD_RING_H

#include "core/optimizer/offload/chunks.h"

/* Each has two events, and one more is shared. */
enum { EVS_TRANSFERS = (EVS_BUS_EVENTS - 1) / 2 };

typedef struct evs_transfer {
    evs_chunk chunk;
    uint64_t start; /* in bytes that never wrap: modulo the ring's size, it is the place */
} evs_transfer;

typedef struct evs_ring {
    evs_context *context;
    evs_queues *queues;
    evs_workspace memory;
    uint64_t oldest, used, fetched;
    uint64_t preceded; /* the stream has waited for the copies out of those below it */
    uint64_t head;     /* as a start: the end of the last one fetched */
    evs_transfer transfers[EVS_TRANSFERS];
} evs_ring;

/* Queues the copy in, unless the chunks that are ahead leave no room. It follows the copies out of
 * the transfers below `after`. */
evs_status evs_ring_fetch(evs_ring *ring, const evs_chunk *chunk, uint64_t after, bool *fetched);

/* NULL if none is ahead. */
const evs_chunk *evs_ring_first_ahead(const evs_ring *ring);
const evs_chunk *evs_ring_last_ahead(const evs_ring *ring);
size_t evs_ring_bytes_ahead(const evs_ring *ring);
void evs_ring_drop_ahead(evs_ring *ring);

/* Work that is queued between these two finds the first chunk that is ahead at `place`. */
evs_status evs_ring_begin_use(evs_ring *ring, char **place);
evs_status evs_ring_end_use(evs_ring *ring);

/* Later copies in wait for the context's stream; its later work waits for the copies out. */
evs_status evs_ring_follow_stream(evs_ring *ring);
evs_status evs_ring_precede_stream(evs_ring *ring);

#endif
