/* What the rules' formulas share: their moments, and the two kinds of weight decay. */
#ifndef EVS_MATH_RULES_DESCENT_H
#define EVS_MATH_RULES_DESCENT_H

#include "math/rules/rule.h"
#include "simd/simd.h"

typedef struct evs_moments {
    vreal values[EVS_MAX_MOMENTS];
    int kept;     /* a bit for each; the others are zeros */
    vreal origin; /* in a reduce pass, if the schema has one */
    vreal scale;  /* 1 over the root of the mean of squares, if its row and its column give that */
    /* The update has been made, and is worked out again for a report: the moments stay, and the
     * formula starts from 0, so that it returns the change, unrounded. Always a constant. */
    bool replays;
} evs_moments;

/* A kernel makes this constant where it can, so a rule asks it rather than a coefficient. */
EVS_INLINE bool keeps(const evs_moments *moments, int i) {
    return moments->kept >> i & 1;
}

/* Returns the moment's new value. */
EVS_INLINE vreal advance(evs_moments *moments, int i, vreal next) {
    if (!moments->replays || !keeps(moments, i))
        moments->values[i] = next;
    return moments->values[i];
}

/* What the change of p is added to. */
EVS_INLINE vreal start_of(const evs_moments *moments, vreal p) {
    return moments->replays ? vsplat(0) : p;
}

/* g + wd p. With no decay the weight is left out, since 0 times an infinite one is NaN. */
EVS_INLINE vreal with_l2(real weight_decay, vreal p, vreal g) {
    return weight_decay == 0 ? g : vfma(vsplat(weight_decay), p, g);
}

/* p (1 - decay) - step_size direction. The two small terms are added first: 1 - decay itself
 * would round to 1 in f32 for a decay below 3e-8, and is off by 3% at 1e-6. */
EVS_INLINE vreal descend(const evs_moments *moments, vreal p, real decay, real step_size,
                         vreal direction) {
    if (decay == 0)
        return vfma(vsplat(-step_size), direction, start_of(moments, p));
    return start_of(moments, p) - vfma(vsplat(step_size), direction, decay * p);
}

/* With a cautious decay (Chen et al., 2025), only what the step also moves toward zero decays. */
EVS_INLINE vreal descend_with(real cautious, const evs_moments *moments, vreal p, real decay,
                              real step_size, vreal direction) {
    if (__builtin_expect(cautious == 0, true))
        return descend(moments, p, decay, step_size, direction);
    return start_of(moments, p) -
           vfma(vsplat(step_size), direction, vselect(direction * p < 0, vsplat(0), decay * p));
}

#endif
