/* What an update rule is. Each file in math/rules/ defines, for its own NAME:
 *
 *   NAME_traits()                       its name, state and options
 *   NAME_prepare(group, t, c)           once a parameter and step: coefficients, in f64
 *   NAME_update(c, p, g, moments)       the formula over a vector; returns the new weight
 *
 * and has a line in math/rules/list.h. Loads, stores, formats, clipping and skipping aren't its
 * job. */
#ifndef EVS_MATH_RULES_RULE_H
#define EVS_MATH_RULES_RULE_H

#include "tasks/step_task.h"

/* The options of evs_group that only some rules have. */
enum {
    EVS_HAS_BETAS = 1,
    EVS_HAS_EPS = 2,
    EVS_HAS_AMSGRAD = 4, /* which adds a moment */
    EVS_HAS_CORRECT_BIAS = 8,
    EVS_HAS_STEP_SIZE = 16,
    EVS_HAS_DECOUPLED_WEIGHT_DECAY = 32,
    EVS_HAS_MOMENTUM = 64, /* and nesterov. It adds a moment unless it is 0 */
    EVS_HAS_DAMPENING = 128,
    EVS_HAS_MATRICES = 256, /* Muon's: the update is a direction, yet to be orthogonalised */
    EVS_ADDING_A_MOMENT = EVS_HAS_AMSGRAD | EVS_HAS_MOMENTUM
};

typedef struct evs_moment_names {
    const char *values, *codes, *scales;
} evs_moment_names;

#define EVS_MOMENT(name)                                                                           \
    { name, name "_codes", name "_scales" }

/* The first moment has a sign. The others are means of squares: never negative, and divided by. */
typedef struct evs_rule_traits {
    const char *name;
    unsigned options;
    int moments; /* without one that an option adds */
    evs_moment_names moment_names[EVS_MAX_MOMENTS];
} evs_rule_traits;

EVS_INLINE evs_dtype code_dtype(int moment) {
    return moment == 0 ? EVS_I8 : EVS_U8;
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
