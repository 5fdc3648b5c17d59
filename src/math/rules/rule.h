/* What an update rule is. Each file here defines, for its own NAME:
 *
 *   NAME_schema()                       its options and its state
 *   NAME_prepare(hyper, facts, c)       once a parameter and step: coefficients, in f64
 *   NAME_update(c, p, g, moments)       the formula over a vector; returns the new weight
 *
 * and has a line in list.h. The formula changes a moment through `advance`, and the weight through
 * `descend`, so that a report can run it again on the new state. Loads, stores, formats, clipping
 * and skipping aren't its job. A rule that needs sums over the tensor first also defines
 *
 *   NAME_reduce(c, p, g, moments, sums) adds a vector's terms, which are 0 where all inputs are
 *
 * It is then prepared twice: without the sums for that, and with them for the update. */
#ifndef EVS_MATH_RULES_RULE_H
#define EVS_MATH_RULES_RULE_H

#include "tasks/step_task.h"

/* It decides how a moment is rounded and encoded. */
typedef enum evs_moment_kind {
    EVS_NO_MOMENT,
    EVS_SIGNED_MEAN,
    EVS_MEAN_OF_SQUARES, /* never negative, and divided by */
    EVS_SLOW_MEAN,       /* signed, over so many steps that the noise of 8 bits would drown it */
    EVS_WEIGHT_LIKE      /* it starts as the weight, and is kept at least as exactly */
} evs_moment_kind;

/* It has the weight's shape. */
typedef struct evs_moment_spec {
    const char *name, *codes, *scales;
    evs_moment_kind kind;
    evs_options added_by;  /* one option, unless that is 0. With none, it is always there */
    evs_options starts_as; /* one option; with none, as zeros */
} evs_moment_spec;

EVS_INLINE evs_moment_spec moment_spec(const char *name, const char *codes, const char *scales,
                                       evs_moment_kind kind, evs_options added_by) {
    const evs_moment_spec spec = {name, codes, scales, kind, added_by, 0};
    return spec;
}

#define EVS_MOMENT_IF(option, name, kind)                                                          \
    moment_spec(name, name "_codes", name "_scales", kind, option)
#define EVS_MOMENT(name, kind) EVS_MOMENT_IF(0, name, kind)

typedef struct evs_schema {
    const char *title;
    evs_options options; /* beside those of every rule */
    evs_moment_spec moments[EVS_MAX_MOMENTS];
    /* The names of further state, or NULL. */
    const char *origin;         /* the first weight */
    const char *rows, *columns; /* a matrix has these in the place of the first moment */
    const char *numbers[EVS_MAX_NUMBERS];
    bool keeps_dims;  /* rows and columns have the weight's dimensions, one of them of size 1 */
    bool needs_range; /* its moments don't fit f16 */
    evs_options needs_f32;     /* one option, with which no rounded moment will do */
    evs_options whole_options; /* those that must be the same in all of its groups */
    /* Whether the state that a step leaves tells its update, so that a report needs no gradient.
     * That may hold only if one option is on, or only if one is off. */
    bool tells_update;
    evs_options tells_only_with, tells_only_without;
} evs_schema;

EVS_INLINE evs_schema new_schema(const char *title, evs_options options) {
    const evs_schema schema = {title,
                               options,
                               {{NULL, NULL, NULL, EVS_NO_MOMENT, 0, 0}},
                               NULL,
                               NULL,
                               NULL,
                               {NULL, NULL},
                               false,
                               false,
                               0,
                               0,
                               false,
                               0,
                               0};
    return schema;
}

/* What a rule is told of one parameter, beside its group's options. */
typedef struct evs_facts {
    int64_t t;
    evs_dtype weight;
    double numbers[EVS_MAX_NUMBERS]; /* of its state; the rule may change them */
    evs_distance distance;
    bool reduced; /* the last two are known */
    double sums[EVS_MAX_SUMS], count;
} evs_facts;

EVS_INLINE double root_mean(const evs_facts *facts, int sum) {
    return facts->count > 0 ? sqrt(facts->sums[sum] / facts->count) : 0;
}

/* A bit for each moment that it can have, or for each that it always has. */
EVS_INLINE int moment_bits(evs_schema schema, bool optional) {
    int bits = 0;
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++) {
        const bool always = !schema.moments[i].added_by && !(i == 0 && schema.rows);
        bits |= (schema.moments[i].kind != EVS_NO_MOMENT && (optional || always)) << i;
    }
    return bits;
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

/* How one moment is stored, in a parameter with these formats. */
EVS_INLINE evs_moment_format format_for(evs_moment_kind kind, evs_weight_format weights,
                                        evs_moment_format format) {
    if (kind == EVS_WEIGHT_LIKE)
        return weights == EVS_WEIGHTS_STOCHASTIC &&
                       (format == EVS_MOMENTS_BF16 || format == EVS_MOMENTS_INT8)
                   ? EVS_MOMENTS_BF16
                   : EVS_MOMENTS_F32;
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
