/* Sums of squares, in the order that tasks/sum_task.h lays down. */
#ifndef EVS_CPU_LOOPS_SUM_H
#define EVS_CPU_LOOPS_SUM_H

#include "cpu/loops/fold.h"
#include "cpu/loops/prefetch.h"
#include "math/primitives/sum.h"
#include "math/step/spikes.h"

/* A tile on its way to a sum. */
typedef struct stream {
    _Alignas(64) double columns[EVS_SUM_COLUMNS];
    evs_sum_tile rest;
} stream;

static int64_t plain_rows(const stream *s) {
    return s->rest.from.layout ? 0 : (s->rest.end - s->rest.begin) / EVS_SUM_COLUMNS;
}

EVS_INLINE void add_rows_as(stream *streams, int count, evs_dtype dtype, int64_t rows) {
    enum { LINE = 16 };
    evs_operand from[2];
    for (int i = 0; i < count; i++) {
        from[i] =
            make_operand(dense_address(streams[i].rest.from, streams[i].rest.begin), NULL, dtype);
        streams[i].rest.begin += rows * EVS_SUM_COLUMNS;
    }
    for (int64_t line = 0; line < rows * EVS_SUM_COLUMNS; line += LINE) {
        EVS_UNROLL
        for (int i = 0; i < count; i++) {
            double *columns = streams[i].columns + (uint64_t)line % EVS_SUM_COLUMNS;
            prefetch(from[i], line, PREFETCH_BYTES);
            EVS_UNROLL
            for (int j = 0; j < LINE; j += LANES)
                vstore(columns + j,
                       add_square(vload(columns + j), load(from[i], plain_place(line + j))));
        }
    }
}

/* The next rows of one or two dense tiles of one type. */
EVS_INLINE void add_rows(stream *streams, int count, int64_t rows) {
    const evs_dtype dtype = streams->rest.from.dtype;
    if (rows == 0)
        return;
    if (dtype == EVS_F16)
        add_rows_as(streams, count, EVS_F16, rows);
    else if (dtype == EVS_BF16)
        add_rows_as(streams, count, EVS_BF16, rows);
    else if (dtype == EVS_F32)
        add_rows_as(streams, count, EVS_F32, rows);
    else
        add_rows_as(streams, count, EVS_F64, rows);
}

static double finish_stream(stream *s, double scale) {
    if (scale == 1)
        add_rows(s, 1, plain_rows(s));
    for (int64_t i = s->rest.begin; i < s->rest.end; i += LANES) {
        double *column = s->columns + i % EVS_SUM_COLUMNS;
        const vreal x = load(s->rest.from, edge_place(i, s->rest.end));
        vstore(column, add_square(vload(column), x * scale));
    }
    return fold_columns(s->columns);
}

static void start_stream(stream *s, const evs_sum_task *task, int64_t tile) {
    memset(s->columns, 0, sizeof s->columns);
    s->rest = find_sum_tile(task, tile);
}

static void finish_tile(const evs_sum_task *task, int64_t tile, stream *s) {
    double sum = finish_stream(s, 1);
    store_tile_sum(task, tile, s->rest, sum);
    const int safe = safe_plane(task->rescale, sum);
    if (safe) {
        start_stream(s, task, tile);
        sum = finish_stream(s, plane_scale(safe));
    }
    if (task->rescale)
        store_scaled_sums(task, tile, safe, sum);
}

/* A tile of the list's first half, and its partner in the second: a core reads two distant streams
 * a tenth faster than one. */
static void sum_tile_pair(const void *argument, int64_t n) {
    const evs_sum_task *task = argument;
    stream streams[2];
    int64_t tiles[2];
    int count = 0;
    for (; n < task->tiles.total; n += (task->tiles.total + 1) / 2) {
        tiles[count] = nth_in(&task->tiles, n);
        const evs_sum_tile tile = find_sum_tile(task, tiles[count]);
        if (tile.begin < tile.end) {
            start_stream(&streams[count], task, tiles[count]);
            count++;
        } else {
            task->tile_sums[tiles[count]] = 0; /* it has no data */
        }
    }
    if (count == 2 && streams[0].rest.from.dtype == streams[1].rest.from.dtype)
        add_rows(streams, 2, min_i64(plain_rows(&streams[0]), plain_rows(&streams[1])));
    while (count-- > 0)
        finish_tile(task, tiles[count], &streams[count]);
}

static double fold_tensor(const evs_fold_task *task, int64_t tensor) {
    if (task->first_tiles[tensor + 1] - task->first_tiles[tensor] <= 1)
        return add_tensor_column(task, tensor, 0);
    double columns[EVS_TENSOR_COLUMNS];
    for (int column = 0; column < EVS_TENSOR_COLUMNS; column++)
        columns[column] = add_tensor_column(task, tensor, column);
    return fold_halves(columns, EVS_TENSOR_COLUMNS);
}

static void fold_all(const void *argument, int64_t only_tile) {
    (void)only_tile;
    const evs_fold_task *task = argument;
    if (task->result)
        store_total(task, fold_sums(task->tile_sums, task->tiles));
    for (int64_t n = 0; n < task->tensors.total; n++) {
        const int64_t tensor = nth_in(&task->tensors, n);
        task->journal.sums[tensor] = fold_tensor(task, tensor);
    }
    if (task->spikes.deviations != 0)
        task->journal.head->spike_limit = find_spike_limit(task->spikes);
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
