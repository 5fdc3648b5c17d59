/* What the sum of squares of math/sum_task.h is on every device. Compiled in f64. */
#ifndef EVS_MATH_SUM_H
#define EVS_MATH_SUM_H

#include "math/access.h"
#include "math/scalar.h"
#include "math/sum_task.h"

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
        make_operand(data, source.layout < 0 ? NULL : task->layouts + source.layout, source.dtype),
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

EVS_INLINE void store_total(const evs_fold_task *task, double sum) {
    *task->result = read_scalar(task->found_inf) != 0 ? (double)INFINITY : sum;
    if (task->loss_scale)
        *task->loss_scale_copy = *task->loss_scale;
}

#endif
