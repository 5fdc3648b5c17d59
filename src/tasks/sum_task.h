/* A sum of squares over a list of tensors, in f64, in an order that no device can change:
 *
 * 1. Each tensor is cut into tiles, and each tile into rows of EVS_SUM_COLUMNS elements.
 * 2. Each column is added up from the first row to the last.
 * 3. The columns are folded in halves: column j takes in column j + 512, then j + 256, and so on.
 * 4. The tiles' sums, in list order, are laid out in rows again and go through 2 and 3.
 * 5. For the optimizer's journal, each tensor's own tiles do that too, in rows of
 *    EVS_TENSOR_COLUMNS.
 *
 * A GPU block holds one row in its registers, and a CPU thread holds it in its first cache. */
#ifndef EVS_TASKS_SUM_TASK_H
#define EVS_TASKS_SUM_TASK_H

#include "tasks/journal.h"
#include "tasks/layout.h"

enum { EVS_SUM_COLUMNS = 1024, EVS_TENSOR_COLUMNS = 32 };

/* Squares of f64 numbers can leave f64's range. With `rescale`, each tile has three sums, a plane
 * of all tiles apart: of the numbers as they are, shrunk by 2^-600, and enlarged by 2^600. */
enum { EVS_SUM_PLAIN, EVS_SUM_SHRUNK, EVS_SUM_ENLARGED, EVS_SUM_PLANES };

typedef struct evs_source {
    int64_t count;
    int32_t layout; /* an index into the layouts, or EVS_DENSE */
    evs_dtype dtype;
    bool counted; /* false: it adds 0 if it is finite, and NaN if not */
} evs_source;

/* Steps 1 to 3. */
typedef struct evs_sum_task {
    void *const *data; /* of each source; NULL adds nothing */
    const evs_source *sources;
    const evs_layout *layouts;
    evs_tiling tiling;
    evs_ranges tiles; /* the others keep their sums */
    int64_t elements; /* that are read: a CPU decides by it whether threads pay */
    double *tile_sums;
    bool strided; /* whether any source is */
    bool rescale;
} evs_sum_task;

/* Steps 4 and 5, for the optimizer. What else a decision needs beforehand rides along. */
typedef struct evs_fold_task {
    const double *tile_sums;
    int64_t tiles;
    evs_scalar found_inf; /* non-zero makes the result infinite */
    double *result;       /* NULL: there is no step 4 */
    /* If not NULL, copied: the decision goes by the copy while it changes the scale itself. */
    const float *loss_scale;
    float *loss_scale_copy;
    evs_ranges tensors;
    const int32_t *first_tiles; /* of each tensor, and then their number */
    evs_journal journal;
    evs_spike_rule spikes;
} evs_fold_task;

/* Step 4, for evs_norm: part 0 is all tiles, and part i + 1 those of tensor i. */
typedef struct evs_norm_task {
    const double *tile_sums;
    const int64_t *tile_ends; /* of each tensor */
    int64_t tiles, tensors;
    bool rescale;
    double *norm, *sum_squares, *per_tensor; /* each may be NULL */
    evs_operand rounded;                     /* the norm again, unless it has no data */
} evs_norm_task;

#endif
