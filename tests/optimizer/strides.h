/* Tensors of three dimensions in a set of layouts. */
#ifndef TESTS_STRIDES_H
#define TESTS_STRIDES_H

#include "support/harness.h"

typedef enum layout {
    ROW_MAJOR,
    TRANSPOSED,
    CHANNELS_LAST,
    COLUMN_SLICE,
    EVERY_OTHER,
    REVERSED,
    ROWS_FLIPPED,
    NUM_LAYOUTS
} layout;

static inline evs_tensor new_laid_out(evs_dtype dtype, dims shape, layout kind) {
    int64_t a = shape.of[0];
    int64_t b = shape.of[1];
    int64_t c = shape.of[2];
    const dims strides[NUM_LAYOUTS] = {
        [ROW_MAJOR] = DIMS(b * c, c, 1),           [TRANSPOSED] = DIMS(1, a, a * b),
        [CHANNELS_LAST] = DIMS(b * c, 1, b),       [COLUMN_SLICE] = DIMS(b * (c + 3), c + 3, 1),
        [EVERY_OTHER] = DIMS(2 * b * c, 2 * c, 2), [REVERSED] = DIMS(-b * c, -c, -1),
        [ROWS_FLIPPED] = DIMS(b * c, -c, 1)};
    return new_strided(dtype, shape, strides[kind]);
}

#endif
