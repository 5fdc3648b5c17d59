/* The stages of tasks/compare_task.h. */
#ifndef EVS_CPU_LOOPS_COMPARE_H
#define EVS_CPU_LOOPS_COMPARE_H

#include "cpu/loops/sum.h"
#include "math/primitives/tally.h"

EVS_INLINE double screen_as(const evs_compare_task *shared, evs_dtype actual, evs_dtype expected,
                            int64_t tile, evs_tally *tally) {
    const evs_compare_task task = *shared; /* a copy that no store can alias */
    const evs_operand a = make_operand(task.actual.data, NULL, actual);
    const evs_operand b = make_operand(task.expected.data, NULL, expected);
    const int64_t end = tile_end(&task, tile);
    _Alignas(64) double columns[EVS_SUM_COLUMNS] = {0};
    evs_screen screen = empty_screen();
    int64_t i = tile * task.tile_size;
    for (; i + LINE_ELEMENTS <= end; i += LINE_ELEMENTS) {
        prefetch(a, i, 2 * PREFETCH_BYTES);
        prefetch(b, i, 2 * PREFETCH_BYTES);
        double *column = columns + (uint64_t)i % EVS_SUM_COLUMNS;
        EVS_UNROLL
        for (int j = 0; j < LINE_ELEMENTS; j += LANES)
            vstore(column + j,
                   screen_pairs(&task, load(a, plain_place(i + j)), load(b, plain_place(i + j)),
                                &screen, vload(column + j)));
    }
    for (; i < end; i += LANES) {
        double *column = columns + i % EVS_SUM_COLUMNS;
        vstore(column, screen_pairs(&task, load(a, edge_place(i, end)), load(b, edge_place(i, end)),
                                    &screen, vload(column)));
    }
    *tally = screen_tally(&screen, tile);
    return fold_columns(columns);
}

/* Whether that was enough. */
static bool screen_tile(const evs_compare_task *task, int64_t tile) {
    const evs_dtype actual = task->actual.dtype;
    const evs_dtype expected = task->expected.dtype;
    evs_tally *tally = &task->tallies[tile];
    task->tile_sums[tile] = actual == EVS_F32 && expected == EVS_F32
                                ? screen_as(task, EVS_F32, EVS_F32, tile, tally)
                                : screen_as(task, actual, expected, tile, tally);
    if (!screening_suffices(task, tally, task->tile_sums[tile]))
        return false;
    evs_run run = {0, 0};
    for (int64_t i = tile * task->tile_size, end = tile_end(task, tile); task->mask.data && i < end;
         i++)
        write_mask(task, i, &run, true);
    return true;
}

static void compare_tile(const void *argument, int64_t tile) {
    const evs_compare_task *task = argument;
    if (task->screen && screen_tile(task, tile))
        return;
    _Alignas(64) double columns[EVS_SUM_COLUMNS] = {0};
    evs_tally tally = empty_tally(tile);
    evs_walk walk = {0};
    for (int64_t i = tile * task->tile_size, end = tile_end(task, tile); i < end; i++) {
        double *column = columns + (uint64_t)i % EVS_SUM_COLUMNS;
        *column = tally_element(task, i, &walk, &tally, *column);
    }
    task->tallies[tile] = tally;
    task->tile_sums[tile] = fold_columns(columns);
}

static void conclude_comparison(const void *argument, int64_t only_tile) {
    (void)only_tile;
    const evs_compare_task *task = argument;
    evs_findings *findings = task->findings;
    findings->sum_squares = fold_sums(task->tile_sums, task->tiles);
    findings->tally = empty_tally(0);
    for (int64_t tile = 0; tile < task->tiles; tile++)
        merge_tally(&findings->tally, &task->tallies[tile]);
    for (int kind = 0; kind < EVS_ERRORS; kind++) {
        const int64_t tile = findings->tally.tiles[kind];
        int64_t index = tile * task->tile_size;
        evs_walk walk = {0};
        while (index + 1 < tile_end(task, tile) && !has_largest_error(task, kind, index, &walk))
            index++;
        findings->indices[kind] = index;
    }
}

#endif
