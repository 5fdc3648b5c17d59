#ifndef EVS_CPU_LOOPS_UPDATE_H
#define EVS_CPU_LOOPS_UPDATE_H

#include "cpu/loops/prefetch.h"
#include "math/update.h"

EVS_INLINE void prefetch_inputs(evs_work work, int64_t index) {
    prefetch(input(work, EVS_SLOT_WEIGHT), index, PREFETCH_BYTES);
    prefetch(gradient(work), index, PREFETCH_BYTES);
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        if (i < work.turn->moments)
            prefetch(input(work, EVS_SLOT_MOMENT + i), index, PREFETCH_BYTES);
    if (has_master(work))
        prefetch(input(work, EVS_SLOT_MASTER), index, PREFETCH_BYTES);
}

/* Whole lines of dense data. Returns where it stopped. */
EVS_INLINE int64_t update_lines(evs_work work, evs_path path, evs_rule rule, int moments,
                                int64_t begin, int64_t end) {
    /* Copies that no store can alias, and that can therefore stay in registers. */
    const evs_job job = *work.job;
    evs_turn turn = *work.turn;
    turn.rule = rule;
    turn.moments = (uint8_t)moments;
    const evs_work local = {&job, &turn, NULL, path_format(path, &job)};
    for (; begin + LINE_ELEMENTS <= end; begin += LINE_ELEMENTS) {
        prefetch_inputs(local, begin);
        EVS_UNROLL
        for (int i = 0; i < LINE_ELEMENTS; i += LANES)
            update_vector(local, plain_place(begin + i));
    }
    return begin;
}

/* A loop for each rule. With a few cores, its branches would be the limit before memory is. */
EVS_INLINE int64_t update_tuned(evs_work work, evs_path path, int64_t begin, int64_t end) {
    const int moments = work.turn->moments;
#define EVS_CASE(value, name)                                                                      \
    if (work.turn->rule == (value)) {                                                              \
        const evs_rule_traits traits = name##_traits();                                            \
        return (traits.options & EVS_HAS_AMSGRAD) && moments > traits.moments                      \
                   ? update_lines(work, path, value, traits.moments + 1, begin, end)               \
                   : update_lines(work, path, value, traits.moments, begin, end);                  \
    }
    EVS_RULES(EVS_CASE)
#undef EVS_CASE
    return begin;
}

static int64_t update_by_path(evs_work work, evs_path path, int64_t begin, int64_t end) {
#if EVS_REAL_BITS == 32
#define EVS_CASE(tuned, weight, grad, weights)                                                     \
    if (path == (tuned))                                                                           \
        return update_tuned(work, tuned, begin, end);
    EVS_TUNED_FORMATS(EVS_CASE)
#undef EVS_CASE
#else
    (void)path;
#endif
    return work.format.strided ? begin
                               : update_lines(work, EVS_PATH_DENSE, work.turn->rule,
                                              work.turn->moments, begin, end);
}

static void update_tile(const void *argument, int64_t index) {
    const evs_update_task *task = argument;
    const evs_tile tile = find_tile(&task->tiling, index);
    const evs_job *job = &task->jobs[tile.item];
    const evs_work work = {job, &task->turns[tile.item], task->layouts,
                           path_format(task->path, job)};
    const int64_t end = min_i64(tile.begin + task->tiling.tile_size, job->count);
    if (work.turn->update) {
        for (int64_t i = update_by_path(work, task->path, tile.begin, end); i < end; i += LANES)
            update_vector(work, edge_place(i, end));
    } else if (passes_through(work)) {
        for (int64_t i = tile.begin; i < end; i += LANES)
            pass_vector(work, edge_place(i, end));
    }
}

#endif
