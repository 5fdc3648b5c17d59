/* A reduce pass over a few elements of one parameter. tasks/reduce_order.h has the order. */
#ifndef EVS_MATH_STEP_REDUCE_H
#define EVS_MATH_STEP_REDUCE_H

#include "math/step/update.h"

typedef struct evs_sums {
    vreal values[EVS_MAX_SUMS];
} evs_sums;

/* Takes as many vectors as update_vectors, and adds the k-th's terms to sums[k]. */
EVS_INLINE void reduce_vectors(evs_param_view view, evs_rule reducer, evs_place first, int vectors,
                               evs_sums *sums) {
    vreal moments[EVS_MAX_MOMENTS][GROUP_VECTORS];
    evs_param_view read = view;
    EVS_EACH_MOMENT (i) {
        read.moments &= ~(!sums_read(reducer, EVS_SLOT_MOMENT + i) << i);
        fetch_moment(read, i, first, vectors, moments[i]);
    }
    EVS_EACH_VECTOR (k, vectors) {
        const evs_place at = place_in_group(first, k);
        const vreal g = load_grad(view, at);
        const vreal p = sums_read(reducer, EVS_SLOT_WEIGHT) ? load_weight(view, at) : vsplat(0);
        evs_moments own = moments_at(view, moments, first, k);
        if (sums_read(reducer, EVS_SLOT_ORIGIN))
            own.origin = load(origin_of(view), at);
        rule_reduce(reducer, coefficients(view), p, g, &own, sums[k].values);
    }
}

EVS_INLINE void store_tile_total(evs_param_view view, int64_t begin, int sum, real total) {
    const int64_t tiles = divide_up(view.desc->count, EVS_REDUCE_TILE);
    view.side->tile_sums[sum * tiles + begin / EVS_REDUCE_TILE] = total;
}

#endif
