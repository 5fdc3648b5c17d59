/* A parameter as a kernel sees it, and its weight and moments in whatever format. */
#ifndef EVS_MATH_WORK_H
#define EVS_MATH_WORK_H

#include "math/access.h"
#include "math/job.h"

/* It travels by value. A kernel makes constant what it can of the format and what follows it. */
typedef struct evs_work {
    const evs_job *job;
    const evs_turn *turn;
    const evs_layout *layouts;
    evs_noise_key noise; /* the turn's, where no store can seem to change it */
    evs_format format;
    evs_rule formula;
    int moments;
    bool packs;      /* the formula's result is no weight, and goes to the next */
    void *direction; /* dense */
} evs_work;

/* The job's format, with all that the path implies made constant. */
EVS_INLINE evs_format path_format(evs_path path, const evs_job *job) {
#define EVS_CASE(tuned, dtype, weights, moments)                                                   \
    if (path == (tuned)) {                                                                         \
        const evs_format constant = {dtype, dtype, weights, moments, false, false};                \
        return constant;                                                                           \
    }
    EVS_TUNED_FORMATS(EVS_CASE)
#undef EVS_CASE
    evs_format format = job->format;
    format.strided = path == EVS_PATH_STRIDED || path == EVS_PATH_STRIDED_F64;
#if EVS_REAL_BITS == 64
    format.weight = EVS_F64;
    format.weights = EVS_WEIGHTS_NEAREST;
    format.moments = EVS_MOMENTS_F32;
#endif
    return format;
}

EVS_INLINE evs_work work_of(const evs_update_task *task, evs_path path, int64_t param) {
    const evs_job *job = &task->jobs[param];
    const evs_turn *turn = &task->turns[param];
    const evs_work work = {
        job,           turn,          task->layouts, turn->noise, path_format(path, job),
        turn->formula, turn->moments, false,         NULL};
    return work;
}

EVS_INLINE evs_operand slot_operand(evs_work work, int slot, const void *data, evs_dtype dtype) {
    const int32_t layout = work.format.strided ? work.job->layouts[slot] : EVS_DENSE;
    return make_operand(data, layout == EVS_DENSE ? NULL : work.layouts + layout, dtype);
}

EVS_INLINE evs_operand input(evs_work work, int slot, evs_dtype dtype) {
    return slot_operand(work, slot, work.job->data[slot], dtype);
}

EVS_INLINE evs_operand output(evs_work work, int slot, evs_dtype dtype) {
    return input(work, work.format.outputs ? EVS_SLOT_OUT + slot : slot, dtype);
}

EVS_INLINE evs_operand gradient(evs_work work) {
    return slot_operand(work, EVS_SLOT_GRAD, work.turn->grad, work.format.grad);
}

/* An idle moment would otherwise decay into the subnormals, stay there, and slow a CPU down. */
EVS_INLINE vreal flush_subnormal(vreal x) {
    return vselect(vabs(x) < REAL_MIN, vsplat(0), x);
}

#if EVS_REAL_BITS == 32

#include "math/weights.h"

EVS_INLINE const real *coefficients(evs_work work) {
    return work.turn->coefficients.f32;
}

EVS_INLINE vreal load_weight(evs_work work, evs_place at) {
    const evs_weight from = {work.format.weights, input(work, EVS_SLOT_WEIGHT, work.format.weight),
                             input(work, EVS_SLOT_EXTRA, EVS_F32)};
    return load_full_weight(from, at);
}

/* Returns the number that the format keeps. */
EVS_INLINE vreal store_weight(evs_work work, evs_place at, vreal p) {
    const evs_weight to = {work.format.weights, output(work, EVS_SLOT_WEIGHT, work.format.weight),
                           output(work, EVS_SLOT_EXTRA, EVS_F32)};
    return store_full_weight(to, at, p, draw_noise(work.noise, at.index, NOISE_WEIGHT));
}

/* These two are not for codes, which go by groups. */
EVS_INLINE vreal load_moment(evs_work work, int i, evs_place at) {
    return work.format.moments == EVS_MOMENTS_BF16
               ? load(input(work, EVS_SLOT_MOMENT + i, EVS_BF16), at)
               : load(input(work, EVS_SLOT_MOMENT + i, EVS_F32), at);
}

EVS_INLINE void store_moment(evs_work work, int i, evs_place at, vreal x) {
    x = flush_subnormal(x);
    if (work.format.moments == EVS_MOMENTS_BF16)
        store_bits(output(work, EVS_SLOT_MOMENT + i, EVS_BF16), at,
                   round_to_bf16(x, draw_noise(work.noise, at.index, moment_noise(i))));
    else
        store(output(work, EVS_SLOT_MOMENT + i, EVS_F32), at, x);
}

#else

EVS_INLINE const real *coefficients(evs_work work) {
    return work.turn->coefficients.f64;
}

EVS_INLINE vreal load_weight(evs_work work, evs_place at) {
    return load(input(work, EVS_SLOT_WEIGHT, EVS_F64), at);
}

EVS_INLINE vreal store_weight(evs_work work, evs_place at, vreal p) {
    store(output(work, EVS_SLOT_WEIGHT, EVS_F64), at, p);
    return p;
}

EVS_INLINE vreal load_moment(evs_work work, int i, evs_place at) {
    return load(input(work, EVS_SLOT_MOMENT + i, EVS_F64), at);
}

EVS_INLINE void store_moment(evs_work work, int i, evs_place at, vreal x) {
    store(output(work, EVS_SLOT_MOMENT + i, EVS_F64), at, flush_subnormal(x));
}

#endif
#endif
