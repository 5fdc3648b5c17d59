/* Stochastic rounding of f32: add noise below the bits that stay, and cut the others off. The
 * chance of rounding away from zero is then the fraction that is cut, so the mean is exact. */
#ifndef EVS_MATH_STORAGE_ROUNDING_H
#define EVS_MATH_STORAGE_ROUNDING_H

#include "math/storage/noise_key.h"
#include "simd/simd.h"

#define QUIET_NAN 0x7fc00000U

typedef enum evs_noise_use { NOISE_WEIGHT, NOISE_MEAN, NOISE_SQUARES, NOISE_SLOW } evs_noise_use;

/* What an element's draws in one step come from. A strong hash gives each count another key, which
 * makes them uniform and independent. Where a count starts again the key repeats, and the gradient
 * tells the steps apart. A wide product spreads each of its bits, the sign too, over the word. */
EVS_INLINE vbits mix_noise(evs_noise_key key, int64_t index, vreal gradient) {
    const uint32_t first = key + (uint32_t)index * EVS_NOISE_STRIDE;
    const vbits counter = vbits_of(gradient) + first + vlane_numbers() * EVS_NOISE_STRIDE;
    vbits high;
    const vbits low = vmul_wide(counter, 0xd2511f53U, &high);
    return low ^ high;
}

/* Random top bits. AMSGrad's maximum shares its noise with v, and so stays above it. */
EVS_INLINE vbits draw_noise(vbits mixed, evs_noise_use use) {
    return mixed * (use == NOISE_WEIGHT    ? 0x9e3779b1U
                    : use == NOISE_MEAN    ? 0x85ebca77U
                    : use == NOISE_SQUARES ? 0xc2b2ae3dU
                                           : 0x27d4eb2fU);
}

/* In place of noise, it rounds to nearest, with ties away from zero. */
EVS_INLINE vbits no_noise(void) {
    return vsplat_bits(0x80000000U);
}

/* The caller ignores the result's low `cut` bits. */
EVS_INLINE vbits add_noise(vbits bits, vbits noise, uint32_t cut) {
    return bits + (noise >> (32 - cut));
}

/* Of a result of arithmetic. A NaN loses its payload, from which a carry could run into the sign
 * and leave zero. */
EVS_INLINE vbits roundable_bits(vreal x) {
    const vbits bits = vmin_signed(vbits_of(x), vsplat_bits(QUIET_NAN));
    return NANS_ARE_POSITIVE ? bits : vmin_unsigned(bits, vsplat_bits(QUIET_NAN | REAL_SIGN));
}

/* The high half of the result is a bf16 number. */
EVS_INLINE vbits round_to_bf16(vreal x, vbits noise) {
    return add_noise(roundable_bits(x), noise, 16);
}

/* An infinite moment would freeze its weight, or make it NaN. A NaN stays. */
EVS_INLINE vreal saturate_f16(vreal x) {
    const vreal largest = vsplat(65504);
    return vselect(x > largest, largest, vselect(x < -largest, -largest, x));
}

#endif
