/* Muon's parameters, as matrices that are sorted into sets of one shape. */
#ifndef EVS_CORE_OPTIMIZER_MUON_MUON_H
#define EVS_CORE_OPTIMIZER_MUON_MUON_H

#include "core/optimizer/muon/shapes.h"
#include "core/optimizer/optimizer.h"
#include "core/tables.h"

/* Parameters whose direction the caller orthogonalises are one set, of no shape. */
static inline bool evs_is_shard(evs_matrix_shape shape) {
    return shape.rows == 0;
}

typedef struct evs_matrix_set {
    evs_matrix_shape shape;
    bool f64;
    int64_t first_piece, pieces;
    int64_t capacity; /* the most in one batch */
    /* The norms of a full batch. A smaller one takes the first tiles. */
    evs_sum_task sum;
    evs_norm_task norm;
} evs_matrix_set;

/* None of it depends on a gradient or an address, so it is made with the optimizer. */
typedef struct evs_matrices {
    evs_piece *pieces;
    evs_matrix_set *sets;
    int64_t num_pieces, num_sets;
    int32_t *first_pieces; /* of each parameter's list, or -1 */
    int32_t *first_tiles;  /* of each piece, and then their number */
    size_t workspace_bytes;
    void *workspace; /* NULL if it is lent */
    void *tables;
    evs_matrix_task task; /* with what all batches share */
    float *factors;
    void **inputs; /* room for addresses of a batch, on their way to the table of its `sum` */
    /* Lists of pieces: those of the running call, and the shards that have been packed. */
    int32_t *chosen, *waiting;
    int64_t num_waiting;
} evs_matrices;

static inline bool evs_shards_wait(const evs_matrices *all) {
    return all && all->num_waiting;
}

/* sets.c. `*result` is NULL if there are none; else the caller frees it, after a failure too. */
evs_status evs_sort_matrices(const evs_optimizer *optimizer, evs_matrices **result);

/* batches.c. The first two take NULL. */
evs_status evs_prepare_batches(const evs_optimizer *optimizer, evs_matrices *all);
void evs_free_matrices(evs_context *context, evs_matrices *all);
evs_status evs_check_workspace(const evs_optimizer *optimizer, evs_workspace workspace);

/* step.c. For the matrices of the optimizer's bucket. */
evs_status evs_step_matrices(evs_optimizer *optimizer, evs_workspace lent);

#endif
