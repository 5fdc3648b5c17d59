/* Beside the matrix products these passes take little time, so one loop serves all formats. */
#ifndef EVS_CPU_LOOPS_MATRICES_H
#define EVS_CPU_LOOPS_MATRICES_H

#include "cpu/kernels.h"
#include "math/step/matrix_update.h"

static void matrix_tile(const void *argument, int64_t index) {
    const evs_matrix_task *task = argument;
    const evs_tile tile = find_tile(&task->update.tiling, task->first_tile + index);
    const evs_piece *piece = &task->pieces[tile.item];
    const evs_param_view view = piece_view(task, EVS_VARIANT_STRIDED, tile.item);
    const int64_t begin = piece->begin + tile.begin;
    const int64_t end = min_i64(begin + task->update.tiling.tile_size, piece->end);
    for (int64_t i = begin; i < end;)
        i += run_stage(task, task->stage, view, tile.item, edge_place(i, end));
}

#if EVS_REAL_BITS == 32

#include "math/step/rescale.h"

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

#endif
#endif
