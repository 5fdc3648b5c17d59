/* The tasks that write one tensor: fill, convert, blend, add and random numbers. */
#ifndef EVS_TASKS_WRITE_TASK_H
#define EVS_TASKS_WRITE_TASK_H

#include "tasks/layout.h"

enum { EVS_PATTERN_BYTES = 16 };

typedef struct evs_fill_task {
    evs_view out;
    int32_t element_size;
    /* The value, repeated and rotated so that the byte at address a is pattern[a % 16]. */
    __attribute__((aligned(16))) uint8_t pattern[EVS_PATTERN_BYTES];
} evs_fill_task;

/* An evs_storage, with its elements numbered alike on both sides of a conversion. */
typedef struct evs_storage_view {
    evs_view values, extra;
    evs_weight_format format; /* unless the values are codes */
} evs_storage_view;

typedef struct evs_convert_task {
    evs_storage_view to, from;
    bool same_values; /* which stay */
} evs_convert_task;

/* weight += share (toward - weight), rounded to nearest. */
typedef struct evs_blend_task {
    evs_storage_view weight;
    evs_view toward;
    double share;
} evs_blend_task;

/* to = a + b, or a if b has no data, for the elements from `begin` to `to.count`. It is worked out
 * in f32, or in f64 if one of them has that type. */
typedef struct evs_add_task {
    evs_view to, a, b;
    int64_t begin;
    bool f64;
    /* If not 0, a's elements have this size and any type, and are only copied. */
    int32_t copied_size;
} evs_add_task;

typedef struct evs_random_task {
    evs_view out;
    uint64_t seed, offset;
    bool normal;
    /* A standard number x becomes shift + scale x. A uniform one is then doubled if `halved`
     * (the range would overflow), and kept within [least, most], which `out` can hold exactly. */
    double shift, scale, least, most;
    bool halved;
} evs_random_task;

#endif
