/* Beside the matrix products these passes take little time, so one loop serves all formats. */
#ifndef EVS_CPU_LOOPS_MATRICES_H
#define EVS_CPU_LOOPS_MATRICES_H

#include "cpu/kernels.h"
#include "math/step/matrix_update.h"

static void matrix_tile(const void *argument, int64_t index) {
    const evs_matrix_task *task = argument;
    const evs_matrix_tile tile = find_matrix_tile(task, index);
    const evs_param_view view = piece_view(task, tile, EVS_VARIANT_STRIDED);
    const int64_t end = min_i64(tile.begin + task->tiling.tile_size, tile.piece->end);
    for (int64_t i = tile.begin; i < end;)
        i += run_stage(task, task->stage, tile, view, edge_place(i, end));
}

#if EVS_REAL_BITS == 32

#include "math/step/row_norms.h"

static void rescale_tile(const void *argument, int64_t index) {
    const evs_rescale_task *task = argument;
    const int64_t tiles = divide_up(task->count, EVS_CPU_TILE);
    const int64_t matrix = index / tiles;
    const int64_t begin = index % tiles * EVS_CPU_TILE;
    float factors[2];
    find_factors(task, matrix, begin == 0, factors);
    for (int64_t i = begin; i < min_i64(begin + EVS_CPU_TILE, task->count); i += LANES)
        store(batch_member(task->to, matrix), plain_place(i),
              rescaled(task, load(batch_member(task->from, matrix), plain_place(i)), i, factors));
}

static void normalise_rows(const void *argument, int64_t matrix) {
    const evs_rows_task *task = argument;
    for (int64_t row = matrix * task->rows; row < (matrix + 1) * task->rows; row++) {
        const vreal sums = add_squares_of_row(find_row(task, row), 0, 1);
        task->numbers[row] = 0;
        for (int lane = 0; lane < LANES; lane++)
            task->numbers[row] += sums[lane];
    }
    const double of_o = add_rows(task, matrix, 0, 1);
    const double of_n = advance_rows(task, matrix, of_o, 0, 1);
    task->factors[matrix] = find_row_factors(task, matrix, of_o, of_n, 0, 1);
    for (int64_t row = matrix * task->rows; row < (matrix + 1) * task->rows; row++)
        scale_row(find_row(task, row), task->numbers[row], 0, 1);
}

#endif
#endif
