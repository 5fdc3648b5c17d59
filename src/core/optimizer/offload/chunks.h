/* The parts of a parameter that cross the bus together. */
#ifndef EVS_CORE_OPTIMIZER_OFFLOAD_CHUNKS_H
#define EVS_CORE_OPTIMIZER_OFFLOAD_CHUNKS_H

#include "core/optimizer/optimizer.h"

/* What a chunk is brought to the device for. */
typedef enum evs_pass {
    EVS_PASS_STORE,        /* the gradient goes out */
    EVS_PASS_ADD,          /* it comes in and goes out */
    EVS_PASS_RECALL,       /* it comes in */
    EVS_PASS_UPDATE,       /* the state comes in and goes out */
    EVS_PASS_UPDATE_STORED /* the same, and the gradient comes in */
} evs_pass;

typedef struct evs_chunk_part {
    char *host;
    size_t bytes;
    size_t skipped; /* bytes of its tensor that come before it */
    size_t offset;  /* within the chunk's place in the staging memory */
    int slot;
    bool in, out;
} evs_chunk_part;

typedef struct evs_chunk {
    int64_t param, begin, end; /* elements */
    evs_pass pass;
    int num_parts;
    size_t bytes;
    evs_chunk_part parts[EVS_SLOT_OUT + 1];
} evs_chunk;

/* The one that starts at `begin`. It ends at a tile of the sum, or with the parameter. */
evs_chunk evs_cut_chunk(const evs_optimizer *optimizer, int64_t param, evs_pass pass,
                        int64_t begin);

/* Where a part's whole tensor would start, for the part to lie at its place. Kernels then number
 * the elements as ever. */
static inline void *evs_staged_origin(const evs_chunk_part *part, const char *place) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may point before the staging memory */
    return (void *)((uintptr_t)place + part->offset - part->skipped);
}

#endif
