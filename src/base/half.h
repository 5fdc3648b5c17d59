/* The two 16-bit floating formats, one number at a time. Rounding is to nearest even. */
#ifndef EVS_BASE_HALF_H
#define EVS_BASE_HALF_H

#include "base/portable.h"

EVS_INLINE float f16_to_f32(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000U) << 16;
    const uint32_t magnitude = half & 0x7fffU;
    if (magnitude >= 0x7c00U)
        return f32_from_bits(sign | 0x7f800000U | magnitude << 13);
    if (magnitude >= 0x0400U)
        return f32_from_bits(sign | ((magnitude << 13) + (112U << 23)));
    return f32_from_bits(sign | f32_bits((float)magnitude * 0x1p-24F));
}

EVS_INLINE float bf16_to_f32(uint16_t half) {
    return f32_from_bits((uint32_t)half << 16);
}

/* bits / 2^shift, rounded to nearest even. */
EVS_INLINE uint32_t shift_to_nearest(uint32_t bits, uint32_t shift) {
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

EVS_INLINE uint16_t f32_to_f16(float x) {
    const uint32_t sign = f32_bits(x) >> 16 & 0x8000U;
    const uint32_t magnitude = f32_bits(x) & 0x7fffffffU;
    const uint32_t exponent = magnitude >> 23;
    uint32_t half = 0;
    if (magnitude > 0x7f800000U)
        half = 0x7e00U;
    else if (exponent >= 127 + 16)
        half = 0x7c00U;
    else if (exponent >= 127 - 14)
        half = shift_to_nearest(magnitude - (112U << 23), 13);
    else if (exponent >= 127 - 25)
        half = shift_to_nearest((magnitude & 0x7fffffU) | 0x800000U, 126 - exponent);
    return (uint16_t)(sign | half);
}

EVS_INLINE uint16_t f32_to_bf16(float x) {
    return (uint16_t)(x != x ? 0x7fc0U : shift_to_nearest(f32_bits(x), 16));
}

/* An inexact result gets an odd last bit, so that rounding it again to a half format gives what
 * rounding the double once would. */
EVS_INLINE float f64_to_f32_odd(double x) {
    const float nearest = (float)x;
    if ((double)nearest == x || x != x)
        return nearest;
    const uint32_t toward_zero = f32_bits(nearest) - (fabs((double)nearest) > fabs(x) ? 1 : 0);
    return f32_from_bits(toward_zero | 1);
}

EVS_INLINE uint16_t f64_to_half(double x, evs_dtype dtype) {
    const float odd = f64_to_f32_odd(x);
    return dtype == EVS_F16 ? f32_to_f16(odd) : f32_to_bf16(odd);
}

#endif
