/* State and gradients that lie on the host: what the rest of the optimizer calls. */
#ifndef EVS_CORE_OPTIMIZER_OFFLOAD_STAGING_H
#define EVS_CORE_OPTIMIZER_OFFLOAD_STAGING_H

#include "core/optimizer/offload/ring.h"

/* A round visits each parameter at most once: it is one backward pass, or one step. */
typedef enum evs_round { EVS_COLLECTING, EVS_STEPPING, EVS_NO_ROUND } evs_round;

typedef struct evs_staged_param {
    int64_t next[EVS_NO_ROUND]; /* who followed it in the last round of each kind, or -1 */
    uint64_t visited_in;        /* the number of a round */
    uint64_t written_by;        /* the transfers below this have written its host memory */
} evs_staged_param;

typedef struct evs_staging {
    evs_ring ring;
    void *owned;
    bool unordered;
    evs_staged_param *params;
    evs_round round;
    uint64_t rounds;
    int64_t last;  /* visited in this round */
    bool recalled; /* its gradient was */
    size_t trust;  /* the most bytes to fetch ahead. A wrong guess wastes that many */
} evs_staging;

/* chunks.c. Without staging, kernels reach the host's memory themselves. */
bool evs_is_large(const evs_param_record *record);
size_t evs_most_staged_bytes(const evs_param_record *record);
bool evs_stages_grad(const evs_optimizer *optimizer, int64_t param, int64_t sum_tile);
bool evs_stages_state(const evs_optimizer *optimizer, int64_t param, int64_t sum_tile);

/* staging.c. The first may leave the optimizer without; the next three then do nothing. */
evs_status evs_open_staging(evs_optimizer *optimizer, const evs_optimizer_options *options);
void evs_close_staging(evs_optimizer *optimizer);
evs_status evs_end_round(evs_optimizer *optimizer);
void evs_forget_fetched(evs_optimizer *optimizer);
evs_status evs_visit(evs_optimizer *optimizer, int64_t param, evs_pass pass);

/* Calls `use` for each of the parameter's chunks, which lies at `place` for the work it queues. */
typedef evs_status evs_chunk_fn(evs_optimizer *optimizer, const evs_chunk *chunk, char *place,
                                const void *argument);
evs_status evs_pass_chunks(evs_optimizer *optimizer, int64_t param, evs_pass pass,
                           evs_chunk_fn *use, const void *argument);

/* passes.c, for the optimizer's bucket. The first is for kernels that read gradients on the host
 * themselves: those of a sum, or else of an update. */
evs_status evs_await_collected(evs_optimizer *optimizer, bool for_sum);
evs_status evs_reach_host_state(evs_optimizer *optimizer); /* as a reduce pass does, by itself */
evs_status evs_update_staged(evs_optimizer *optimizer);

#endif
