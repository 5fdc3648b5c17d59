/* The stages of a reduce pass, in the order that tasks/reduce_order.h lays down. */
#ifndef EVS_CPU_LOOPS_REDUCE_H
#define EVS_CPU_LOOPS_REDUCE_H

#include "cpu/loops/fold.h"
#include "cpu/loops/update.h"
#include "math/step/reduce.h"

typedef struct column_sums {
    _Alignas(64) real of[EVS_MAX_SUMS][EVS_SUM_COLUMNS];
} column_sums;

EVS_INLINE void add_neighbours(real *restrict sums, const real *restrict numbers, int count) {
    for (ptrdiff_t i = 0; i < count; i++)
        sums[i] = numbers[2 * i] + numbers[2 * i + 1];
}

/* It overwrites them. Their count is a power of two, and constant, so that the compiler makes
 * vectors of these loops. */
EVS_INLINE real add_in_pairs(real *numbers, int count) {
    _Alignas(64) real other[EVS_SUM_COLUMNS / 2];
    add_neighbours(other, numbers, count / 2);
    EVS_UNROLL
    for (int level = 2; count >> level; level++)
        add_neighbours(level % 2 ? other : numbers, level % 2 ? numbers : other, count >> level);
    return __builtin_ctz((unsigned)count) % 2 ? other[0] : numbers[0];
}

EVS_INLINE real *columns_at(column_sums *columns, int sum, evs_place first, int k) {
    return columns->of[sum] + (size_t)first.index % EVS_SUM_COLUMNS + (size_t)k * LANES;
}

EVS_INLINE void load_columns(column_sums *columns, evs_place first, int vectors, evs_sums *sums) {
    EVS_EACH_VECTOR (k, vectors) {
        EVS_UNROLL
        for (int i = 0; i < EVS_MAX_SUMS; i++)
            sums[k].values[i] = vload(columns_at(columns, i, first, k));
    }
}

EVS_INLINE void store_columns(column_sums *columns, evs_place first, int vectors,
                              const evs_sums *sums, int count) {
    EVS_EACH_VECTOR (k, vectors) {
        EVS_UNROLL
        for (int i = 0; i < EVS_MAX_SUMS; i++)
            if (i < count)
                vstore(columns_at(columns, i, first, k), sums[k].values[i]);
    }
}

EVS_INLINE void add_to_columns(evs_param_view view, evs_rule reducer, evs_place first, int vectors,
                               column_sums *columns) {
    evs_sums sums[GROUP_VECTORS];
    load_columns(columns, first, vectors, sums);
    reduce_vectors(view, reducer, first, vectors, sums);
    store_columns(columns, first, vectors, sums, count_sums(reducer));
}

/* Dense data, a group at a time. Returns where it stopped. */
EVS_INLINE int64_t reduce_groups(evs_param_view view, evs_variant variant, evs_rule reducer,
                                 int64_t begin, int64_t end, column_sums *columns) {
    local_tables room;
    const evs_param_view local = local_view(view, &room, variant, formula_of(reducer));
    for (; begin + EVS_INT8_GROUP_SIZE <= end; begin += EVS_INT8_GROUP_SIZE) {
        prefetch_floats(gradient(local), begin);
        if (sums_read(reducer, EVS_SLOT_WEIGHT))
            prefetch_weight(local, begin);
        if (sums_read(reducer, EVS_SLOT_ORIGIN))
            prefetch_floats(origin_of(local), begin);
        EVS_EACH_MOMENT (i) {
            if (sums_read(reducer, EVS_SLOT_MOMENT + i))
                prefetch_moment(local, i, begin);
        }
        add_to_columns(local, reducer, plain_place(begin), GROUP_VECTORS, columns);
    }
    return begin;
}

/* f32 has a loop for each rule, and all other dense formats share one. */
EVS_CALLED int64_t reduce_dense(const evs_update_task *task, evs_param_view view, int64_t begin,
                                int64_t end, column_sums *columns) {
#if EVS_REAL_BITS == 32 && LANES > 1
#define EVS_CASE(value, name, sums, reads)                                                         \
    if (task->family == (value) && task->variant <= EVS_VARIANT_F32_BARE)                          \
        return reduce_groups(view, EVS_VARIANT_F32, value, begin, end, columns);
    EVS_REDUCERS(EVS_CASE)
#undef EVS_CASE
#endif
    return reduce_groups(view, EVS_VARIANT_DENSE, task->family, begin, end, columns);
}

static void reduce_elements(const evs_update_task *task, evs_param_view view, int64_t begin) {
    const int64_t end = min_i64(begin + EVS_REDUCE_TILE, view.desc->count);
    column_sums columns = {0};
    int64_t i = view.step->plain && !view.desc->format.strided
                    ? reduce_dense(task, view, begin, end, &columns)
                    : begin;
    for (; i < end; i += span_of(view.format))
        if (view.format.moments == EVS_MOMENTS_INT8)
            add_to_columns(view, task->family, edge_place(i, end), GROUP_VECTORS, &columns);
        else
            add_to_columns(view, task->family, edge_place(i, end), 1, &columns);
    for (int sum = 0; sum < count_sums(task->family); sum++)
        store_tile_total(view, begin, sum, add_in_pairs(columns.of[sum], EVS_SUM_COLUMNS));
}

/* Adds the squares of one row of a patch to `down`, and returns their sum. */
EVS_INLINE real add_row(evs_param_view view, int64_t first, int width, bool plain, real *down) {
    _Alignas(64) real along[EVS_SEGMENT] = {0};
    for (int j = 0; j < width; j += LANES) {
        if (plain)
            prefetch(gradient(view), first + j, 2 * PREFETCH_BYTES);
        const vreal x =
            load_grad(view, plain ? plain_place(first + j) : edge_place(first + j, first + width));
        real *segment = along + (unsigned)j % EVS_SEGMENT;
        vstore(segment, vfma(x, x, vload(segment)));
        vstore(down + j, vfma(x, x, vload(down + j)));
    }
    return add_in_pairs(along, EVS_SEGMENT);
}

static real add_any_row(evs_param_view view, int64_t first, int width, real *down) {
    if (!has_plain_patches(view))
        return add_row(view, first, width, false, down);
    return view.format.grad == EVS_F32
               ? add_row(with_dense_grad(view, EVS_F32), first, width, true, down)
               : add_row(with_dense_grad(view, view.format.grad), first, width, true, down);
}

static void sum_patch(evs_param_view view, int64_t number) {
    const evs_lines *lines = &view.side->lines;
    const evs_patch patch = find_patch(lines, number);
    const int share = lines->band / EVS_BAND_SHARES;
    _Alignas(64) real columns[EVS_SUM_COLUMNS] = {0};
    for (int first = 0; first < patch.rows; first += share) {
        _Alignas(64) real down[EVS_SUM_COLUMNS] = {0};
        for (int row = first; row < first + share && row < patch.rows; row++)
            patch.row_parts[row] =
                add_any_row(view, patch.first + row * lines->columns, patch.width, down);
        for (int j = 0; j < patch.width; j += LANES)
            vstore(columns + j, vload(columns + j) + vload(down + j));
    }
    memcpy(patch.column_parts, columns, (size_t)patch.width * sizeof(real));
}

static void total_rows(evs_param_view view, int64_t matrix) {
    const int64_t count = view.side->lines.rows;
    row_totals(view.side)[matrix] =
        view.step->update ? fold_sums(line_state(view.side, EVS_SLOT_ROWS) + matrix * count, count)
                          : 0;
}

static void reduce_tile(const void *argument, int64_t index) {
    const evs_update_task *task = argument;
    const evs_tile tile = find_tile(&task->tiling, nth_in(&task->tiles, index));
    const evs_param_view view =
        view_of(&task->params, tile.item, task->variant, family_of(task->family));
    if (task->stage == EVS_STAGE_TILES && view.step->update)
        reduce_elements(task, view, tile.begin);
    if (task->stage == EVS_STAGE_PATCHES && view.step->update)
        sum_patch(view, tile.begin);
    if (task->stage == EVS_STAGE_TOTALS)
        total_rows(view, tile.begin);
    for (int i = 0; task->stage == EVS_STAGE_ROWS && i < EVS_LINES_IN_TILE; i++)
        run_row(view, tile.begin + i, task->shares);
    for (int i = 0; task->stage == EVS_STAGE_COLUMNS && i < EVS_LINES_IN_TILE; i++)
        run_column(view, tile.begin + i, task->shares);
}

#endif
