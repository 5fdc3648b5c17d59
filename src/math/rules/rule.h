/* What an update rule is. Each file here defines, for its own NAME:
 *
 *   NAME_schema()                       its options and its state
 *   NAME_prepare(hyper, t, c)           once a parameter and step: coefficients, in f64
 *   NAME_update(c, p, g, moments)       the formula over a vector; returns the new weight
 *
 * and has a line in list.h. Loads, stores, formats, clipping and skipping aren't its job. */
#ifndef EVS_MATH_RULES_RULE_H
#define EVS_MATH_RULES_RULE_H

#include "tasks/step_task.h"

/* It decides how a moment is rounded and encoded. */
typedef enum evs_moment_kind {
    EVS_NO_MOMENT,
    EVS_SIGNED_MEAN,
    EVS_MEAN_OF_SQUARES, /* never negative, and divided by */
    EVS_SLOW_MEAN        /* signed, over so many steps that the noise of 8 bits would drown it */
} evs_moment_kind;

/* It has the weight's shape, and starts as zeros. */
typedef struct evs_moment_spec {
    const char *name, *codes, *scales;
    evs_moment_kind kind;
    evs_options added_by; /* one option, unless that is 0. With none, it is always there */
} evs_moment_spec;

#define EVS_MOMENT_IF(options, name, kind)                                                         \
    { name, name "_codes", name "_scales", kind, options }
#define EVS_MOMENT(name, kind) EVS_MOMENT_IF(0, name, kind)

typedef struct evs_schema {
    const char *title;
    evs_options options;                      /* beside those of every rule */
    evs_moment_spec moments[EVS_MAX_MOMENTS]; /* one that an option adds comes last */
} evs_schema;

/* With every option on, or with none. */
EVS_INLINE int count_moments(evs_schema schema, bool added) {
    int count = 0;
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        count += schema.moments[i].kind != EVS_NO_MOMENT && (added || !schema.moments[i].added_by);
    return count;
}

/* Four bits for each moment: all of a schema that a kernel carries around. */
typedef uint32_t evs_moment_kinds;

EVS_INLINE evs_moment_kinds pack_kinds(evs_schema schema) {
    evs_moment_kinds kinds = 0;
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        kinds |= (evs_moment_kinds)schema.moments[i].kind << 4 * i;
    return kinds;
}

EVS_INLINE evs_moment_kind kind_of(evs_moment_kinds kinds, int moment) {
    return (evs_moment_kind)(kinds >> 4 * moment & 15);
}

/* How one moment is stored, in a parameter with this format. */
EVS_INLINE evs_moment_format format_for(evs_moment_kind kind, evs_moment_format format) {
    return kind == EVS_SLOW_MEAN && format == EVS_MOMENTS_INT8 ? EVS_MOMENTS_BF16 : format;
}

/* Of one that has no codes. */
EVS_INLINE evs_dtype moment_dtype(evs_moment_format format, evs_dtype full) {
    return format == EVS_MOMENTS_BF16 ? EVS_BF16 : format == EVS_MOMENTS_F16 ? EVS_F16 : full;
}

EVS_INLINE evs_dtype code_dtype(evs_moment_kind kind) {
    return kind == EVS_MEAN_OF_SQUARES ? EVS_U8 : EVS_I8;
}

/* 1 - beta^t, by squaring. It works on the complements throughout, so nothing cancels when beta
 * is near 1, and it uses only operations that give the same bits on every device. */
EVS_INLINE double bias_correction(double beta, int64_t t) {
    double result = 0;
    double square = 1 - beta;
    for (; t > 0; t >>= 1) {
        if (t & 1)
            result = fma(square, 1 - result, result);
        square = fma(square, 1 - square, square);
    }
    return result;
}

#endif
