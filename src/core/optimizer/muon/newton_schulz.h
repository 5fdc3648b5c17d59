/* Orthogonalises a batch of matrices of one shape, approximately, by matrix products alone. */
#ifndef EVS_CORE_OPTIMIZER_MUON_NEWTON_SCHULZ_H
#define EVS_CORE_OPTIMIZER_MUON_NEWTON_SCHULZ_H

#include "tasks/backend.h"

typedef struct evs_matrix_shape {
    int64_t rows, columns; /* as they lie in memory */
} evs_matrix_shape;

typedef struct evs_iteration {
    evs_context *context;
    const evs_group *group;
    evs_matrix_shape shape;
    int64_t matrices;
    void *workspace;         /* starts with the input, as evs_iteration_input describes it */
    const double *norms;     /* of each input */
    float *factors;          /* written: what each result is yet to be multiplied by */
    float *const *row_means; /* of each, with a normuon_beta2 */
} evs_iteration;

/* Of the workspace, for each matrix. */
size_t evs_iteration_bytes(const evs_context *context, evs_matrix_shape shape);

/* How many of these matrices, of `each` bytes, to take at a time: at least one. */
int64_t evs_batch_size(int64_t matrices, size_t each, size_t limit);

evs_batch evs_iteration_input(void *workspace, evs_matrix_shape shape);

evs_status evs_iterate(const evs_iteration *iteration, evs_batch *result);

#endif
