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

/* All but the loads and stores of the moments. The weight's update sees them unrounded. */
EVS_INLINE void advance(evs_work work, evs_place at, vreal *moments) {
    const real *c = coefficients(work);
    const vreal grad = load(gradient(work), at);
    const vreal weight = work.packs ? vsplat(0) : load_weight(work, at);
    const vreal g = grad * c[EVS_GRAD_SHIFT] * c[EVS_GRAD_FACTOR];
    const vreal p = rule_update(work.formula, c, weight, g, moments);
    if (work.packs)
        store(make_operand(work.direction, NULL, EVS_F32), at, p);
    else
        store_copy(work, at, store_weight(work, at, p));
    if (work.turn->zero_grad)
        store(gradient(work), at, vsplat(0));
}

EVS_INLINE void update_vector(evs_work work, evs_place at) {
    vreal moments[EVS_MAX_MOMENTS];
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        moments[i] = i < work.moments ? load_moment(work, i, at) : vsplat(0);
    advance(work, at, moments);
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        if (i < work.moments)
            store_moment(work, i, at, moments[i]);
}

#if EVS_REAL_BITS == 32

#include "math/codes.h"

/* This thread's part of one group of 8-bit moments. */
EVS_INLINE void update_group(evs_work work, evs_place first) {
    uint32_t offsets[EVS_MAX_MOMENTS];
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        offsets[i] =
            i < work.moments ? load_offset(work.job->data[EVS_SLOT_SCALES + i], first.index) : 0;

    vreal group[EVS_MAX_MOMENTS][GROUP_VECTORS];
    vbits noise[EVS_MAX_MOMENTS][GROUP_VECTORS];
    EVS_UNROLL_GROUP
    for (int k = 0; k < GROUP_VECTORS; k++) {
        const evs_place at = place_in_group(first, k);
        vreal moments[EVS_MAX_MOMENTS];
        EVS_UNROLL
        for (int i = 0; i < EVS_MAX_MOMENTS; i++)
            moments[i] =
                i < work.moments
                    ? load_codes(input(work, EVS_SLOT_MOMENT + i, code_dtype(i)), offsets[i], at)
                    : vsplat(0);
        advance(work, at, moments);
        EVS_UNROLL
        for (int i = 0; i < EVS_MAX_MOMENTS; i++) {
            group[i][k] = moments[i];
            noise[i][k] = draw_noise(work.noise, at.index, moment_noise(i));
        }
    }

    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        if (i < work.moments)
            store_codes(output(work, EVS_SLOT_MOMENT + i, code_dtype(i)),
                        output(work, EVS_SLOT_SCALES + i, EVS_I16).data, first, group[i], noise[i]);
}

#endif

/* The elements that update_span takes. */
EVS_INLINE int span_of(evs_format format) {
    return format.moments == EVS_MOMENTS_INT8 ? GROUP_VECTORS * LANES : LANES;
}

EVS_INLINE void update_span(evs_work work, evs_place first) {
#if EVS_REAL_BITS == 32
    if (work.format.moments == EVS_MOMENTS_INT8) {
        update_group(work, first);
        return;
    }
#endif
    update_vector(work, first);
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
    } else if (at.index % EVS_INT8_GROUP == 0) {
        move_element(to.data, at.index / EVS_INT8_GROUP, from.data, at.index / EVS_INT8_GROUP,
                     size);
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
