/* The sizes of the weights and of their last update. It only reads, and adds up each tile as a
 * reduce pass does, so every device gets the same bits. */
#ifndef EVS_TASKS_REPORT_TASK_H
#define EVS_TASKS_REPORT_TASK_H

#include "tasks/step_task.h"

enum {
    EVS_REPORT_WEIGHT, /* squares, as is the next */
    EVS_REPORT_UPDATE,
    EVS_REPORT_MOVED, /* counts, as is the next */
    EVS_REPORT_LOST,
    EVS_REPORT_SUMS
};

/* What only the host knows of a parameter. */
typedef struct evs_report_item {
    void *grad;           /* NULL unless its update can't be told without */
    float direction_size; /* of each element, in a matrix of Muon's that is fully orthogonal */
    uint8_t family;
    bool replays; /* its step's coefficients are those of the last step, and all else is there */
} evs_report_item;

/* Takes the parameters of one precision, among all tiles of the sum. */
typedef struct evs_report_task {
    evs_param_tables params;
    const evs_report_item *items;
    evs_tiling tiling;
    int64_t elements;
    double *tile_sums; /* [EVS_REPORT_SUMS][tiles] */
    bool f64;
} evs_report_task;

#endif
