/* A report over a few elements of one parameter: its rule runs again, on the state that it left. */
#ifndef EVS_MATH_STEP_REPORT_H
#define EVS_MATH_STEP_REPORT_H

#include "math/step/prepare.h"
#include "math/step/reduce.h"
#include "tasks/report_task.h"

/* X(variant, whether for Adam's formula alone): the loops that are tried before the one for any
 * rule in any dense format. A loop for each formula would add minutes to every install. */
#define EVS_REPORT_LOOPS(X)                                                                        \
    X(EVS_VARIANT_F32, true)                                                                       \
    X(EVS_VARIANT_BF16_MASTER, true)                                                               \
    X(EVS_VARIANT_SPLIT16, true)                                                                   \
    X(EVS_VARIANT_STOCHASTIC_BF16, true)                                                           \
    X(EVS_VARIANT_SPLIT8_BF16, true)                                                               \
    X(EVS_VARIANT_STOCHASTIC_INT8, true)                                                           \
    X(EVS_VARIANT_SPLIT8_INT8, true)                                                               \
    X(EVS_VARIANT_F32, false)                                                                      \
    X(EVS_VARIANT_STOCHASTIC_BF16, false)                                                          \
    X(EVS_VARIANT_STOCHASTIC_INT8, false)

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
    /* The step's own verdict tells whether its gradient has a shift. */
    step->plain = step->update && (step->plain || !item.grad) && all_aligned(desc, item.grad, NULL);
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

/* Adam's family never does. Saying so takes the branch out of its loops. */
EVS_INLINE bool needs_grad(evs_param_view view) {
    return view.family != EVS_ADAM && view.step->grad;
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
    const vreal g = needs_grad(view) ? load_grad(view, at) : vsplat(0);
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

/* Whether that loop can take a parameter whose `step->plain` is set. */
EVS_INLINE bool suits_loop(evs_param_view view, evs_variant variant, bool only_adam) {
    const evs_param_desc *desc = view.desc;
    if (variant == EVS_VARIANT_DENSE)
        return !desc->format.strided;
    if (only_adam &&
        (view.formula != EVS_ADAM || desc->moments != moment_bits(adam_schema(), false)))
        return false;
    return variant == (desc->variant == EVS_VARIANT_F32_BARE ? EVS_VARIANT_F32 : desc->variant);
}

/* With all that the loop implies made constant. */
EVS_INLINE evs_param_view plain_view(evs_param_view view, evs_variant variant, bool only_adam) {
    evs_param_view plain = make_view(view.desc, view.side, view.step, NULL, variant,
                                     only_adam ? EVS_ADAM : view.family);
    if (only_adam) {
        plain.moments = moment_bits(adam_schema(), false);
        plain.formula = EVS_ADAM;
    }
    return plain;
}

#endif
