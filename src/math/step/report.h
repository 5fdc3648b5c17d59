/* A report over a few elements of one parameter: its rule runs again, on the state that it left. */
#ifndef EVS_MATH_STEP_REPORT_H
#define EVS_MATH_STEP_REPORT_H

#include "math/step/prepare.h"
#include "math/step/reduce.h"
#include "tasks/report_task.h"

/* The formats in which Adam's formula has a loop of its own. The rest of its family shares one. */
#define EVS_REPORT_VARIANTS(X)                                                                     \
    X(EVS_VARIANT_F32)                                                                             \
    X(EVS_VARIANT_BF16_MASTER)                                                                     \
    X(EVS_VARIANT_SPLIT16)                                                                         \
    X(EVS_VARIANT_STOCHASTIC_BF16)                                                                 \
    X(EVS_VARIANT_SPLIT8_BF16)                                                                     \
    X(EVS_VARIANT_STOCHASTIC_INT8)                                                                 \
    X(EVS_VARIANT_SPLIT8_INT8)

EVS_INLINE bool takes_param(const evs_report_task *task, int64_t param) {
    return (task->params.descs[param].format.weight == EVS_F64) == (EVS_REAL_BITS == 64);
}

/* Turns a copy of the step's tables into those that the report goes by. */
EVS_INLINE void prepare_replay(evs_param_step *step, evs_param_desc *desc, evs_report_item item) {
    step->update = item.replays && step->update;
    step->grad = item.grad;
    for (int slot = 0; slot < EVS_SLOT_OUT; slot++) { /* the new values lie in the outputs */
        desc->data[slot] = desc->data[EVS_SLOT_OUT + slot];
        desc->layouts[slot] = desc->layouts[EVS_SLOT_OUT + slot];
    }
    step->plain = step->update && all_aligned(desc, NULL, NULL) && item.family == EVS_ADAM &&
                  desc->moments == moment_bits(schema_of(EVS_ADAM), false);
}

EVS_INLINE vreal one_if(vmask condition) {
    return vselect(condition, vsplat(1), vsplat(0));
}

/* Stochastic rounding loses no more on average than f32 does. */
EVS_INLINE vreal as_kept(evs_param_view view, vreal p) {
#if EVS_REAL_BITS == 32
    if (view.format.weights == EVS_WEIGHTS_NEAREST && view.format.weight != EVS_F32)
        return round_to_half(p, view.format.weight);
#endif
    (void)view;
    return p;
}

EVS_INLINE vreal last_change(evs_param_view view, evs_place at, vreal p, real direction_size,
                             evs_moments *moments) {
    const real *c = coefficients(view);
    moments->replays = true;
    if (view.family == EVS_MUON)
        return muon_finish(
            c, p,
            view.desc->data[EVS_SLOT_DIRECTION]
                ? load(make_operand(view.desc->data[EVS_SLOT_DIRECTION], NULL, EVS_F32), at)
                : vsplat(direction_size),
            moments);
    const vreal g = !at.plain && view.step->grad ? load_grad(view, at) : vsplat(0);
    return rule_update(view.family, view.formula, c, p, g, moments);
}

/* Takes as many vectors as update_vectors, and adds the k-th's squares to squares[k]. The counts
 * are exact in any order, so all go to one place. */
EVS_INLINE void report_vectors(evs_param_view view, evs_place first, int vectors,
                               real direction_size, evs_sums *squares, evs_sums *counts) {
    vreal moments[EVS_MAX_MOMENTS][GROUP_VECTORS];
    const bool replays = first.plain || view.step->update;
    view.moments = replays && view.family != EVS_MUON ? view.moments : 0;
    EVS_EACH_MOMENT (i)
        fetch_moment(view, i, first, vectors, moments[i]);
    EVS_EACH_VECTOR (k, vectors) {
        const evs_place at = place_in_group(first, k);
        const vreal p = load_weight(view, at);
        vreal *own = squares[k].values;
        own[EVS_REPORT_WEIGHT] = vfma(p, p, own[EVS_REPORT_WEIGHT]);
        if (!replays)
            continue;
        evs_moments state = moments_at(view, moments, first, k);
        vreal change = last_change(view, at, p, direction_size, &state);
        for (int lane = at.count; lane < LANES; lane++)
            change[lane] = 0;
        const vreal moves = one_if(change != 0);
        own[EVS_REPORT_UPDATE] = vfma(change, change, own[EVS_REPORT_UPDATE]);
        vreal *all = counts->values;
        all[EVS_REPORT_MOVED] = all[EVS_REPORT_MOVED] + moves;
        all[EVS_REPORT_LOST] =
            all[EVS_REPORT_LOST] + vselect(as_kept(view, p + change) == p, moves, vsplat(0));
    }
}

/* Whether the loop for that variant can take a parameter whose `step->plain` is set. */
EVS_INLINE bool suits_loop(evs_param_view view, evs_variant variant) {
    return variant == EVS_VARIANT_DENSE ? !view.desc->format.strided
                                        : view.desc->variant == variant && view.formula == EVS_ADAM;
}

EVS_INLINE evs_param_view plain_view(evs_param_view view, evs_variant variant) {
    evs_param_view plain = make_view(view.desc, NULL, view.step, NULL, variant, EVS_ADAM);
    plain.moments = moment_bits(schema_of(EVS_ADAM), false);
    plain.formula = variant == EVS_VARIANT_DENSE ? view.formula : EVS_ADAM;
    return plain;
}

#endif
