/* The formats of a weight that is computed in f32.
 *
 * A split weight is the bf16 number nearest to the full one, with ties away from zero, and a signed
 * remainder: the difference of their bits. That is simply the full number's low half. */
#ifndef EVS_MATH_STORAGE_WEIGHTS_H
#define EVS_MATH_STORAGE_WEIGHTS_H

#include "math/storage/bit_access.h"
#include "math/storage/rounding.h"

typedef struct evs_weight {
    evs_weight_format format;
    evs_operand values;
    evs_operand extra; /* the master or remainder; the format gives its type */
} evs_weight;

EVS_INLINE bool is_split(evs_weight_format format) {
    return format == EVS_WEIGHTS_SPLIT8 || format == EVS_WEIGHTS_SPLIT16;
}

EVS_INLINE evs_operand as_type(evs_operand operand, evs_dtype dtype) {
    operand.dtype = dtype;
    return operand;
}

/* In full precision. Somebody else may have written the half weight since the last step; then that
 * value holds. */
EVS_INLINE vreal load_full_weight(evs_weight from, evs_place at) {
    const vreal weight = load(from.values, at);
    if (from.format == EVS_WEIGHTS_MASTER) {
        const vreal master = load(as_type(from.extra, EVS_F32), at);
        const vreal rounded = round_to_half(master, from.values.dtype);
        return vselect(vbits_of(rounded) == vbits_of(weight), master, weight);
    }
    if (!is_split(from.format))
        return weight;
    const vbits remainder = from.format == EVS_WEIGHTS_SPLIT8
                                ? load_bits(as_type(from.extra, EVS_I8), at) << 8
                                : load_bits(as_type(from.extra, EVS_I16), at);
    /* A stale remainder turns zero or infinity into a NaN. */
    const vreal joined = vfrom_bits(vbits_of(weight) + remainder);
    return vselect(visnan(joined), weight, joined);
}

/* Writes the master or remainder, and returns the number that the format keeps. */
EVS_INLINE vreal store_extra(evs_weight to, evs_place at, vreal p, vbits noise) {
    if (to.format == EVS_WEIGHTS_MASTER) {
        store(as_type(to.extra, EVS_F32), at, p);
        return p;
    }
    if (to.format == EVS_WEIGHTS_SPLIT16) {
        store_bits(as_type(to.extra, EVS_I16), at, roundable_bits(p) << 16);
        return vfrom_bits(roundable_bits(p));
    }
    const vbits rounded = add_noise(roundable_bits(p), noise, 8);
    store_bits(as_type(to.extra, EVS_I8), at, rounded << 16);
    return vfrom_bits(rounded & 0xffffff00U);
}

/* Returns the number that the format keeps. */
EVS_INLINE vreal store_full_weight(evs_weight to, evs_place at, vreal p, vbits noise) {
    if (to.format == EVS_WEIGHTS_NEAREST) {
        store(to.values, at, p);
        return to.values.dtype == EVS_F32 ? p : round_to_half(p, to.values.dtype);
    }
    if (to.format == EVS_WEIGHTS_STOCHASTIC) {
        const vbits rounded = round_to_bf16(p, noise);
        store_bits(as_type(to.values, EVS_BF16), at, rounded);
        return vfrom_bits(rounded & 0xffff0000U);
    }
    const vreal kept = store_extra(to, at, p, noise);
    if (to.format == EVS_WEIGHTS_MASTER)
        store(to.values, at, p);
    else
        store_bits(as_type(to.values, EVS_BF16), at, add_noise(vbits_of(kept), no_noise(), 16));
    return kept;
}

#endif
