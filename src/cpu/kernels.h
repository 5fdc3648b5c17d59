/* The loops that are compiled once for each instruction set and precision. */
#ifndef EVS_CPU_KERNELS_H
#define EVS_CPU_KERNELS_H

#include <stdint.h>

#include "tasks/layout.h"

/* Elements in a tile of the tasks that have no tiling of their own. */
enum { EVS_CPU_TILE = 1 << 14 };

/* Does one tile of a task. */
typedef void evs_tile_fn(const void *task, int64_t tile);

typedef struct evs_f32_kernels {
    evs_tile_fn *update, *reduce, *report, *blend, *add, *matrix_stage, *random, *fill, *convert,
        *rescale, *normalise_rows;
    void (*cast)(evs_operand to, evs_operand from, int64_t begin, int64_t end);
} evs_f32_kernels;

typedef struct evs_f64_kernels {
    evs_tile_fn *update, *reduce, *report, *blend, *add, *matrix_stage, *random, *prepare,
        *conclude, *sum_pair, *fold, *norm, *checksum, *compare, *conclude_comparison;
} evs_f64_kernels;

extern const evs_f32_kernels evs_scalar_f32, evs_avx2_f32, evs_avx512_f32, evs_neon_f32;
extern const evs_f64_kernels evs_scalar_f64, evs_avx2_f64, evs_avx512_f64, evs_neon_f64;

#endif
