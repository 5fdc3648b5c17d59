/* One lane, for any processor. Without a hardware fma, libm's gives the same bits slowly. */
#ifndef EVS_SIMD_SCALAR_H
#define EVS_SIMD_SCALAR_H

#include "base/half.h"

#define LANES 1
#include "simd/cpu_vector.h"

EVS_INLINE vreal vload_f16(const uint16_t *from) {
    return vsplat(f16_to_f32(*from));
}

EVS_INLINE vreal vload_bf16(const uint16_t *from) {
    return vsplat(bf16_to_f32(*from));
}

EVS_INLINE vreal vload_f32(const float *from) {
    return vsplat(*from);
}

#if EVS_REAL_BITS == 32

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    return vsplat(fmaf(a[0], b[0], c[0]));
}

EVS_INLINE vreal vsqrt(vreal x) {
    return vsplat(sqrtf(x[0]));
}

EVS_INLINE void vstore_f16(uint16_t *to, vreal x) {
    *to = f32_to_f16(x[0]);
}

EVS_INLINE void vstore_high16(uint16_t *to, vbits x) {
    *to = (uint16_t)(x[0] >> 16);
}

EVS_INLINE vreal vround_f16(vreal x) {
    return vsplat(f16_to_f32(f32_to_f16(x[0])));
}

EVS_INLINE vbits vmul_wide(vbits a, uint32_t b, vbits *high) {
    *high = (vbits){(uint32_t)((uint64_t)a[0] * b >> 32)};
    return a * b;
}

EVS_INLINE void vstore_columns(real *to, int64_t pitch, const vreal *rows) {
    (void)pitch;
    for (int i = 0; i < 4; i++)
        to[i] = rows[i][0];
}

EVS_INLINE vbits vmin_unsigned(vbits a, vbits b) {
    return a[0] < b[0] ? a : b;
}

EVS_INLINE vbits vmax_unsigned(vbits a, vbits b) {
    return a[0] > b[0] ? a : b;
}

EVS_INLINE vbits vmin_signed(vbits a, vbits b) {
    return (int32_t)a[0] < (int32_t)b[0] ? a : b;
}

EVS_INLINE vbits vmax_signed(vbits a, vbits b) {
    return (int32_t)a[0] > (int32_t)b[0] ? a : b;
}

EVS_INLINE vbits vgroup_max(vbits x) {
    return x;
}

EVS_INLINE vbits vload_u8(const uint8_t *from) {
    return vsplat_bits(*from);
}

EVS_INLINE vbits vload_i8(const int8_t *from) {
    return vsplat_bits((uint32_t)*from);
}

EVS_INLINE vbits vload_i16(const int16_t *from) {
    return vsplat_bits((uint32_t)*from);
}

EVS_INLINE void vstore_high8(uint8_t *to, vbits x) {
    *to = (uint8_t)(x[0] >> 24);
}

EVS_INLINE void vstream(real *to, vreal x) {
    vstore(to, x);
}

EVS_INLINE void vstream_end(void) {}

#else

EVS_INLINE vreal vlarger(vreal a, vreal b) {
    return a[0] > b[0] ? a : b;
}

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    return vsplat(fma(a[0], b[0], c[0]));
}

EVS_INLINE vreal vsqrt(vreal x) {
    return vsplat(sqrt(x[0]));
}

#endif
#endif
