/* The reduce pass: sums over a tensor, or over its rows and columns, that a rule needs before it
 * can update any element. It writes nothing of the weight's shape. The order of the additions
 * depends on the tensor's shape alone, so every device gets the same bits. "In pairs" means that
 * neighbours are added, then neighbours among those sums, and so on.
 *
 * Over a tensor:
 *   TILES    A tile is rows of EVS_SUM_COLUMNS elements. Each column is added up from the first row
 *            to the last, and the columns in pairs. The tiles' sums are folded in f64, as a norm's.
 *
 * The squares of the gradient, over the lines of each matrix (the last two dimensions):
 *   PATCHES  A patch is a band of rows by a strip of EVS_SUM_COLUMNS columns. Along a row, the
 *            strip's segments are added to each other, and the result in pairs. Down a column, each
 *            of the band's shares is added up, and then the shares.
 *   ROWS     A row's parts are added in f64, and its state advances.
 *   TOTALS   Each matrix's new rows are folded.
 *   COLUMNS  As ROWS.
 * Small matrices, as of a convolution, skip PATCHES and TOTALS, and need no memory: each line is
 * added up from its elements. */
#ifndef EVS_TASKS_REDUCE_ORDER_H
#define EVS_TASKS_REDUCE_ORDER_H

#include "tasks/sum_task.h"

enum {
    EVS_MAX_SUMS = 4, /* over a tensor. Where shards share them, the count of elements follows */
    EVS_REDUCE_TILE = 16 * EVS_SUM_COLUMNS,
    EVS_SEGMENT = 128,   /* a warp's vectors */
    EVS_BAND_SHARES = 8, /* a block's warps */
    EVS_LINES_IN_TILE = 256
};

typedef struct evs_lines {
    int64_t matrices, rows, columns;
    double per_row, per_column; /* the inverses of those two */
    int32_t band;               /* its rows; 0 if the matrices are small */
    int32_t bands, strips;
    /* In the rule's precision: [strips][matrices][rows] and [matrices][bands][columns]. */
    void *row_parts, *column_parts;
    void *row_scales, *column_scales; /* their product is what a gradient is multiplied by */
    double *totals;
} evs_lines;

#endif
