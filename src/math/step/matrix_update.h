/* Muon's two passes over a parameter. */
#ifndef EVS_MATH_STEP_MATRIX_UPDATE_H
#define EVS_MATH_STEP_MATRIX_UPDATE_H

#include "math/step/update.h"
#include "tasks/matrix_task.h"

/* The direction is placed so that the parameter's own indices address it. */
EVS_INLINE evs_param_view piece_view(const evs_matrix_task *task, evs_variant variant,
                                     int64_t piece) {
    const evs_batch batch = task->directions;
    const int64_t first = (piece - task->first_piece) * batch.stride - task->pieces[piece].begin;
    evs_param_view view = view_of(&task->update, variant, task->pieces[piece].param);
    view.formula = EVS_MUON;
    view.moments = view.moments > 0;
    view.packs = true;
    view.direction =
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may point before the workspace */
        batch.data ? (void *)((uintptr_t)batch.data + (uintptr_t)first * float_size(batch.dtype))
                   : view.desc->data[EVS_SLOT_DIRECTION];
    return view;
}

EVS_INLINE void pack_span(evs_param_view view, evs_place first) {
    if (view.step->update) {
        update_span(view, first);
        return;
    }
    /* The products run in any case, since the host doesn't know of a skip. */
    for (int k = 0; k < span_of(view.format) / LANES; k++)
        store(make_operand(view.direction, NULL, EVS_F32), place_in_group(first, k), vsplat(0));
}

EVS_INLINE void apply_vector(const evs_matrix_task *task, evs_param_view view, int64_t piece,
                             evs_place at) {
    const real *c = coefficients(view);
    const evs_dtype dtype = task->directions.dtype == EVS_F16 ? EVS_F16 : EVS_F32;
    const vreal weight = load_weight(view, at);
    const vreal direction = load(make_operand(view.direction, NULL, dtype), at);
    const real factor =
        (real)(task->directions.data ? task->factors[piece - task->first_piece] : 1) *
        task->pieces[piece].lr_factors[(int)c[MUON_ADJUSTMENT]];
    const vreal step = factor * direction;
    /* A shard's direction may be the other zero than the whole's. Adding 0 makes them one. */
    store_copy(view, at, store_weight(view, at, muon_finish(c, weight, step), step + (real)0));
}

/* Returns how many elements it took. */
EVS_INLINE int run_stage(const evs_matrix_task *task, evs_matrix_stage stage, evs_param_view view,
                         int64_t piece, evs_place at) {
    if (stage == EVS_STAGE_PACK) {
        pack_span(view, at);
        return span_of(view.format);
    }
    if (view.step->update)
        apply_vector(task, view, piece, at);
    else if (passes_through(view))
        pass_vector(view, at);
    return LANES;
}

#endif
