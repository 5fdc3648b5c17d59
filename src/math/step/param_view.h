/* A parameter as a kernel sees it, and its weight and moments in whatever format. */
#ifndef EVS_MATH_STEP_PARAM_VIEW_H
#define EVS_MATH_STEP_PARAM_VIEW_H

#include "math/rules/list.h"
#include "math/storage/access.h"
#include "math/storage/noise_key.h"
#include "tasks/step_task.h"

/* It travels by value. A kernel makes constant what it can of the format and what follows it. */
typedef struct evs_param_view {
    const evs_param_desc *desc;
    const evs_side_desc *side; /* if its rule needs that */
    const evs_param_step *step;
    const evs_layout *layouts;
    evs_noise_key noise; /* the step's, where no store can seem to change it */
    evs_format format;
    evs_rule family, formula;
    evs_moment_kinds kinds;
    int moments;          /* a bit for each */
    bool plain_lines;     /* as math/step/lines.h has them, if that is known */
    int64_t crossed_grad; /* if not negative, a transposed gradient's offset at this plain place */
} evs_param_view;

/* The parameter's format, with all that the variant implies made constant. */
EVS_INLINE evs_format variant_format(evs_variant variant, const evs_param_desc *desc) {
    if (variant < EVS_VARIANT_DENSE)
        return tuned_format(variant);
    evs_format format = desc->format;
    format.strided = variant == EVS_VARIANT_STRIDED || variant == EVS_VARIANT_STRIDED_F64;
#if EVS_REAL_BITS == 64
    format.weight = EVS_F64;
    format.weights = EVS_WEIGHTS_NEAREST;
    format.moments = EVS_MOMENTS_F32;
#endif
    return format;
}

EVS_INLINE evs_param_view make_view(const evs_param_desc *desc, const evs_side_desc *side,
                                    const evs_param_step *step, const evs_layout *layouts,
                                    evs_variant variant, evs_rule family) {
    const evs_param_view view = {desc,
                                 side,
                                 step,
                                 layouts,
                                 step->noise_key,
                                 variant_format(variant, desc),
                                 family,
                                 step->formula,
                                 kinds_of(family),
                                 variant == EVS_VARIANT_F32_BARE ? 0 : desc->moments,
                                 false,
                                 -1};
    return view;
}

EVS_INLINE evs_param_view view_of(const evs_param_tables *tables, int64_t param,
                                  evs_variant variant, evs_rule family) {
    return make_view(&tables->descs[param], tables->sides ? &tables->sides[param] : NULL,
                     &tables->steps[param], tables->layouts, variant, family);
}

EVS_INLINE bool has_moment(evs_param_view view, int i) {
    return kind_of(view.kinds, i) != EVS_NO_MOMENT && (view.moments >> i & 1);
}

EVS_INLINE evs_moment_format moment_format(evs_param_view view, int i) {
    return format_for(kind_of(view.kinds, i), view.format.weights, view.format.moments);
}

EVS_INLINE evs_operand slot_operand(evs_param_view view, int slot, const void *data,
                                    evs_dtype dtype) {
    const int32_t layout = view.format.strided ? view.desc->layouts[slot] : EVS_DENSE;
    return make_operand(
        data, layout == EVS_DENSE ? NULL : view.layouts + view.desc->first_layout + layout, dtype);
}

EVS_INLINE evs_operand input(evs_param_view view, int slot, evs_dtype dtype) {
    return slot_operand(view, slot, view.desc->data[slot], dtype);
}

EVS_INLINE evs_operand output(evs_param_view view, int slot, evs_dtype dtype) {
    return input(view, view.format.outputs ? EVS_SLOT_OUT + slot : slot, dtype);
}

EVS_INLINE evs_operand gradient(evs_param_view view) {
    return slot_operand(view, EVS_SLOT_GRAD, view.step->grad, view.format.grad);
}

EVS_INLINE evs_operand origin_of(evs_param_view view) {
    const evs_moment_format format =
        format_for(EVS_WEIGHT_LIKE, view.format.weights, view.format.moments);
    return slot_operand(view, EVS_SLOT_ORIGIN, side_data(view.side, EVS_SLOT_ORIGIN),
                        moment_dtype(format, REAL_DTYPE));
}

EVS_INLINE const real *coefficients(evs_param_view view) {
#if EVS_REAL_BITS == 32
    return view.step->coefficients.f32;
#else
    return view.step->coefficients.f64;
#endif
}

EVS_INLINE vreal load_crossed_grad(evs_param_view view) {
    vreal grad = vsplat(0);
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        grad[lane] =
            ((const real *)
                 view.step->grad)[view.crossed_grad + (int64_t)lane * view.desc->grad_pitch];
    return grad;
}

/* Unscaled and clipped. */
EVS_INLINE vreal load_grad(evs_param_view view, evs_place at) {
    const real *c = coefficients(view);
    const vreal grad =
        at.plain && view.crossed_grad >= 0 ? load_crossed_grad(view) : load(gradient(view), at);
    return (at.plain ? grad : grad * c[EVS_GRAD_SHIFT]) * c[EVS_GRAD_FACTOR];
}

/* What lies below it is stored as 0. math/storage/underflow.h says why. */
EVS_INLINE real least_moment(evs_param_view view, int moment) {
    return kind_of(view.kinds, moment) == EVS_MEAN_OF_SQUARES ? coefficients(view)[EVS_LEAST_SQUARE]
                                                              : REAL_MIN;
}

EVS_INLINE vreal flush_below(real least, vreal x) {
    return vselect(vabs(x) < least, vsplat(0), x);
}

#if EVS_REAL_BITS == 32

#include "math/storage/codes.h"
#include "math/storage/linear_codes.h"
#include "math/storage/weights.h"

EVS_INLINE vreal load_weight(evs_param_view view, evs_place at) {
    const evs_weight from = {view.format.weights, input(view, EVS_SLOT_WEIGHT, view.format.weight),
                             input(view, EVS_SLOT_EXTRA, EVS_F32)};
    return load_full_weight(from, at);
}

/* Returns the number that the format keeps. Here and for the moments, g only varies the noise. */
EVS_INLINE vreal store_weight(evs_param_view view, evs_place at, vreal p, vreal g) {
    const evs_weight to = {view.format.weights, output(view, EVS_SLOT_WEIGHT, view.format.weight),
                           output(view, EVS_SLOT_EXTRA, EVS_F32)};
    return store_full_weight(to, at, p,
                             draw_noise(mix_noise(view.noise, at.index, g), NOISE_WEIGHT));
}

EVS_INLINE evs_noise_use moment_noise(evs_moment_kind kind) {
    return kind == EVS_SIGNED_MEAN       ? NOISE_MEAN
           : kind == EVS_MEAN_OF_SQUARES ? NOISE_SQUARES
                                         : NOISE_SLOW;
}

EVS_INLINE bool has_linear_codes(evs_param_view view) {
    return view.family == EVS_MUON && view.format.moments == EVS_MOMENTS_INT8 && view.desc->linear;
}

/* These two take as many vectors as update_vectors. */
EVS_INLINE void load_moment(evs_param_view view, int i, evs_place first, int vectors, vreal *x) {
    const int slot = EVS_SLOT_MOMENT + i;
    if (has_linear_codes(view)) {
        EVS_EACH_VECTOR (k, vectors)
            x[k] =
                load_linear_codes(input(view, slot, EVS_I8), view.desc->data[EVS_SLOT_SCALES + i],
                                  place_in_group(first, k));
        return;
    }
    if (vectors == GROUP_VECTORS && moment_format(view, i) == EVS_MOMENTS_INT8) {
        const uint32_t offset = load_offset(view.desc->data[EVS_SLOT_SCALES + i], first.index);
        EVS_EACH_VECTOR (k, vectors)
            x[k] = load_codes(input(view, slot, code_dtype(kind_of(view.kinds, i))), offset,
                              place_in_group(first, k));
        return;
    }
    const evs_dtype dtype = moment_dtype(moment_format(view, i), EVS_F32);
    EVS_EACH_VECTOR (k, vectors) {
        x[k] = load(input(view, slot, dtype), place_in_group(first, k));
        if (dtype == EVS_F16) /* a conversion may have overflowed */
            x[k] = saturate_f16(x[k]);
    }
}

EVS_INLINE void store_moment(evs_param_view view, int i, evs_place first, int vectors,
                             const vreal *x, const vreal *g) {
    const int slot = EVS_SLOT_MOMENT + i;
    vbits noise[GROUP_VECTORS];
    EVS_EACH_VECTOR (k, vectors)
        noise[k] = draw_noise(mix_noise(view.noise, place_in_group(first, k).index, g[k]),
                              moment_noise(kind_of(view.kinds, i)));
    if (vectors == GROUP_VECTORS && has_linear_codes(view)) {
        store_linear_codes(output(view, slot, EVS_I8),
                           output(view, EVS_SLOT_SCALES + i, EVS_BF16).data, first, x, noise);
        return;
    }
    if (vectors == GROUP_VECTORS && moment_format(view, i) == EVS_MOMENTS_INT8) {
        store_codes(output(view, slot, code_dtype(kind_of(view.kinds, i))),
                    output(view, EVS_SLOT_SCALES + i, EVS_I16).data, first, x, noise,
                    least_moment(view, i));
        return;
    }
    EVS_EACH_VECTOR (k, vectors) {
        const vreal kept = flush_below(least_moment(view, i), x[k]);
        if (moment_format(view, i) == EVS_MOMENTS_BF16)
            store_bits(output(view, slot, EVS_BF16), place_in_group(first, k),
                       round_to_bf16(kept, noise[k]));
        else if (moment_format(view, i) == EVS_MOMENTS_F16)
            store(output(view, slot, EVS_F16), place_in_group(first, k), saturate_f16(kept));
        else
            store(output(view, slot, EVS_F32), place_in_group(first, k), kept);
    }
}

#else

EVS_INLINE vreal load_weight(evs_param_view view, evs_place at) {
    return load(input(view, EVS_SLOT_WEIGHT, EVS_F64), at);
}

EVS_INLINE vreal store_weight(evs_param_view view, evs_place at, vreal p, vreal g) {
    (void)g;
    store(output(view, EVS_SLOT_WEIGHT, EVS_F64), at, p);
    return p;
}

EVS_INLINE void load_moment(evs_param_view view, int i, evs_place first, int vectors, vreal *x) {
    EVS_EACH_VECTOR (k, vectors)
        x[k] = load(input(view, EVS_SLOT_MOMENT + i, EVS_F64), place_in_group(first, k));
}

EVS_INLINE void store_moment(evs_param_view view, int i, evs_place first, int vectors,
                             const vreal *x, const vreal *g) {
    (void)g;
    EVS_EACH_VECTOR (k, vectors)
        store(output(view, EVS_SLOT_MOMENT + i, EVS_F64), place_in_group(first, k),
              flush_below(least_moment(view, i), x[k]));
}

#endif
#endif
