#ifndef EVS_CPU_LOOPS_UPDATE_H
#define EVS_CPU_LOOPS_UPDATE_H

#include "cpu/loops/prefetch.h"
#include "math/step/update.h"

EVS_INLINE int moment_size(evs_moment_format format) {
    return format == EVS_MOMENTS_INT8 ? 1 : float_size(moment_dtype(format, REAL_DTYPE));
}

/* These are for a group from `index` on. In a tuned loop the sizes are constant; the description's
 * would have to be multiplied. */
EVS_INLINE void prefetch_weight(evs_param_view view, int64_t index) {
    const evs_format format = view.format;
    const int extra_size = format.weights == EVS_WEIGHTS_MASTER ? 4
                           : format.weights == EVS_WEIGHTS_SPLIT16
                               ? 2
                               : format.weights == EVS_WEIGHTS_SPLIT8;
    prefetch_range(view.desc->data[EVS_SLOT_WEIGHT], index, EVS_INT8_GROUP_SIZE,
                   float_size(format.weight));
    prefetch_range(view.desc->data[EVS_SLOT_EXTRA], index, EVS_INT8_GROUP_SIZE, extra_size);
}

EVS_INLINE void prefetch_moment(evs_param_view view, int i, int64_t index) {
    if (has_moment(view, i))
        prefetch_range(view.desc->data[EVS_SLOT_MOMENT + i], index, EVS_INT8_GROUP_SIZE,
                       moment_size(moment_format(view, i)));
}

EVS_INLINE void prefetch_floats(evs_operand operand, int64_t index) {
    prefetch_range(operand.data, index, EVS_INT8_GROUP_SIZE, float_size(operand.dtype));
}

/* Copies of the tables that no store can alias, and that can therefore stay in registers. */
typedef struct local_tables {
    evs_param_desc desc;
    evs_param_step step;
} local_tables;

EVS_INLINE evs_param_view local_view(evs_param_view view, local_tables *room, evs_variant variant,
                                     evs_rule formula) {
    room->desc = *view.desc;
    room->step = *view.step;
    evs_param_view local =
        make_view(&room->desc, view.side, &room->step, NULL, variant, family_of(formula));
    local.formula = formula;
    return local;
}

/* Dense data, a group at a time. Returns where it stopped. */
EVS_INLINE int64_t update_groups(evs_param_view view, evs_variant variant, evs_rule formula,
                                 int moments, int64_t begin, int64_t end) {
    local_tables room;
    evs_param_view local = local_view(view, &room, variant, formula);
    local.moments = moments;
    for (; begin + EVS_INT8_GROUP_SIZE <= end; begin += EVS_INT8_GROUP_SIZE) {
        prefetch_weight(local, begin);
        prefetch_floats(gradient(local), begin);
        EVS_EACH_MOMENT (i)
            prefetch_moment(local, i, begin);
        if (local.desc->data[EVS_SLOT_AVERAGE])
            prefetch_floats(input(local, EVS_SLOT_AVERAGE, REAL_DTYPE), begin);
        update_vectors(local, plain_place(begin), GROUP_VECTORS);
    }
    return begin;
}

#if EVS_REAL_BITS == 32 && LANES > 1
#define LOOPS_OF_THEIR_OWN EVS_TUNED_FORMATS
#else
#define LOOPS_OF_THEIR_OWN(X)
#endif

/* A loop for each rule. With a few cores, its branches would be the limit before memory is. */
EVS_INLINE int64_t update_tuned(evs_param_view view, evs_variant variant, int64_t begin,
                                int64_t end) {
#define EVS_CASE(value, name, family)                                                              \
    if (EVS_HAS_LOOP(family, variant) && view.formula == (value)) {                                \
        const bool bare = variant == EVS_VARIANT_F32_BARE;                                         \
        const int least = moment_bits(name##_schema(), false);                                     \
        const int most = bare ? 0 : moment_bits(name##_schema(), true);                            \
        if (!EVS_HAS_ALL_LOOPS(family))                                                            \
            return update_groups(view, variant, value, bare ? 0 : least | view.moments, begin,     \
                                 end);                                                             \
        if (least != most && view.moments == most)                                                 \
            return update_groups(view, variant, value, most, begin, end);                          \
        return update_groups(view, variant, value, least, begin, end);                             \
    }
    EVS_FORMULAS(EVS_CASE)
#undef EVS_CASE
    return begin;
}

/* One function for all formats would take the compiler several times as long. */
#define EVS_FUNCTION(tuned, dtype, weights, moments)                                               \
    EVS_CALLED int64_t update_##tuned(evs_param_view view, int64_t begin, int64_t end) {           \
        return update_tuned(view, tuned, begin, end);                                              \
    }
LOOPS_OF_THEIR_OWN(EVS_FUNCTION)
#undef EVS_FUNCTION

static int64_t update_by_variant(const evs_update_task *task, evs_param_view view, int64_t begin,
                                 int64_t end) {
#define EVS_CASE(tuned, dtype, weights, moments)                                                   \
    if (task->variant == (tuned))                                                                  \
        return update_##tuned(view, begin, end);
    LOOPS_OF_THEIR_OWN(EVS_CASE)
#undef EVS_CASE
    (void)task;
    return view.desc->format.strided
               ? begin
               : update_groups(view, EVS_VARIANT_DENSE, view.formula, view.moments, begin, end);
}

static void update_tile(const void *argument, int64_t index) {
    const evs_update_task *task = argument;
    const evs_tile tile = find_tile(&task->tiling, nth_in(&task->tiles, index));
    const evs_param_view view = view_of(&task->params, tile.item, task->variant, task->family);
    const int64_t end = min_i64(tile.begin + task->tiling.tile_size, view.desc->count);
    if (view.step->update) {
        int64_t i = view.step->plain ? update_by_variant(task, view, tile.begin, end) : tile.begin;
        for (; i < end; i += span_of(view.format))
            update_span(view, edge_place(i, end));
    } else if (passes_through(view)) {
        for (int64_t i = tile.begin; i < end; i += LANES)
            pass_vector(view, edge_place(i, end));
    }
}

#endif
