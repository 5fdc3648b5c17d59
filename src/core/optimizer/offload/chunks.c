#include "core/optimizer/offload/chunks.h"

#include "core/optimizer/offload/staging.h"

enum {
    /* Below this, the calls for a copy take longer than a kernel that reaches across the bus. */
    LEAST_STAGED_ELEMENTS = 1 << 17,
    /* Each chunk costs the stream some 10 us, and one of this size keeps the bus busy for 2 ms. */
    LARGEST_CHUNK = 1 << 26,
    CHUNKS_IN_FLIGHT = 8,
    PART_ALIGNMENT = 256
};

/* Three moments, any average and a gradient in f64, and room to align them. */
static size_t most_bytes(const evs_param_record *record, int64_t elements) {
    return (size_t)elements * (record->dtypes[EVS_SLOT_AVERAGE] ? 41 : 33);
}

bool evs_is_large(const evs_param_record *record) {
    return record->count >= LEAST_STAGED_ELEMENTS;
}

size_t evs_most_staged_bytes(const evs_param_record *record) {
    return most_bytes(record, record->count);
}

bool evs_stages_grad(const evs_optimizer *optimizer, int64_t param, int64_t sum_tile) {
    return optimizer->staging && evs_is_large(&optimizer->records[param]) &&
           most_bytes(&optimizer->records[param], sum_tile) <=
               optimizer->staging->ring.memory.bytes;
}

/* Muon's batches need their matrices whole. */
bool evs_stages_state(const evs_optimizer *optimizer, int64_t param, int64_t sum_tile) {
    const evs_param_record *record = &optimizer->records[param];
    bool dense = true;
    for (const evs_slot_strides *link = record->strided; link; link = link->next)
        dense = dense && (link->slot == EVS_SLOT_WEIGHT || link->slot >= EVS_SLOT_OUT);
    return record->offload && dense && record->rule != EVS_MUON &&
           evs_stages_grad(optimizer, param, sum_tile);
}

static void list_parts(const evs_optimizer *optimizer, evs_chunk *chunk) {
    const evs_param_record *record = &optimizer->records[chunk->param];
    const evs_pass pass = chunk->pass;
    for (int slot = EVS_SLOT_MOMENT; pass >= EVS_PASS_UPDATE && slot < EVS_SLOT_OUT; slot++)
        if (record->dtypes[slot])
            chunk->parts[chunk->num_parts++] =
                (evs_chunk_part){.host = record->data[slot], .slot = slot, .in = true, .out = true};
    if (pass != EVS_PASS_UPDATE)
        chunk->parts[chunk->num_parts++] = (evs_chunk_part){.host = optimizer->grads[chunk->param],
                                                            .slot = EVS_SLOT_GRAD,
                                                            .in = pass != EVS_PASS_STORE,
                                                            .out = pass <= EVS_PASS_ADD};
}

evs_chunk evs_cut_chunk(const evs_optimizer *optimizer, int64_t param, evs_pass pass,
                        int64_t begin) {
    const evs_param_record *record = &optimizer->records[param];
    const int64_t tile = optimizer->tables->sum.tiling.tile_size;
    evs_chunk chunk = {.param = param, .begin = begin, .pass = pass};
    list_parts(optimizer, &chunk);
    int64_t tile_bytes = 0;
    for (int i = 0; i < chunk.num_parts; i++)
        tile_bytes += (int64_t)evs_slot_bytes(record, chunk.parts[i].slot, tile);
    const int64_t wanted =
        min_i64((int64_t)optimizer->staging->ring.memory.bytes / CHUNKS_IN_FLIGHT, LARGEST_CHUNK);
    chunk.end = tile_bytes ? min_i64(begin + divide_up(wanted, tile_bytes) * tile, record->count)
                           : record->count;
    for (evs_chunk_part *part = chunk.parts; part < chunk.parts + chunk.num_parts; part++) {
        part->skipped = evs_slot_bytes(record, part->slot, begin);
        part->host += part->skipped;
        part->bytes = evs_slot_bytes(record, part->slot, chunk.end - begin);
        /* A step chooses its loads by where the state was staged last, and a reduce pass then makes
         * them on the host's copy. So both must be aligned alike. */
        const size_t skew = part->slot == EVS_SLOT_GRAD ? 0 : (uintptr_t)part->host % 16;
        part->offset = chunk.bytes + skew;
        chunk.bytes += (skew + part->bytes + PART_ALIGNMENT - 1) / PART_ALIGNMENT * PART_ALIGNMENT;
    }
    return chunk;
}
