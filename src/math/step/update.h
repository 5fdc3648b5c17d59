/* The step over a few elements of one parameter: load, run the rule, round, store. */
#ifndef EVS_MATH_STEP_UPDATE_H
#define EVS_MATH_STEP_UPDATE_H

#include "math/rules/list.h"
#include "math/step/lines.h"

EVS_INLINE void store_copy(evs_param_view view, evs_place at, vreal p) {
    /* The choice tells the compiler that a copy is always a half type. */
    if (view.format.outputs && view.desc->data[EVS_SLOT_COPY])
        store(input(view, EVS_SLOT_COPY, view.desc->copy_dtype == EVS_F16 ? EVS_F16 : EVS_BF16), at,
              p);
}

/* The new weight, and what follows it: its copy and its average. g only varies the noise. */
EVS_INLINE void finish_weight(evs_param_view view, evs_place at, vreal p, vreal g) {
    const vreal kept = store_weight(view, at, p, g);
    store_copy(view, at, kept);
    if (!view.desc->data[EVS_SLOT_AVERAGE])
        return;
    const vreal average = load(input(view, EVS_SLOT_AVERAGE, REAL_DTYPE), at);
    store(output(view, EVS_SLOT_AVERAGE, REAL_DTYPE), at,
          vfma(vsplat(coefficients(view)[EVS_AVERAGE_GAIN]), kept - average, average));
}

/* NOLINTBEGIN(bugprone-macro-parentheses): i is being declared */
#define EVS_EACH_MOMENT(i)                                                                         \
    EVS_UNROLL                                                                                     \
    for (int i = 0; (i) < EVS_MAX_MOMENTS; (i)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* One that the parameter lacks is zeros. */
EVS_INLINE void fetch_moment(evs_param_view view, int i, evs_place first, int vectors, vreal *x) {
    if (has_moment(view, i))
        load_moment(view, i, first, vectors, x);
    else
        EVS_EACH_VECTOR (k, vectors)
            x[k] = vsplat(0);
}

EVS_INLINE void zero_grad_if_asked(evs_param_view view, evs_place first, int vectors) {
    if (view.step->zero_grad)
        EVS_EACH_VECTOR (k, vectors)
            store(gradient(view), place_in_group(first, k), vsplat(0));
}

/* The k-th vector's, as a rule takes them. */
EVS_INLINE evs_moments moments_at(evs_param_view view, vreal (*moments)[GROUP_VECTORS],
                                  evs_place first, int k) {
    evs_moments own;
    own.kept = view.moments;
    EVS_EACH_MOMENT (i)
        own.values[i] = moments[i][k];
    own.origin = vsplat(0);
    own.replays = false;
    own.scale = has_lines(view) ? load_line_scales(view, place_in_group(first, k)) : vsplat(0);
    return own;
}

/* Neighbouring vectors, up to GROUP_VECTORS; with 8-bit moments, exactly this thread's part of a
 * group. They go through each phase together: one vector's whole chain of operations is too long
 * for a CPU to overlap with the next. The weight's update sees the moments unrounded. */
EVS_INLINE void update_vectors(evs_param_view view, evs_place first, int vectors) {
    vreal moments[EVS_MAX_MOMENTS][GROUP_VECTORS];
    vreal g[GROUP_VECTORS];
    vreal p[GROUP_VECTORS];
    EVS_EACH_MOMENT (i)
        fetch_moment(view, i, first, vectors, moments[i]);
    EVS_EACH_VECTOR (k, vectors) {
        g[k] = load_grad(view, place_in_group(first, k));
        p[k] = load_weight(view, place_in_group(first, k));
    }
    EVS_EACH_VECTOR (k, vectors) {
        evs_moments own = moments_at(view, moments, first, k);
        p[k] = rule_update(view.family, view.formula, coefficients(view), p[k], g[k], &own);
        EVS_EACH_MOMENT (i)
            moments[i][k] = own.values[i];
    }
    EVS_EACH_MOMENT (i) {
        if (has_moment(view, i))
            store_moment(view, i, first, vectors, moments[i], g);
    }
    EVS_EACH_VECTOR (k, vectors)
        finish_weight(view, place_in_group(first, k), p[k], g[k]);
    zero_grad_if_asked(view, first, vectors);
}

/* The fewest elements that can be updated, which update_span takes. */
EVS_INLINE int span_of(evs_format format) {
    return format.moments == EVS_MOMENTS_INT8 ? GROUP_VECTORS * LANES : LANES;
}

EVS_INLINE void update_span(evs_param_view view, evs_place first) {
    if (GROUP_VECTORS > 1 && view.format.moments == EVS_MOMENTS_INT8)
        update_vectors(view, first, GROUP_VECTORS);
    else
        update_vectors(view, first, 1);
}

/* Whether a parameter that isn't updated has anything written at all. */
EVS_INLINE bool passes_through(evs_param_view view) {
    return view.format.outputs || view.step->zero_grad;
}

EVS_INLINE void pass_slot(evs_param_view view, int slot, evs_place at) {
    const evs_operand from = input(view, slot, REAL_DTYPE);
    const evs_operand to = output(view, slot, REAL_DTYPE);
    const int size = view.desc->sizes[slot];
    if (slot == EVS_SLOT_STEP || to.data == from.data)
        return;
    if (is_elementwise(slot)) {
        copy_vector(to, from, at, size);
    } else if (at.index % EVS_INT8_GROUP_SIZE == 0) {
        move_element(to.data, at.index / EVS_INT8_GROUP_SIZE, from.data,
                     at.index / EVS_INT8_GROUP_SIZE, size);
    }
}

/* No update: outputs and the copy get the unchanged values. */
EVS_INLINE void pass_vector(evs_param_view view, evs_place at) {
    if (view.format.outputs) {
        for (int slot = 0; slot < EVS_SLOT_OUT; slot++)
            pass_slot(view, slot, at);
        if (view.desc->data[EVS_SLOT_COPY])
            store_copy(view, at, load_weight(view, at));
    }
    zero_grad_if_asked(view, at, 1);
}

#endif
