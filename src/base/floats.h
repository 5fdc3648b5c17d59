/* One number of any floating type, as its bits. */
#ifndef EVS_BASE_FLOATS_H
#define EVS_BASE_FLOATS_H

#include "base/half.h"

EVS_INLINE int float_size(evs_dtype dtype) {
    return dtype == EVS_F64 ? 8 : dtype == EVS_F32 ? 4 : 2;
}

/* Rounds to nearest. */
EVS_INLINE uint64_t encode_float(double x, evs_dtype dtype) {
    if (dtype == EVS_F64)
        return f64_bits(x);
    return dtype == EVS_F32 ? f32_bits((float)x) : f64_to_half(x, dtype);
}

EVS_INLINE double decode_float(uint64_t bits, evs_dtype dtype) {
    if (dtype == EVS_F64)
        return f64_from_bits(bits);
    if (dtype == EVS_F32)
        return f32_from_bits((uint32_t)bits);
    return dtype == EVS_F16 ? f16_to_f32((uint16_t)bits) : bf16_to_f32((uint16_t)bits);
}

EVS_INLINE uint64_t float_sign(evs_dtype dtype) {
    return (uint64_t)1 << (8 * float_size(dtype) - 1);
}

/* The place of the type's nearest number among all its numbers; both zeros are at 0. */
EVS_INLINE int64_t float_rank(double x, evs_dtype dtype) {
    const uint64_t bits = encode_float(x, dtype);
    const int64_t magnitude = (int64_t)(bits & (float_sign(dtype) - 1));
    return bits & float_sign(dtype) ? -magnitude : magnitude;
}

EVS_INLINE double float_at_rank(int64_t rank, evs_dtype dtype) {
    return decode_float(rank < 0 ? (uint64_t)-rank | float_sign(dtype) : (uint64_t)rank, dtype);
}

#endif
