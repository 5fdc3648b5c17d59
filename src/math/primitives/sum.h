/* What the sum of squares of tasks/sum_task.h is on every device. Compiled in f64. */
#ifndef EVS_MATH_PRIMITIVES_SUM_H
#define EVS_MATH_PRIMITIVES_SUM_H

#include "math/storage/access.h"
#include "tasks/scalar.h"
#include "tasks/sum_task.h"

typedef struct evs_sum_tile {
    evs_operand from;
    int64_t begin, end;
    bool counted;
} evs_sum_tile;

EVS_INLINE evs_sum_tile find_sum_tile(const evs_sum_task *task, int64_t index) {
    const evs_tile tile = find_tile(&task->tiling, index);
    const evs_source source = task->sources[tile.item];
    const void *data = task->data[tile.item];
    const evs_sum_tile result = {
        make_operand(data, source.layout == EVS_DENSE ? NULL : task->layouts + source.layout,
                     source.dtype),
        tile.begin, data ? min_i64(tile.begin + task->tiling.tile_size, source.count) : tile.begin,
        source.counted};
    return result;
}

EVS_INLINE vreal add_square(vreal sum, vreal x) {
    return vfma(x, x, sum);
}

EVS_INLINE void store_tile_sum(const evs_sum_task *task, int64_t index, evs_sum_tile tile,
                               double sum) {
    task->tile_sums[index] = tile.counted ? sum : 0 * sum;
}

EVS_INLINE double plane_scale(int plane) {
    return plane == EVS_SUM_SHRUNK ? 0x1p-600 : plane == EVS_SUM_ENLARGED ? 0x1p600 : 1;
}

/* The plane in which numbers with this plain sum neither overflow nor lose digits. */
EVS_INLINE int safe_plane(bool rescale, double sum) {
    if (rescale && sum > 0x1p900)
        return EVS_SUM_SHRUNK;
    return rescale && sum < 0x1p-900 ? EVS_SUM_ENLARGED : EVS_SUM_PLAIN;
}

/* From the tile's sum in its safe plane. What overflows or underflows here doesn't matter: either
 * the total is taken in another plane, or larger tiles dwarf this one. */
EVS_INLINE void store_scaled_sums(const evs_sum_task *task, int64_t index, int safe, double sum) {
    for (int plane = EVS_SUM_SHRUNK; plane <= EVS_SUM_ENLARGED; plane++) {
        const double from = 1 / plane_scale(safe);
        const double to = plane_scale(plane);
        task->tile_sums[plane * task->tiling.tiles + index] =
            plane == safe ? sum : sum * from * from * to * to;
    }
}

typedef struct evs_tile_range {
    int64_t first, count;
} evs_tile_range;

EVS_INLINE evs_tile_range part_tiles(const evs_norm_task *task, int64_t part) {
    const int64_t first = part > 1 ? task->tile_ends[part - 2] : 0;
    const evs_tile_range range = {first, (part ? task->tile_ends[part - 1] : task->tiles) - first};
    return range;
}

EVS_INLINE void store_norm(const evs_norm_task *task, int64_t part, double plain_sum, int safe,
                           double safe_sum) {
    double *norm = part ? task->per_tensor + part - 1 : task->norm;
    const double value = sqrt(safe_sum) / plane_scale(safe);
    if (norm)
        *norm = value;
    if (part == 0 && task->rounded.data)
        store(task->rounded, edge_place(0, 1), vsplat(value));
    if (part == 0 && task->sum_squares)
        *task->sum_squares = plain_sum;
}

EVS_INLINE double add_tensor_column(const evs_fold_task *task, int64_t tensor, int column) {
    const int32_t end = task->first_tiles[tensor + 1];
    double sum = 0;
    for (int32_t i = task->first_tiles[tensor] + column; i < end; i += EVS_TENSOR_COLUMNS)
        sum += task->tile_sums[i];
    return sum;
}

EVS_INLINE void store_total(const evs_fold_task *task, double sum) {
    *task->result = read_scalar(task->found_inf) != 0 ? (double)INFINITY : sum;
    if (task->loss_scale)
        *task->loss_scale_copy = *task->loss_scale;
}

#endif
