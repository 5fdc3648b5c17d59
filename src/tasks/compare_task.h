/* The accuracy check in three stages:
 * 1. Each tile gets a tally, and a sum of squared differences in the order of tasks/sum_task.h.
 * 2. The tallies are merged. For each kind of error that leaves its maximum and the first tile
 *    that has it, so the pass over all data never has to track an index.
 * 3. Those few tiles are searched for the element. */
#ifndef EVS_TASKS_COMPARE_TASK_H
#define EVS_TASKS_COMPARE_TASK_H

#include "tasks/layout.h"

/* The last is 1 for a mismatch, and else 0: where it is first largest is the first mismatch. */
enum { EVS_ERROR_ABS, EVS_ERROR_REL, EVS_ERROR_ULP, EVS_ERROR_FAILED, EVS_ERRORS };

enum {
    EVS_COUNT_MISMATCHES,
    EVS_COUNT_ACTUAL_NANS,
    EVS_COUNT_EXPECTED_NANS,
    EVS_COUNT_ACTUAL_INFS,
    EVS_COUNT_EXPECTED_INFS,
    EVS_COUNTS
};

typedef struct evs_tally {
    double errors[EVS_ERRORS]; /* the largest */
    int64_t tiles[EVS_ERRORS]; /* the first that has it */
    int64_t counts[EVS_COUNTS];
    double magnitude; /* the largest of either side, times the task's scale if that is below 1 */
} evs_tally;

typedef struct evs_findings {
    evs_tally tally;
    double sum_squares;
    int64_t indices[EVS_ERRORS]; /* meaningless where the error is 0 */
} evs_findings;

typedef struct evs_compare_task {
    evs_view actual, expected;
    evs_view mask; /* data NULL: none */
    double rtol, atol;
    bool equal_nan;
    bool screen; /* dense real numbers at scale 1: see math/primitives/tally.h */
    /* One ULP at magnitude x is 2^floor(log2(max(x, least_normal))) / ulps_per_binade. */
    double least_normal, ulps_per_binade;
    double scale; /* a power of two, of the differences before they are squared */
    int64_t tile_size, tiles;
    evs_tally *tallies;
    double *tile_sums;
    evs_findings *findings;
} evs_compare_task;

#endif
