#ifndef EVS_CPU_LOOPS_REPORT_H
#define EVS_CPU_LOOPS_REPORT_H

#include "cpu/loops/reduce.h"
#include "math/step/report.h"

EVS_INLINE void report_to_columns(evs_param_view view, evs_place first, int vectors,
                                  real direction_size, column_sums *columns, evs_sums *counts) {
    evs_sums squares[GROUP_VECTORS];
    load_columns(columns, first, vectors, squares);
    report_vectors(view, first, vectors, direction_size, squares, counts);
    store_columns(columns, first, vectors, squares, EVS_REPORT_MOVED);
}

/* Dense data, a group at a time. These two return where they stopped. */
EVS_INLINE int64_t report_groups(evs_param_view given, evs_variant variant, bool only_adam,
                                 real direction_size, int64_t begin, int64_t end,
                                 column_sums *columns, evs_sums *counts) {
    local_tables room;
    const evs_param_view view =
        plain_view(local_view(given, &room, variant, given.formula), variant, only_adam);
    evs_sums own = *counts;
    for (; begin + EVS_INT8_GROUP_SIZE <= end; begin += EVS_INT8_GROUP_SIZE) {
        prefetch_weight(view, begin);
        if (needs_grad(view))
            prefetch_floats(gradient(view), begin);
        EVS_EACH_MOMENT (i)
            prefetch_moment(view, i, begin);
        report_to_columns(view, plain_place(begin), GROUP_VECTORS, direction_size, columns, &own);
    }
    *counts = own;
    return begin;
}

EVS_CALLED int64_t report_plain(evs_param_view view, real direction_size, int64_t begin,
                                int64_t end, column_sums *columns, evs_sums *counts) {
#define EVS_CASE(variant, only_adam)                                                               \
    if (suits_loop(view, variant, only_adam))                                                      \
        return report_groups(view, variant, only_adam, direction_size, begin, end, columns, counts);
#if EVS_REAL_BITS == 32 && LANES > 1
    EVS_REPORT_LOOPS(EVS_CASE)
#endif
    EVS_CASE(EVS_VARIANT_DENSE, false)
#undef EVS_CASE
    return begin;
}

static void report_tile(const void *argument, int64_t index) {
    const evs_report_task *task = argument;
    const evs_tile tile = find_tile(&task->tiling, index);
    if (!takes_param(task, tile.item))
        return;
    const evs_report_item item = task->items[tile.item];
    evs_param_view view =
        view_of(&task->params, tile.item, EVS_VARIANT_STRIDED, (evs_rule)item.family);
    local_tables room = {*view.desc, *view.step};
    prepare_replay(&room.step, &room.desc, item);
    view.desc = &room.desc;
    view.step = &room.step;

    const int64_t end = min_i64(tile.begin + task->tiling.tile_size, view.desc->count);
    column_sums columns = {0};
    evs_sums counts = {0};
    int64_t i = view.step->plain
                    ? report_plain(view, item.direction_size, tile.begin, end, &columns, &counts)
                    : tile.begin;
    for (; i < end; i += span_of(view.format))
        if (view.format.moments == EVS_MOMENTS_INT8)
            report_to_columns(view, edge_place(i, end), GROUP_VECTORS, item.direction_size,
                              &columns, &counts);
        else
            report_to_columns(view, edge_place(i, end), 1, item.direction_size, &columns, &counts);
    for (int sum = EVS_REPORT_MOVED; sum < EVS_REPORT_SUMS; sum++)
        vstore(columns.of[sum], counts.values[sum]);
    for (int sum = 0; sum < EVS_REPORT_SUMS; sum++)
        task->tile_sums[sum * task->tiling.tiles + index] =
            add_in_pairs(columns.of[sum], EVS_SUM_COLUMNS);
}

#endif
