#ifndef EVS_CPU_LOOPS_UPDATE_H
#define EVS_CPU_LOOPS_UPDATE_H

#include "cpu/loops/prefetch.h"
#include "math/update.h"

/* In a tuned loop the sizes are constant; the job's own would have to be multiplied. */
EVS_INLINE void prefetch_inputs(evs_work work, int64_t index, int count) {
    const evs_format format = work.format;
    const int moment_size = format.moments == EVS_MOMENTS_INT8   ? 1
                            : format.moments == EVS_MOMENTS_BF16 ? 2
                                                                 : (int)sizeof(real);
    const int extra_size = format.weights == EVS_WEIGHTS_MASTER ? 4
                           : format.weights == EVS_WEIGHTS_SPLIT16
                               ? 2
                               : format.weights == EVS_WEIGHTS_SPLIT8;
    prefetch_range(work.job->data[EVS_SLOT_WEIGHT], index, count, float_size(format.weight));
    prefetch_range(work.turn->grad, index, count, float_size(format.grad));
    prefetch_range(work.job->data[EVS_SLOT_EXTRA], index, count, extra_size);
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        if (i < work.moments)
            prefetch_range(work.job->data[EVS_SLOT_MOMENT + i], index, count, moment_size);
}

/* Dense data, a group at a time. Returns where it stopped. */
EVS_INLINE int64_t update_groups(evs_work work, evs_path path, evs_rule formula, int moments,
                                 int64_t begin, int64_t end) {
    /* Copies that no store can alias, and that can therefore stay in registers. */
    const evs_job job = *work.job;
    const evs_turn turn = *work.turn;
    const evs_work local = {&job,    &turn,   NULL,  turn.noise, path_format(path, &job),
                            formula, moments, false, NULL};
    for (; begin + EVS_INT8_GROUP_SIZE <= end; begin += EVS_INT8_GROUP_SIZE) {
        prefetch_inputs(local, begin, EVS_INT8_GROUP_SIZE);
        update_vectors(local, plain_place(begin), GROUP_VECTORS);
    }
    return begin;
}

#if EVS_REAL_BITS == 32 && LANES > 1
#define LOOPS_OF_THEIR_OWN EVS_TUNED_FORMATS
#else
#define LOOPS_OF_THEIR_OWN(X)
#endif

EVS_INLINE bool can_take(evs_rule_traits traits, evs_path path) {
    return !(traits.options & EVS_HAS_MATRICES) && (path != EVS_PATH_F32_BARE || !traits.moments);
}

/* A loop for each rule. With a few cores, its branches would be the limit before memory is. */
EVS_INLINE int64_t update_tuned(evs_work work, evs_path path, int64_t begin, int64_t end) {
#define EVS_CASE(value, name)                                                                      \
    if (work.formula == (value) && can_take(name##_traits(), path)) {                              \
        const evs_rule_traits traits = name##_traits();                                            \
        return (traits.options & EVS_ADDING_A_MOMENT) && work.moments > traits.moments             \
                   ? update_groups(work, path, value, traits.moments + 1, begin, end)              \
                   : update_groups(work, path, value, traits.moments, begin, end);                 \
    }
    EVS_FORMULAS(EVS_CASE)
#undef EVS_CASE
    return begin;
}

/* One function for all formats would take the compiler several times as long. */
#define EVS_FUNCTION(tuned, dtype, weights, moments)                                               \
    EVS_CALLED int64_t update_##tuned(evs_work work, int64_t begin, int64_t end) {                 \
        return update_tuned(work, tuned, begin, end);                                              \
    }
LOOPS_OF_THEIR_OWN(EVS_FUNCTION)
#undef EVS_FUNCTION

static int64_t update_by_path(const evs_update_task *task, evs_work work, int64_t begin,
                              int64_t end) {
#define EVS_CASE(tuned, dtype, weights, moments)                                                   \
    if (task->path == (tuned))                                                                     \
        return update_##tuned(work, begin, end);
    LOOPS_OF_THEIR_OWN(EVS_CASE)
#undef EVS_CASE
    (void)task;
    return work.format.strided
               ? begin
               : update_groups(work, EVS_PATH_DENSE, work.formula, work.moments, begin, end);
}

static void update_tile(const void *argument, int64_t index) {
    const evs_update_task *task = argument;
    const evs_tile tile = find_tile(&task->tiling, index);
    const evs_work work = work_of(task, task->path, tile.item);
    const int64_t end = min_i64(tile.begin + task->tiling.tile_size, work.job->count);
    if (work.turn->update) {
        int64_t i = work.turn->plain ? update_by_path(task, work, tile.begin, end) : tile.begin;
        for (; i < end; i += span_of(work.format))
            update_span(work, edge_place(i, end));
    } else if (passes_through(work)) {
        for (int64_t i = tile.begin; i < end; i += LANES)
            pass_vector(work, edge_place(i, end));
    }
}

#endif
