/* The elementwise parts of Muon's step, on either side of its matrix products. */
#ifndef EVS_TASKS_MATRIX_TASK_H
#define EVS_TASKS_MATRIX_TASK_H

#include "tasks/step_task.h"

enum { EVS_LR_ADJUSTMENTS = EVS_LR_ADJUSTMENT_SPECTRAL_UNCLAMPED + 1 };

/* One matrix: a range of a parameter's elements. */
typedef struct evs_piece {
    int64_t param, begin, end;
    int32_t next; /* of its parameter, or -1 */
    float lr_factors[EVS_LR_ADJUSTMENTS];
} evs_piece;

/* Dense matrices of one shape in the workspace. */
typedef struct evs_batch {
    void *data;
    evs_dtype dtype;
    int64_t stride; /* in elements, and a multiple of 64 */
} evs_batch;

typedef enum evs_matrix_stage {
    EVS_STAGE_PACK, /* advances the momentum and writes the directions, in f32 */
    EVS_STAGE_APPLY /* moves the weights along the directions, each times its factor */
} evs_matrix_stage;

/* A stage for some pieces. The tiling is over all pieces of the optimizer. */
typedef struct evs_matrix_task {
    evs_param_tables params;
    const evs_piece *pieces;
    evs_tiling tiling;
    evs_ranges tiles;
    int64_t tiles_each;   /* of a batch's matrices */
    evs_batch directions; /* with no data, each parameter has its own, and no factor */
    const float *factors;
    evs_matrix_stage stage;
    bool f64;
} evs_matrix_task;

/* to = factor from + diagonal I, for `matrices` of `count` elements. */
typedef struct evs_rescale_task {
    evs_batch to, from;
    int64_t matrices, count;
    double factor;
    float diagonal;
    int64_t side; /* of a square, if there is a diagonal; else 0 */
    /* If not NULL, each matrix is also divided by its norm, or by eps if that is larger. What would
     * then have a norm below `least_norm` is raised to that, and `undo` gets the inverse of all
     * that was done but the division. */
    const double *norms;
    double eps, least_norm;
    float *undo;
    const float *factors; /* if not NULL, `factor` is multiplied by each matrix's own, in f32 */
} evs_rescale_task;

/* Evens out the rows of orthogonalised matrices, in place. */
typedef struct evs_rows_task {
    evs_batch x;
    int64_t matrices, rows, columns;
    float *factors;      /* what each matrix is to be multiplied by, before and afterwards */
    float *const *means; /* each matrix's state */
    float *numbers;      /* room for one a row */
    double beta2;
} evs_rows_task;

#endif
