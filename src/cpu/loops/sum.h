/* Sums of squares, in the order that math/sum_task.h lays down. */
#ifndef EVS_CPU_LOOPS_SUM_H
#define EVS_CPU_LOOPS_SUM_H

#include "cpu/loops/prefetch.h"
#include "math/sum.h"

static double fold_columns(double *columns) {
    for (int half = EVS_SUM_COLUMNS / 2; half >= LANES; half /= 2)
        for (int j = 0; j < half; j += LANES)
            vstore(columns + j, vload(columns + j) + vload(columns + j + half));
    for (int half = LANES / 2; half >= 1; half /= 2)
        for (int j = 0; j < half; j++)
            columns[j] += columns[j + half];
    return columns[0];
}

/* Several rows at a time: more loads are in flight, and fewer sums go back to the cache. Returns
 * where it stopped. */
EVS_INLINE int64_t add_plain_rows(double *columns, const void *data, evs_dtype dtype, int64_t begin,
                                  int64_t end) {
    enum { ROWS = 4, STRIDE = ROWS * EVS_SUM_COLUMNS, LINE = 16 };
    const evs_operand from = make_operand(data, NULL, dtype);
    for (; begin + STRIDE <= end; begin += STRIDE)
        for (int64_t line = 0; line < EVS_SUM_COLUMNS; line += LINE) {
            EVS_UNROLL
            for (int64_t row = 0; row < STRIDE; row += EVS_SUM_COLUMNS)
                prefetch(from, begin + STRIDE + row + line, 0);
            EVS_UNROLL
            for (int64_t j = line; j < line + LINE; j += LANES) {
                vreal sum = vload(columns + j);
                EVS_UNROLL
                for (int64_t row = 0; row < STRIDE; row += EVS_SUM_COLUMNS)
                    sum = add_square(sum, load(from, plain_place(begin + row + j)));
                vstore(columns + j, sum);
            }
        }
    return begin;
}

static int64_t add_rows_by_dtype(double *columns, evs_operand from, int64_t begin, int64_t end) {
    switch (from.dtype) {
    case EVS_F16:
        return add_plain_rows(columns, from.data, EVS_F16, begin, end);
    case EVS_BF16:
        return add_plain_rows(columns, from.data, EVS_BF16, begin, end);
    case EVS_F32:
        return add_plain_rows(columns, from.data, EVS_F32, begin, end);
    default:
        return add_plain_rows(columns, from.data, EVS_F64, begin, end);
    }
}

static double sum_range(evs_sum_tile tile, double scale) {
    _Alignas(64) double columns[EVS_SUM_COLUMNS] = {0};
    int64_t i = tile.begin;
    if (!tile.from.layout && scale == 1)
        i = add_rows_by_dtype(columns, tile.from, i, tile.end);
    for (; i < tile.end; i += LANES) {
        double *column = columns + i % EVS_SUM_COLUMNS;
        vstore(column, add_square(vload(column), load(tile.from, edge_place(i, tile.end)) * scale));
    }
    return fold_columns(columns);
}

static void sum_tile(const void *argument, int64_t index) {
    const evs_sum_task *task = argument;
    const evs_sum_tile tile = find_sum_tile(task, index);
    const double sum = sum_range(tile, 1);
    store_tile_sum(task, index, tile, sum);
    const int safe = safe_plane(task->rescale, sum);
    if (task->rescale)
        store_scaled_sums(task, index, safe, safe ? sum_range(tile, plane_scale(safe)) : sum);
}

static double fold_sums(const double *sums, int64_t count) {
    _Alignas(64) double columns[EVS_SUM_COLUMNS] = {0};
    for (int64_t i = 0; i < count; i++)
        columns[i % EVS_SUM_COLUMNS] += sums[i];
    return fold_columns(columns);
}

static void fold_all(const void *argument, int64_t only_tile) {
    (void)only_tile;
    const evs_fold_task *task = argument;
    store_total(task, fold_sums(task->tile_sums, task->tiles));
}

static void norm_part(const void *argument, int64_t part) {
    const evs_norm_task *task = argument;
    const evs_tile_range range = part_tiles(task, part);
    const double *sums = task->tile_sums + range.first;
    const double sum = fold_sums(sums, range.count);
    const int safe = safe_plane(task->rescale, sum);
    store_norm(task, part, sum, safe,
               safe ? fold_sums(sums + safe * task->tiles, range.count) : sum);
}

#endif
