/* Muon's parameters, as matrices that are sorted into families of one shape. */
#ifndef EVS_CORE_OPTIMIZER_MUON_MATRICES_H
#define EVS_CORE_OPTIMIZER_MUON_MATRICES_H

#include "core/optimizer/muon/newton_schulz.h"
#include "core/tables.h"

/* Parameters whose direction the caller orthogonalises are one family, of no shape. */
static inline bool evs_is_shard(evs_matrix_shape shape) {
    return shape.rows == 0;
}

typedef struct evs_family {
    evs_matrix_shape shape;
    bool f64;
    int64_t first_piece, pieces;
    int64_t capacity; /* the most in one batch */
    int64_t first_tile, tiles;
    /* The norms of a full batch. A smaller one takes the first tiles. */
    evs_sum_task sum;
    evs_norm_task norm;
} evs_family;

/* None of it depends on the gradients, so it is made with the optimizer. */
typedef struct evs_matrices {
    evs_piece *pieces;
    evs_family *families;
    int64_t num_pieces, num_families;
    void *workspace, *tables;
    evs_matrix_task task; /* with what all batches share */
    float *factors;
    bool unfinished; /* shards wait for evs_optimizer_apply_directions */
} evs_matrices;

#endif
