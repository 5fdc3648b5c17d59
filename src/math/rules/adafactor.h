/* Adafactor (Shazeer and Stern, 2018), as PyTorch has it. A mean of squares moves by t^beta2_decay
 * toward g^2. A vector keeps one for each element, v. A matrix keeps one for each row and column:
 *   v = row column / max(mean of the rows, eps1);  u = g / max(sqrt(v), eps1)
 *   p = p (1 - lr wd) - max(eps2, RMS(p)) min(lr, 1 / sqrt(t)) u / max(1, RMS(u) / clip_threshold)
 * The formula also has what TransformersAdafactor adds: a term of the squares, and a momentum. */
#ifndef EVS_MATH_RULES_ADAFACTOR_H
#define EVS_MATH_RULES_ADAFACTOR_H

#include "math/elementary.h"
#include "math/rules/descent.h"

enum {
    ADAFACTOR_GAIN,
    ADAFACTOR_ADDED,
    ADAFACTOR_LEAST_MEAN,
    ADAFACTOR_MOST_SCALE,
    ADAFACTOR_STEP_SIZE,
    ADAFACTOR_DECAY,
    ADAFACTOR_BETA1,
    ADAFACTOR_ONE_MINUS_BETA1
};
enum { ADAFACTOR_V, ADAFACTOR_M };
enum { ADAFACTOR_SUM_P, ADAFACTOR_SUM_U, ADAFACTOR_SUMS };

#define ADAFACTOR_OPTIONS                                                                          \
    (EVS_OPTION(beta2_decay) | EVS_OPTION(eps1) | EVS_OPTION(eps2) | EVS_OPTION(clip_threshold))

EVS_INLINE evs_schema adafactor_schema(void) {
    evs_schema schema = new_schema("Adafactor", ADAFACTOR_OPTIONS);
    schema.moments[ADAFACTOR_V] = EVS_MOMENT("variance", EVS_MEAN_OF_SQUARES);
    schema.rows = "row_var";
    schema.columns = "col_var";
    schema.keeps_dims = true;
    return schema;
}

EVS_INLINE double adafactor_eps1(const evs_hyper *hyper, evs_dtype weight) {
    return hyper->eps1 >= 0     ? hyper->eps1
           : weight == EVS_F64  ? DBL_EPSILON
           : weight == EVS_F32  ? FLT_EPSILON
           : weight == EVS_BF16 ? 0x1p-7
                                : 0x1p-10;
}

/* Nothing is divided by less than `least`, nor by what the type no longer resolves. */
EVS_INLINE void adafactor_prepare_with(const evs_hyper *hyper, const evs_facts *facts, double least,
                                       double step_size, double *c) {
    const double least_normal = facts->weight == EVS_F64 ? DBL_MIN : FLT_MIN;
    c[ADAFACTOR_GAIN] = portable_pow((double)facts->t, hyper->beta2_decay);
    c[ADAFACTOR_LEAST_MEAN] = fmax(least, least_normal);
    c[ADAFACTOR_MOST_SCALE] = 1 / fmax(least, sqrt(least_normal));
    c[ADAFACTOR_STEP_SIZE] =
        step_size / fmax(1.0, root_mean(facts, ADAFACTOR_SUM_U) / hyper->clip_threshold);
}

EVS_INLINE void adafactor_prepare(const evs_hyper *hyper, const evs_facts *facts, double *c) {
    const double size = fmax(hyper->eps2, root_mean(facts, ADAFACTOR_SUM_P));
    adafactor_prepare_with(hyper, facts, adafactor_eps1(hyper, facts->weight),
                           size * fmin(hyper->lr.value, 1 / sqrt((double)facts->t)), c);
    c[ADAFACTOR_DECAY] = hyper->lr.value * hyper->weight_decay;
}

/* Of an element, a row or a column. */
EVS_INLINE vreal adafactor_advance(const real *c, vreal mean, vreal square) {
    return vfma(vsplat(c[ADAFACTOR_GAIN]), square + c[ADAFACTOR_ADDED] - mean, mean);
}

/* An element's scale is the product of these two, so it needs no division of its own. */
EVS_INLINE real adafactor_row_scale(real row) {
    return 1 / (real)sqrt(row);
}

EVS_INLINE real adafactor_column_scale(const real *c, real column, real mean_of_rows) {
    const real least = c[ADAFACTOR_LEAST_MEAN];
    const real ratio = (mean_of_rows < least ? least : mean_of_rows) / column;
    return (real)sqrt(ratio);
}

EVS_INLINE vreal adafactor_direction(const real *c, vreal g, evs_moments *moments) {
    const vreal v = moments->values[ADAFACTOR_V];
    vreal scale = moments->scale;
    if (keeps(moments, ADAFACTOR_V))
        scale = vsplat(1) / vsqrt(advance(moments, ADAFACTOR_V, adafactor_advance(c, v, g * g)));
    return g * vmin(scale, vsplat(c[ADAFACTOR_MOST_SCALE]));
}

EVS_INLINE void adafactor_reduce(const real *c, vreal p, vreal g, evs_moments *moments,
                                 vreal *sums) {
    const vreal u = adafactor_direction(c, g, moments);
    sums[ADAFACTOR_SUM_P] = vfma(p, p, sums[ADAFACTOR_SUM_P]);
    sums[ADAFACTOR_SUM_U] = vfma(u, u, sums[ADAFACTOR_SUM_U]);
}

EVS_INLINE vreal adafactor_update(const real *c, vreal p, vreal g, evs_moments *moments) {
    vreal step = c[ADAFACTOR_STEP_SIZE] * adafactor_direction(c, g, moments);
    const vreal m = moments->values[ADAFACTOR_M];
    if (keeps(moments, ADAFACTOR_M))
        step = advance(moments, ADAFACTOR_M,
                       vfma(vsplat(c[ADAFACTOR_BETA1]), m, c[ADAFACTOR_ONE_MINUS_BETA1] * step));
    return descend(moments, p, c[ADAFACTOR_DECAY], 1, step);
}

#endif
