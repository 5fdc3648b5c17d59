/* The step over one vector of one parameter: load, run the rule, round, store. */
#ifndef EVS_MATH_UPDATE_H
#define EVS_MATH_UPDATE_H

#include "math/access.h"
#include "math/job.h"
#include "math/rules.h"

/* A parameter as a kernel sees it. */
typedef struct evs_work {
    const evs_job *job;
    const evs_turn *turn;
    const evs_layout *layouts;
    evs_format format;
} evs_work;

/* The job's format, with all that the path implies made constant. */
EVS_INLINE evs_format path_format(evs_path path, const evs_job *job) {
#define EVS_CASE(tuned, weight, grad, weights)                                                     \
    if (path == (tuned)) {                                                                         \
        const evs_format constant = {weight, grad, weights, false, false};                         \
        return constant;                                                                           \
    }
    EVS_TUNED_FORMATS(EVS_CASE)
#undef EVS_CASE
    evs_format format = job->format;
    format.strided = path == EVS_PATH_STRIDED || path == EVS_PATH_STRIDED_F64;
#if EVS_REAL_BITS == 64
    format.weight = EVS_F64;
    format.weights = EVS_WEIGHTS_NEAREST;
#endif
    return format;
}

EVS_INLINE evs_operand slot_operand(evs_work work, int slot, const void *data, evs_dtype dtype) {
    const int32_t layout = work.format.strided ? work.job->layouts[slot] : EVS_DENSE;
    return make_operand(data, layout == EVS_DENSE ? NULL : work.layouts + layout, dtype);
}

EVS_INLINE evs_dtype slot_dtype(evs_work work, int slot) {
    return slot == EVS_SLOT_WEIGHT ? work.format.weight : REAL_DTYPE;
}

EVS_INLINE evs_operand input(evs_work work, int slot) {
    return slot_operand(work, slot, work.job->data[slot], slot_dtype(work, slot));
}

EVS_INLINE evs_operand output(evs_work work, int slot) {
    const int out = work.format.extras ? EVS_SLOT_OUT + slot : slot;
    return slot_operand(work, out, work.job->data[out], slot_dtype(work, slot));
}

EVS_INLINE evs_operand gradient(evs_work work) {
    return slot_operand(work, EVS_SLOT_GRAD, work.turn->grad, work.format.grad);
}

EVS_INLINE bool has_master(evs_work work) {
    return work.format.weights == EVS_WEIGHTS_MASTER;
}

/* The weight in full precision. A master element counts only while it still rounds to the half
 * weight; otherwise somebody has written the weight, and that value holds. */
EVS_INLINE vreal load_weight(evs_work work, evs_place at) {
    const vreal weight = load(input(work, EVS_SLOT_WEIGHT), at);
#if EVS_REAL_BITS == 32
    if (has_master(work)) {
        const vreal master = load(input(work, EVS_SLOT_MASTER), at);
        const vreal rounded = round_to_half(master, work.format.weight);
        return vselect(vbits_of(rounded) == vbits_of(weight), master, weight);
    }
#endif
    return weight;
}

EVS_INLINE void store_copy(evs_work work, evs_place at, vreal p) {
    void *copy = work.format.extras ? work.job->data[EVS_SLOT_COPY] : NULL;
    if (!copy)
        return;
#if EVS_REAL_BITS == 32
    if (work.format.weight != EVS_F32 && !has_master(work))
        p = round_to_half(p, work.format.weight); /* a copy of the weight that is kept */
#endif
    /* The choice tells the compiler that a copy is always a half type. */
    const evs_dtype dtype = work.job->copy_dtype == EVS_F16 ? EVS_F16 : EVS_BF16;
    store(slot_operand(work, EVS_SLOT_COPY, copy, dtype), at, p);
}

/* An idle moment would otherwise decay into the subnormals, stay there, and slow a CPU down. */
EVS_INLINE vreal flush_subnormal(vreal x) {
    return vselect(vabs(x) < REAL_MIN, vsplat(0), x);
}

EVS_INLINE void update_vector(evs_work work, evs_place at) {
#if EVS_REAL_BITS == 32
    const real *c = work.turn->coefficients.f32;
#else
    const real *c = work.turn->coefficients.f64;
#endif
    const int num_moments = work.turn->moments;
    vreal moments[EVS_MAX_MOMENTS];
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        moments[i] = i < num_moments ? load(input(work, EVS_SLOT_MOMENT + i), at) : vsplat(0);
    const vreal grad = load(gradient(work), at);
    const vreal weight = load_weight(work, at);

    const vreal g = grad * c[EVS_GRAD_SHIFT] * c[EVS_GRAD_FACTOR];
    const vreal p = rule_update(work.turn->rule, c, weight, g, moments);

    store(output(work, EVS_SLOT_WEIGHT), at, p);
    if (has_master(work))
        store(output(work, EVS_SLOT_MASTER), at, p);
    EVS_UNROLL
    for (int i = 0; i < EVS_MAX_MOMENTS; i++)
        if (i < num_moments)
            store(output(work, EVS_SLOT_MOMENT + i), at, flush_subnormal(moments[i]));
    store_copy(work, at, p);
    if (work.turn->zero_grad)
        store(gradient(work), at, vsplat(0));
}

/* Whether a parameter that isn't updated has anything written at all. */
EVS_INLINE bool passes_through(evs_work work) {
    return work.format.extras || work.turn->zero_grad;
}

/* No update: outputs and the copy get the unchanged values. */
EVS_INLINE void pass_vector(evs_work work, evs_place at) {
    if (work.format.extras) {
        for (int slot = 0; slot < EVS_SLOT_OUT; slot++)
            if (slot != EVS_SLOT_STEP && output(work, slot).data != input(work, slot).data)
                store(output(work, slot), at, load(input(work, slot), at));
        if (work.job->data[EVS_SLOT_COPY])
            store_copy(work, at, load_weight(work, at));
    }
    if (work.turn->zero_grad)
        store(gradient(work), at, vsplat(0));
}

#endif
