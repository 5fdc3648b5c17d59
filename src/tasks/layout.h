/* Where the elements of a tensor lie, and how a list of tensors is cut into tiles of work. */
#ifndef EVS_TASKS_LAYOUT_H
#define EVS_TASKS_LAYOUT_H

#include "base/portable.h"

/* Dimensions from the innermost outward, merged where they can be. Dense data needs none. */
typedef struct evs_layout {
    int32_t ndim;
    int64_t shape[EVS_MAX_DIMS];
    int64_t strides[EVS_MAX_DIMS];
} evs_layout;

enum { EVS_DENSE = -1 }; /* in place of an index into a table of layouts */

typedef struct evs_operand {
    void *data;
    const evs_layout *layout; /* NULL: dense */
    evs_dtype dtype;
} evs_operand;

EVS_INLINE evs_operand make_operand(const void *data, const evs_layout *layout, evs_dtype dtype) {
    const evs_operand operand = {(void *)data, layout, dtype};
    return operand;
}

/* A whole tensor, small enough to travel as a kernel's argument. */
typedef struct evs_view {
    void *data;
    int64_t count;
    evs_dtype dtype;
    evs_layout layout; /* ndim 0: dense */
} evs_view;

EVS_INLINE evs_operand view_operand(const evs_view *view) {
    return make_operand(view->data, view->layout.ndim ? &view->layout : NULL, view->dtype);
}

/* Elements at an even distance from each other. */
typedef struct evs_run {
    int64_t offset, length;
} evs_run;

EVS_CALLED evs_run locate_run(const evs_layout *layout, int64_t index) {
    evs_run run = {0, layout->shape[0] - index % layout->shape[0]};
    for (int32_t d = 0; d < layout->ndim - 1; d++) {
        run.offset += index % layout->shape[d] * layout->strides[d];
        index /= layout->shape[d];
    }
    run.offset += index * layout->strides[layout->ndim - 1];
    return run;
}

/* The offset of element `index`. Calls that share a run, zeroed at first, must ask for
 * consecutive elements; they then divide once a row. */
EVS_INLINE int64_t next_offset(const evs_layout *layout, int64_t index, evs_run *run) {
    if (!layout)
        return index;
    if (run->length == 0)
        *run = locate_run(layout, index);
    else
        run->offset += layout->strides[0];
    run->length--;
    return run->offset;
}

/* No memory holds 2^31 tiles. */
typedef struct __attribute__((aligned(16))) evs_tile_span {
    int32_t first, end; /* tiles */
    int32_t item;       /* the tensor that they belong to */
    int32_t next;       /* the span after this one */
} evs_tile_span;

typedef struct evs_tiling {
    const evs_tile_span *spans;
    /* A copy of the span of every 2^hint_bits-th tile: a lookup is then mostly one load. */
    const evs_tile_span *hints;
    int64_t tiles, tile_size;
    int32_t hint_bits;
} evs_tiling;

enum { EVS_MAX_RANGES = 16 };

/* The part of a numbered list (of tiles, parameters or matrices) that one launch takes. It travels
 * as an argument, so no table has to be built for a bucket. */
typedef struct evs_ranges {
    int32_t count, total;
    struct {
        int32_t end;   /* among the launch's own numbers, which have no gaps */
        int32_t shift; /* from those to the list's */
    } ranges[EVS_MAX_RANGES];
} evs_ranges;

/* The launch's n-th, for n below the total. */
EVS_INLINE int64_t nth_in(const evs_ranges *all, int64_t n) {
    int32_t shift = all->ranges[0].shift;
    if (__builtin_expect((int32_t)n >= all->ranges[0].end, 0))
        for (int i = 0; (int32_t)n >= all->ranges[i].end; i++)
            shift = all->ranges[i + 1].shift;
    return (int32_t)n + shift;
}

typedef struct evs_tile {
    int64_t item, begin;
} evs_tile;

EVS_INLINE evs_tile find_tile(const evs_tiling *tiling, int64_t index) {
    evs_tile_span span = tiling->hints[(uint32_t)index >> tiling->hint_bits];
    while (span.end <= index)
        span = tiling->spans[span.next];
    const evs_tile tile = {span.item, (index - span.first) * tiling->tile_size};
    return tile;
}

#endif
