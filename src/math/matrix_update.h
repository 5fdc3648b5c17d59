/* Muon's two passes over a parameter. */
#ifndef EVS_MATH_MATRIX_UPDATE_H
#define EVS_MATH_MATRIX_UPDATE_H

#include "math/matrix_task.h"
#include "math/update.h"

/* The direction is placed so that the parameter's own indices address it. */
EVS_INLINE evs_work piece_work(const evs_matrix_task *task, evs_path path, int64_t piece) {
    const evs_batch batch = task->directions;
    const int64_t first = (piece - task->first_piece) * batch.stride - task->pieces[piece].begin;
    evs_work work = work_of(&task->update, path, task->pieces[piece].param);
    work.formula = EVS_MUON;
    work.moments = work.moments > 0;
    work.packs = true;
    work.direction =
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may point before the workspace */
        batch.data ? (void *)((uintptr_t)batch.data + (uintptr_t)first * float_size(batch.dtype))
                   : work.job->data[EVS_SLOT_DIRECTION];
    return work;
}

EVS_INLINE void pack_span(evs_work work, evs_place first) {
    if (work.turn->update) {
        update_span(work, first);
        return;
    }
    /* The products run in any case, since the host doesn't know of a skip. */
    for (int k = 0; k < span_of(work.format) / LANES; k++)
        store(make_operand(work.direction, NULL, EVS_F32), place_in_group(first, k), vsplat(0));
}

EVS_INLINE void apply_vector(const evs_matrix_task *task, evs_work work, int64_t piece,
                             evs_place at) {
    const real *c = coefficients(work);
    const evs_dtype dtype = task->directions.dtype == EVS_F16 ? EVS_F16 : EVS_F32;
    const vreal weight = load_weight(work, at);
    const vreal direction = load(make_operand(work.direction, NULL, dtype), at);
    const real factor =
        (real)(task->directions.data ? task->factors[piece - task->first_piece] : 1) *
        task->pieces[piece].lr_factors[(int)c[MUON_ADJUSTMENT]];
    const vreal step = factor * direction;
    /* A shard's direction may be the other zero than the whole's. Adding 0 makes them one. */
    store_copy(work, at, store_weight(work, at, muon_finish(c, weight, step), step + (real)0));
}

/* Returns how many elements it took. */
EVS_INLINE int run_stage(const evs_matrix_task *task, evs_matrix_stage stage, evs_work work,
                         int64_t piece, evs_place at) {
    if (stage == EVS_STAGE_PACK) {
        pack_span(work, at);
        return span_of(work.format);
    }
    if (work.turn->update)
        apply_vector(task, work, piece, at);
    else if (passes_through(work))
        pass_vector(work, at);
    return LANES;
}

#endif
