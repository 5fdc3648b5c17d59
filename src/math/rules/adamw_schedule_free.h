/* Schedule-Free AdamW (Defazio et al., 2024). z takes the steps, and x is its weighted average.
 * The weight is y = (1 - b1) z + b1 x in training, so x needs no memory:
 *   u = g / (sqrt(v / c2) + eps) + wd y;  w = t^r lr_max^weight_lr_power;  a = w / (sum of all w)
 *   y += a (z - y) - lr (1 - b1 (1 - a)) u;  z -= lr u */
#ifndef EVS_MATH_RULES_ADAMW_SCHEDULE_FREE_H
#define EVS_MATH_RULES_ADAMW_SCHEDULE_FREE_H

#include "math/elementary.h"
#include "math/rules/adam_family.h"

enum {
    SCHEDULE_FREE_BETA2,
    SCHEDULE_FREE_ONE_MINUS_BETA2,
    SCHEDULE_FREE_RSQRT_C2,
    SCHEDULE_FREE_EPS,
    SCHEDULE_FREE_L2,
    SCHEDULE_FREE_SHARE,
    SCHEDULE_FREE_Y_STEP,
    SCHEDULE_FREE_Z_STEP
};
enum { SCHEDULE_FREE_V, SCHEDULE_FREE_Z };
enum { SCHEDULE_FREE_LR_MAX, SCHEDULE_FREE_WEIGHT_SUM };

EVS_INLINE evs_schema adamw_schedule_free_schema(void) {
    evs_schema schema =
        new_schema("AdamWScheduleFree", ADAM_OPTIONS | EVS_OPTION(warmup_steps) | EVS_OPTION(r) |
                                            EVS_OPTION(weight_lr_power) | EVS_OPTION(train_mode));
    schema.moments[SCHEDULE_FREE_V] = EVS_MOMENT("exp_avg_sq", EVS_MEAN_OF_SQUARES);
    schema.moments[SCHEDULE_FREE_Z] = EVS_MOMENT("z", EVS_WEIGHT_LIKE);
    schema.numbers[SCHEDULE_FREE_LR_MAX] = "lr_max";
    schema.numbers[SCHEDULE_FREE_WEIGHT_SUM] = "weight_sum";
    return schema;
}

EVS_INLINE void adamw_schedule_free_prepare(const evs_hyper *hyper, evs_facts *facts, double *c) {
    const double t = (double)facts->t;
    const double lr = hyper->lr.value * (t < hyper->warmup_steps ? t / hyper->warmup_steps : 1);
    double *lr_max = &facts->numbers[SCHEDULE_FREE_LR_MAX];
    double *weight_sum = &facts->numbers[SCHEDULE_FREE_WEIGHT_SUM];
    *lr_max = fmax(*lr_max, lr);
    const double weight = portable_pow(t, hyper->r) * portable_pow(*lr_max, hyper->weight_lr_power);
    *weight_sum += weight;
    const double share = *weight_sum > 0 ? weight / *weight_sum : 0;
    c[SCHEDULE_FREE_BETA2] = hyper->beta2;
    c[SCHEDULE_FREE_ONE_MINUS_BETA2] = 1 - hyper->beta2;
    c[SCHEDULE_FREE_RSQRT_C2] = 1 / sqrt(bias_correction(hyper->beta2, facts->t));
    c[SCHEDULE_FREE_EPS] = hyper->eps;
    c[SCHEDULE_FREE_L2] = hyper->weight_decay;
    c[SCHEDULE_FREE_SHARE] = share;
    c[SCHEDULE_FREE_Y_STEP] = lr * (1 - hyper->beta1 * (1 - share));
    c[SCHEDULE_FREE_Z_STEP] = lr;
}

EVS_INLINE vreal adamw_schedule_free_update(const real *c, vreal y, vreal g, evs_moments *moments) {
    const vreal z = moments->values[SCHEDULE_FREE_Z];
    const vreal v = advance(moments, SCHEDULE_FREE_V,
                            vfma(c[SCHEDULE_FREE_ONE_MINUS_BETA2] * g, g,
                                 c[SCHEDULE_FREE_BETA2] * moments->values[SCHEDULE_FREE_V]));
    const vreal root =
        vfma(vsqrt(v), vsplat(c[SCHEDULE_FREE_RSQRT_C2]), vsplat(c[SCHEDULE_FREE_EPS]));
    const vreal u = with_l2(c[SCHEDULE_FREE_L2], y, g / root);
    advance(moments, SCHEDULE_FREE_Z, descend(moments, z, 0, c[SCHEDULE_FREE_Z_STEP], u));
    /* A replay works back to y - z as it was before the step. */
    const real a = c[SCHEDULE_FREE_SHARE];
    const vreal gap =
        moments->replays && a < 1
            ? (y - z + (c[SCHEDULE_FREE_Y_STEP] - c[SCHEDULE_FREE_Z_STEP]) * u) / vsplat(1 - a)
            : y - z;
    return start_of(moments, y) - vfma(vsplat(c[SCHEDULE_FREE_Y_STEP]), u, a * gap);
}

#endif
