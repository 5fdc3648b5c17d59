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

EVS_INLINE evs_work make_work(const evs_job *job, const evs_turn *turn, const evs_layout *layouts,
                              evs_path path) {
    const evs_format format = path_format(path, job);
    const int moments = path == EVS_PATH_F32_BARE ? 0 : turn->moments;
    const evs_work work = {job,           turn,    layouts, turn->noise, format,
                           turn->formula, moments, false,   NULL};
    return work;
}

EVS_INLINE evs_work work_of(const evs_update_task *task, evs_path path, int64_t param) {
    return make_work(&task->jobs[param], &task->turns[param], task->layouts, path);
}

EVS_INLINE evs_operand slot_operand(evs_work work, int slot, const void *data, evs_dtype dtype) {
    const int32_t layout = work.format.strided ? work.job->layouts[slot] : EVS_DENSE;
    return make_operand(
        data, layout == EVS_DENSE ? NULL : work.layouts + work.job->first_layout + layout, dtype);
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

EVS_INLINE const real *coefficients(evs_work work) {
#if EVS_REAL_BITS == 32
    return work.turn->coefficients.f32;
#else
    return work.turn->coefficients.f64;
#endif
}

/* What lies below it is stored as 0. math/underflow.h says why. */
EVS_INLINE real least_moment(evs_work work, int moment) {
    return moment == 0 ? REAL_MIN : coefficients(work)[EVS_LEAST_SQUARE];
}

EVS_INLINE vreal flush_below(real least, vreal x) {
    return vselect(vabs(x) < least, vsplat(0), x);
}

#if EVS_REAL_BITS == 32

#include "math/codes.h"
#include "math/weights.h"

EVS_INLINE vreal load_weight(evs_work work, evs_place at) {
    const evs_weight from = {work.format.weights, input(work, EVS_SLOT_WEIGHT, work.format.weight),
                             input(work, EVS_SLOT_EXTRA, EVS_F32)};
    return load_full_weight(from, at);
}

/* Returns the number that the format keeps. Here and for the moments, g only varies the noise. */
EVS_INLINE vreal store_weight(evs_work work, evs_place at, vreal p, vreal g) {
    const evs_weight to = {work.format.weights, output(work, EVS_SLOT_WEIGHT, work.format.weight),
                           output(work, EVS_SLOT_EXTRA, EVS_F32)};
    return store_full_weight(to, at, p,
                             draw_noise(mix_noise(work.noise, at.index, g), NOISE_WEIGHT));
}

/* These two take as many vectors as update_vectors. */
EVS_INLINE void load_moment(evs_work work, int i, evs_place first, int vectors, vreal *x) {
    const int slot = EVS_SLOT_MOMENT + i;
    if (vectors == GROUP_VECTORS && work.format.moments == EVS_MOMENTS_INT8) {
        const uint32_t offset = load_offset(work.job->data[EVS_SLOT_SCALES + i], first.index);
        EVS_EACH_VECTOR (k, vectors)
            x[k] = load_codes(input(work, slot, code_dtype(i)), offset, place_in_group(first, k));
        return;
    }
    const evs_dtype dtype = work.format.moments == EVS_MOMENTS_BF16 ? EVS_BF16 : EVS_F32;
    EVS_EACH_VECTOR (k, vectors)
        x[k] = load(input(work, slot, dtype), place_in_group(first, k));
}

EVS_INLINE void store_moment(evs_work work, int i, evs_place first, int vectors, const vreal *x,
                             const vreal *g) {
    const int slot = EVS_SLOT_MOMENT + i;
    vbits noise[GROUP_VECTORS];
    EVS_EACH_VECTOR (k, vectors)
        noise[k] = draw_noise(mix_noise(work.noise, place_in_group(first, k).index, g[k]),
                              moment_noise(i));
    if (vectors == GROUP_VECTORS && work.format.moments == EVS_MOMENTS_INT8) {
        store_codes(output(work, slot, code_dtype(i)),
                    output(work, EVS_SLOT_SCALES + i, EVS_I16).data, first, x, noise,
                    least_moment(work, i));
        return;
    }
    EVS_EACH_VECTOR (k, vectors) {
        const vreal kept = flush_below(least_moment(work, i), x[k]);
        if (work.format.moments == EVS_MOMENTS_BF16)
            store_bits(output(work, slot, EVS_BF16), place_in_group(first, k),
                       round_to_bf16(kept, noise[k]));
        else
            store(output(work, slot, EVS_F32), place_in_group(first, k), kept);
    }
}

#else

EVS_INLINE vreal load_weight(evs_work work, evs_place at) {
    return load(input(work, EVS_SLOT_WEIGHT, EVS_F64), at);
}

EVS_INLINE vreal store_weight(evs_work work, evs_place at, vreal p, vreal g) {
    (void)g;
    store(output(work, EVS_SLOT_WEIGHT, EVS_F64), at, p);
    return p;
}

EVS_INLINE void load_moment(evs_work work, int i, evs_place first, int vectors, vreal *x) {
    EVS_EACH_VECTOR (k, vectors)
        x[k] = load(input(work, EVS_SLOT_MOMENT + i, EVS_F64), place_in_group(first, k));
}

EVS_INLINE void store_moment(evs_work work, int i, evs_place first, int vectors, const vreal *x,
                             const vreal *g) {
    (void)g;
    EVS_EACH_VECTOR (k, vectors)
        store(output(work, EVS_SLOT_MOMENT + i, EVS_F64), place_in_group(first, k),
              flush_below(least_moment(work, i), x[k]));
}

#endif
#endif
