/* NEON on AArch64: 16 bytes. */
#ifndef EVS_SIMD_NEON_H
#define EVS_SIMD_NEON_H

#include <arm_neon.h>

#define LANES (128 / EVS_REAL_BITS)
#include "simd/cpu_vector.h"

/* The first bytes of a register, from any address, without reading past them. */
EVS_INLINE uint8x8_t load_four_bytes(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return vreinterpret_u8_u32(vdup_n_u32(word));
}

#if EVS_REAL_BITS == 32

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    return vfmaq_f32(c, a, b);
}

EVS_INLINE vreal vsqrt(vreal x) {
    return vsqrtq_f32(x);
}

EVS_INLINE vreal vload_f16(const uint16_t *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

EVS_INLINE vreal vload_bf16(const uint16_t *from) {
    return vfrom_bits(vshll_n_u16(vld1_u16(from), 16));
}

EVS_INLINE vreal vload_f32(const float *from) {
    return vload(from);
}

EVS_INLINE void vstore_f16(uint16_t *to, vreal x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

EVS_INLINE void vstore_high16(uint16_t *to, vbits x) {
    vst1_u16(to, vshrn_n_u32(x, 16));
}

EVS_INLINE vreal vround_f16(vreal x) {
    return vcvt_f32_f16(vcvt_f16_f32(x));
}

EVS_INLINE vbits vmul_wide(vbits a, uint32_t b, vbits *high) {
    const uint32x4_t first = vreinterpretq_u32_u64(vmull_n_u32(vget_low_u32(a), b));
    const uint32x4_t second = vreinterpretq_u32_u64(vmull_high_n_u32(a, b));
    *high = vuzp2q_u32(first, second);
    return vuzp1q_u32(first, second);
}

EVS_INLINE void vstore_columns(real *to, int64_t pitch, const vreal *rows) {
    const float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    EVS_UNROLL
    for (int64_t half = 0; half < 2; half++) {
        vstore(to + 2 * half * pitch, vzip1q_f32(even.val[half], odd.val[half]));
        vstore(to + (2 * half + 1) * pitch, vzip2q_f32(even.val[half], odd.val[half]));
    }
}

EVS_INLINE vbits vmin_unsigned(vbits a, vbits b) {
    return vminq_u32(a, b);
}

EVS_INLINE vbits vmax_unsigned(vbits a, vbits b) {
    return vmaxq_u32(a, b);
}

EVS_INLINE vbits vmin_signed(vbits a, vbits b) {
    return (vbits)vminq_s32((int32x4_t)a, (int32x4_t)b);
}

EVS_INLINE vbits vmax_signed(vbits a, vbits b) {
    return (vbits)vmaxq_s32((int32x4_t)a, (int32x4_t)b);
}

EVS_INLINE vbits vgroup_max(vbits x) {
    return vsplat_bits(vmaxvq_u32(x));
}

EVS_INLINE vbits vload_u8(const uint8_t *from) {
    return vmovl_u16(vget_low_u16(vmovl_u8(load_four_bytes(from))));
}

EVS_INLINE vbits vload_i8(const int8_t *from) {
    return (vbits)vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(load_four_bytes(from)))));
}

EVS_INLINE vbits vload_i16(const int16_t *from) {
    return (vbits)vmovl_s16(vld1_s16(from));
}

EVS_INLINE void vstore_high8(uint8_t *to, vbits x) {
    const uint8x8_t high = vqtbl1_u8((uint8x16_t)x, vcreate_u8(0x0f0b0703));
    const uint32_t word = vget_lane_u32(vreinterpret_u32_u8(high), 0);
    memcpy(to, &word, sizeof word);
}

/* Arm's cores notice a run of whole lines by themselves, and write it past the caches. */
EVS_INLINE void vstream(real *to, vreal x) {
    vstore(to, x);
}

EVS_INLINE void vstream_end(void) {}

#else

/* Neither of the maximum instructions gives b for a NaN on either side. */
EVS_INLINE vreal vlarger(vreal a, vreal b) {
    return vselect(a > b, a, b);
}

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    return vfmaq_f64(c, a, b);
}

EVS_INLINE vreal vsqrt(vreal x) {
    return vsqrtq_f64(x);
}

EVS_INLINE vreal vload_f16(const uint16_t *from) {
    return vcvt_f64_f32(vget_low_f32(vcvt_f32_f16(vreinterpret_f16_u8(load_four_bytes(from)))));
}

EVS_INLINE vreal vload_bf16(const uint16_t *from) {
    const uint32x4_t widened = vshll_n_u16(vreinterpret_u16_u8(load_four_bytes(from)), 16);
    return vcvt_f64_f32(vreinterpret_f32_u32(vget_low_u32(widened)));
}

EVS_INLINE vreal vload_f32(const float *from) {
    return vcvt_f64_f32(vld1_f32(from));
}

#endif
#endif
