/* Linear 8-bit moments: an i8 times its group's bf16 scale, which gives the largest number a code
 * near 127. Orthogonalising mixes all elements, so only the error beside the largest matters, and
 * that is a fifth of what codes.h leaves. */
#ifndef EVS_MATH_STORAGE_LINEAR_CODES_H
#define EVS_MATH_STORAGE_LINEAR_CODES_H

#include "math/storage/bit_access.h"
#include "math/storage/rounding.h"

/* Added to a small number, it rounds that to an integer, and leaves it in the low bits. */
#define INTEGER_MAKER 0x1.8p23F

EVS_INLINE vreal load_linear_codes(evs_operand codes, const void *scales, evs_place at) {
    const vreal code =
        vfrom_bits(load_bits(codes, at) + vbits_of(vsplat(INTEGER_MAKER))) - INTEGER_MAKER;
    return code * f32_from_bits((uint32_t)*scale_at(scales, at.index) << 16);
}

/* This thread's GROUP_VECTORS of one group. With an infinity or a NaN it is all NaN, and it is all
 * zeros where the scale would be subnormal. */
EVS_INLINE void store_linear_codes(evs_operand codes, void *scales, evs_place first, const vreal *x,
                                   const vbits *noise) {
    vbits peak = vsplat_bits(0);
    EVS_EACH_VECTOR (k, GROUP_VECTORS)
        peak = vmax_unsigned(peak, vbits_of(vabs(x[k])));
    /* A little above a 127th, so that no noise carries a code to 128. */
    const vreal least = vfrom_bits(vgroup_max(peak)) * (1 / 126.99F);
    const bool is_usual = least[0] >= REAL_MIN && least[0] < INFINITY;
    const uint32_t scale = is_usual              ? (vbits_of(least)[0] + 0xffffU) & 0xffff0000U
                           : least[0] < REAL_MIN ? 0
                                                 : QUIET_NAN;
    if ((uint64_t)first.index % EVS_INT8_GROUP_SIZE == 0)
        *scale_at(scales, first.index) = (uint16_t)(scale >> 16);
    const vreal inverse = vsplat(1 / f32_from_bits(scale));
    EVS_EACH_VECTOR (k, GROUP_VECTORS) {
        const vreal around_zero = vfrom_bits(noise[k] >> 9 | vbits_of(vsplat(1))) - 1.5F;
        const vbits code = vbits_of(vfma(x[k], inverse, around_zero) + INTEGER_MAKER) << 24;
        store_bits(codes, place_in_group(first, k), is_usual ? code : vsplat_bits(0));
    }
}

#endif
