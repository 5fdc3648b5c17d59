/* The step over a few elements of one parameter: load, run the rule, round, store. */
#ifndef EVS_MATH_UPDATE_H
#define EVS_MATH_UPDATE_H

#include "math/rules.h"
#include "math/work.h"

EVS_INLINE void store_copy(evs_work work, evs_place at, vreal p) {
    /* The choice tells the compiler that a copy is always a half type. */
    if (work.format.outputs && work.job->data[EVS_SLOT_COPY])
        store(input(work, EVS_SLOT_COPY, work.job->copy_dtype == EVS_F16 ? EVS_F16 : EVS_BF16), at,
              p);
}

/* NOLINTBEGIN(bugprone-macro-parentheses): i is being declared */
#define EVS_EACH_MOMENT(i)                                                                         \
    EVS_UNROLL                                                                                     \
    for (int i = 0; (i) < EVS_MAX_MOMENTS; (i)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Neighbouring vectors, up to GROUP_VECTORS; with 8-bit moments, exactly this thread's part of a
 * group. They go through each phase together: one vector's whole chain of operations is too long
 * for a CPU to overlap with the next. The weight's update sees the moments unrounded. */
EVS_INLINE void update_vectors(evs_work work, evs_place first, int vectors) {
    const real *c = coefficients(work);
    vreal moments[EVS_MAX_MOMENTS][GROUP_VECTORS];
    vreal g[GROUP_VECTORS];
    vreal p[GROUP_VECTORS];
    EVS_EACH_MOMENT (i) {
        if (i < work.moments)
            load_moment(work, i, first, vectors, moments[i]);
        else
            EVS_EACH_VECTOR (k, vectors)
                moments[i][k] = vsplat(0);
    }
    EVS_EACH_VECTOR (k, vectors) {
        const vreal grad = load(gradient(work), place_in_group(first, k));
        p[k] = work.packs ? vsplat(0) : load_weight(work, place_in_group(first, k));
        g[k] = (first.plain ? grad : grad * c[EVS_GRAD_SHIFT]) * c[EVS_GRAD_FACTOR];
    }
    EVS_EACH_VECTOR (k, vectors) {
        evs_moments own;
        own.count = work.moments;
        EVS_EACH_MOMENT (i)
            own.values[i] = moments[i][k];
        p[k] = rule_update(work.formula, c, p[k], g[k], &own);
        EVS_EACH_MOMENT (i)
            moments[i][k] = own.values[i];
    }
    EVS_EACH_MOMENT (i) {
        if (i < work.moments)
            store_moment(work, i, first, vectors, moments[i], g);
    }
    EVS_EACH_VECTOR (k, vectors) {
        const evs_place at = place_in_group(first, k);
        if (work.packs)
            store(make_operand(work.direction, NULL, EVS_F32), at, p[k]);
        else
            store_copy(work, at, store_weight(work, at, p[k], g[k]));
    }
    if (work.turn->zero_grad)
        EVS_EACH_VECTOR (k, vectors)
            store(gradient(work), place_in_group(first, k), vsplat(0));
}

/* The fewest elements that can be updated, which update_span takes. */
EVS_INLINE int span_of(evs_format format) {
    return format.moments == EVS_MOMENTS_INT8 ? GROUP_VECTORS * LANES : LANES;
}

EVS_INLINE void update_span(evs_work work, evs_place first) {
    if (GROUP_VECTORS > 1 && work.format.moments == EVS_MOMENTS_INT8)
        update_vectors(work, first, GROUP_VECTORS);
    else
        update_vectors(work, first, 1);
}

/* Whether a parameter that isn't updated has anything written at all. */
EVS_INLINE bool passes_through(evs_work work) {
    return work.format.outputs || work.turn->zero_grad;
}

EVS_INLINE void pass_slot(evs_work work, int slot, evs_place at) {
    const evs_operand from = input(work, slot, REAL_DTYPE);
    const evs_operand to = output(work, slot, REAL_DTYPE);
    const int size = work.job->sizes[slot];
    if (slot == EVS_SLOT_STEP || to.data == from.data)
        return;
    if (is_elementwise(slot)) {
        evs_staging staging;
        stage(&staging, from, at, size);
        unstage(to, at, &staging, size);
    } else if (at.index % EVS_INT8_GROUP_SIZE == 0) {
        move_element(to.data, at.index / EVS_INT8_GROUP_SIZE, from.data,
                     at.index / EVS_INT8_GROUP_SIZE, size);
    }
}

/* No update: outputs and the copy get the unchanged values. */
EVS_INLINE void pass_vector(evs_work work, evs_place at) {
    if (work.format.outputs) {
        for (int slot = 0; slot < EVS_SLOT_OUT; slot++)
            pass_slot(work, slot, at);
        if (work.job->data[EVS_SLOT_COPY])
            store_copy(work, at, load_weight(work, at));
    }
    if (work.turn->zero_grad)
        store(gradient(work), at, vsplat(0));
}

#endif
