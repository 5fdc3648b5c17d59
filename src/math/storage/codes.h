/* 8-bit moments: a window on the float's own bits.
 *
 * A number's level is its exponent and three bits of mantissa, rounded stochastically. Its code is
 * the level less an offset, which its group shares, and which gives the group's largest number the
 * top code. The levels themselves never move, so encoding twice changes nothing. Code 0 is zero.
 *
 * i8 codes are a sign and 7 bits, and span a ratio of 2^16; what lies below becomes zero. u8 codes
 * span 2^32, and what lies below gets code 1: an update is divided by it, and must not grow. */
#ifndef EVS_MATH_STORAGE_CODES_H
#define EVS_MATH_STORAGE_CODES_H

#include "math/storage/bit_access.h"
#include "math/storage/rounding.h"

enum {
    BITS_BELOW_LEVEL = 20,
    LEAST_OFFSET = 7 /* keeps the subnormals out of the window. A scale is the offset less this */
};

EVS_INLINE uint32_t load_offset(const void *scales, int64_t index) {
    return *scale_at(scales, index) + (uint32_t)LEAST_OFFSET;
}

EVS_INLINE vreal load_codes(evs_operand codes, uint32_t offset, evs_place at) {
    const bool has_sign = codes.dtype == EVS_I8;
    const vbits code = load_bits(codes, at);
    const vbits magnitude = (has_sign ? code & 0x7fU : code) << BITS_BELOW_LEVEL;
    /* Only for 0 is the negative the smaller. */
    const vbits bits = vmin_unsigned(magnitude + (offset << BITS_BELOW_LEVEL), -magnitude);
    return vfrom_bits(has_sign ? bits | (code & REAL_SIGN) : bits);
}

/* This thread's GROUP_VECTORS of one group. NaNs are quiet. For u8, nothing else has a sign,
 * and what lies below `least` is zero. Levels stay in place, above bits that don't matter, until
 * the code becomes a byte. */
EVS_INLINE void store_codes(evs_operand codes, void *scales, evs_place first, const vreal *x,
                            const vbits *noise, float least) {
    const bool has_sign = codes.dtype == EVS_I8;
    const uint32_t one = 1U << BITS_BELOW_LEVEL;
    vbits levels[GROUP_VECTORS];
    vbits peak = vsplat_bits(0);
    EVS_EACH_VECTOR (k, GROUP_VECTORS) {
        levels[k] = add_noise(vbits_of(has_sign || !NANS_ARE_POSITIVE ? vabs(x[k]) : x[k]),
                              noise[k], BITS_BELOW_LEVEL);
        peak = k ? vmax_unsigned(peak, levels[k]) : levels[k];
    }
    peak = vgroup_max(peak);
    if (__builtin_expect(peak[0] >= QUIET_NAN, false)) { /* a payload may have carried */
        peak = vsplat_bits(QUIET_NAN);
        EVS_EACH_VECTOR (k, GROUP_VECTORS)
            levels[k] = vmin_unsigned(levels[k], peak);
    }
    const vbits offset =
        vmax_signed((peak & -one) - (has_sign ? 127 : 255) * one, vsplat_bits(LEAST_OFFSET * one));
    if ((uint64_t)first.index % EVS_INT8_GROUP_SIZE == 0)
        *scale_at(scales, first.index) = (uint16_t)(offset[0] / one - LEAST_OFFSET);
    EVS_EACH_VECTOR (part, GROUP_VECTORS / BYTE_VECTORS) {
        const int k = part * BYTE_VECTORS;
        vbits above[BYTE_VECTORS];
        EVS_EACH_VECTOR (j, BYTE_VECTORS)
            above[j] = levels[k + j] - offset;
        const vbytes code = vbytes_of(above, BITS_BELOW_LEVEL, has_sign ? 0 : 1);
        store_bytes(codes, place_in_group(first, k),
                    has_sign ? vbytes_with_signs(code, x + k)
                             : vbytes_unless_below(code, x + k, least));
    }
}

#endif
