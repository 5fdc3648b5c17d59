/* Muon's two passes over a parameter. */
#ifndef EVS_MATH_STEP_MATRIX_UPDATE_H
#define EVS_MATH_STEP_MATRIX_UPDATE_H

#include "math/step/update.h"
#include "tasks/matrix_task.h"

typedef struct evs_matrix_tile {
    const evs_piece *piece;
    int64_t begin;  /* among the parameter's elements */
    int32_t matrix; /* within the batch */
} evs_matrix_tile;

/* The launch's n-th. */
EVS_INLINE evs_matrix_tile find_matrix_tile(const evs_matrix_task *task, int64_t n) {
    const evs_tile tile = find_tile(&task->tiling, nth_in(&task->tiles, n));
    const evs_piece *piece = &task->pieces[tile.item];
    const evs_matrix_tile result = {piece, piece->begin + tile.begin,
                                    (int32_t)((uint32_t)n / (uint32_t)task->tiles_each)};
    return result;
}

EVS_INLINE evs_param_view piece_view(const evs_matrix_task *task, evs_matrix_tile tile,
                                     evs_variant variant) {
    return view_of(&task->params, tile.piece->param, variant, EVS_MUON);
}

/* It is placed so that the parameter's own indices address it. */
EVS_INLINE evs_operand direction_of(const evs_matrix_task *task, evs_matrix_tile tile,
                                    evs_param_view view, evs_dtype dtype) {
    const evs_batch batch = task->directions;
    const int64_t first = tile.matrix * batch.stride - tile.piece->begin;
    return make_operand(
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may point before the workspace */
        batch.data ? (void *)((uintptr_t)batch.data + (uintptr_t)first * float_size(dtype))
                   : view.desc->data[EVS_SLOT_DIRECTION],
        NULL, dtype);
}

EVS_INLINE void pack_vectors(evs_param_view view, evs_operand to, evs_place first, int vectors) {
    vreal buffer[GROUP_VECTORS];
    vreal g[GROUP_VECTORS];
    vreal direction[GROUP_VECTORS];
    fetch_moment(view, 0, first, vectors, buffer);
    EVS_EACH_VECTOR (k, vectors) {
        g[k] = load_grad(view, place_in_group(first, k));
        direction[k] = muon_direction(coefficients(view), g[k], &buffer[k]);
    }
    if (has_moment(view, 0))
        store_moment(view, 0, first, vectors, buffer, g);
    EVS_EACH_VECTOR (k, vectors)
        store(to, place_in_group(first, k), direction[k]);
    zero_grad_if_asked(view, first, vectors);
}

EVS_INLINE void pack_span(evs_param_view view, evs_operand to, evs_place first) {
    if (!view.step->update) { /* the products run in any case: the host doesn't know of a skip */
        for (int k = 0; k < span_of(view.format) / LANES; k++)
            store(to, place_in_group(first, k), vsplat(0));
    } else if (GROUP_VECTORS > 1 && view.format.moments == EVS_MOMENTS_INT8) {
        pack_vectors(view, to, first, GROUP_VECTORS);
    } else {
        pack_vectors(view, to, first, 1);
    }
}

EVS_INLINE void apply_vector(const evs_matrix_task *task, evs_matrix_tile tile, evs_param_view view,
                             evs_place at) {
    const real *c = coefficients(view);
    const evs_dtype dtype = task->directions.dtype == EVS_F16 ? EVS_F16 : EVS_F32;
    const vreal weight = load_weight(view, at);
    const vreal direction = load(direction_of(task, tile, view, dtype), at);
    const real factor = (real)(task->directions.data ? task->factors[tile.matrix] : 1) *
                        tile.piece->lr_factors[(int)c[MUON_ADJUSTMENT]];
    const vreal step = factor * direction;
    evs_moments none;
    none.replays = false;
    /* A shard's direction may be the other zero than the whole's. Adding 0 makes them one. */
    finish_weight(view, at, muon_finish(c, weight, step, &none), step + (real)0);
}

/* Returns how many elements it took. */
EVS_INLINE int run_stage(const evs_matrix_task *task, evs_matrix_stage stage, evs_matrix_tile tile,
                         evs_param_view view, evs_place at) {
    if (stage == EVS_STAGE_PACK) {
        pack_span(view, direction_of(task, tile, view, EVS_F32), at);
        return span_of(view.format);
    }
    if (view.step->update)
        apply_vector(task, tile, view, at);
    else if (passes_through(view))
        pass_vector(view, at);
    return LANES;
}

#endif
