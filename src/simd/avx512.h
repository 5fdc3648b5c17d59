/* AVX-512 F, DQ, BW and VL: 64 bytes. */
#ifndef EVS_SIMD_AVX512_H
#define EVS_SIMD_AVX512_H

#include <immintrin.h>

#define LANES (512 / EVS_REAL_BITS)
#include "simd/cpu_vector.h"

#if EVS_REAL_BITS == 32

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    return _mm512_fmadd_ps(a, b, c);
}

EVS_INLINE vreal vsqrt(vreal x) {
    return _mm512_sqrt_ps(x);
}

EVS_INLINE vreal vload_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

EVS_INLINE vreal vload_bf16(const uint16_t *from) {
    return vfrom_bits((vbits)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from)) << 16);
}

EVS_INLINE vreal vload_f32(const float *from) {
    return vload(from);
}

EVS_INLINE void vstore_f16(uint16_t *to, vreal x) {
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

EVS_INLINE void vstore_high16(uint16_t *to, vbits x) {
    _mm256_storeu_si256((void *)to, _mm512_cvtepi32_epi16((__m512i)(x >> 16)));
}

EVS_INLINE vreal vround_f16(vreal x) {
    return _mm512_cvtph_ps(_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

EVS_INLINE vbits vmul_wide(vbits a, uint32_t b, vbits *high) {
    const __m512i factor = _mm512_set1_epi32((int)b);
    const __m512i even = _mm512_mul_epu32((__m512i)a, factor);
    const __m512i odd = _mm512_mul_epu32(_mm512_srli_epi64((__m512i)a, 32), factor);
    *high = (vbits)_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_CDAB);
    return (vbits)_mm512_mask_shuffle_epi32(even, 0xaaaa, odd, _MM_PERM_CDAB);
}

EVS_INLINE void vstore_columns(real *to, int64_t pitch, const vreal *rows) {
    const vreal pairs[] = {
        _mm512_unpacklo_ps(rows[0], rows[1]), _mm512_unpacklo_ps(rows[2], rows[3]),
        _mm512_unpackhi_ps(rows[0], rows[1]), _mm512_unpackhi_ps(rows[2], rows[3])};
    EVS_UNROLL
    for (int i = 0; i < 4; i++) {
        const vreal columns = i % 2 ? _mm512_shuffle_ps(pairs[i - 1], pairs[i], 0xee)
                                    : _mm512_shuffle_ps(pairs[i], pairs[i + 1], 0x44);
        _mm_storeu_ps(to + i * pitch, _mm512_castps512_ps128(columns));
        _mm_storeu_ps(to + (i + 4) * pitch, _mm512_extractf32x4_ps(columns, 1));
        _mm_storeu_ps(to + (i + 8) * pitch, _mm512_extractf32x4_ps(columns, 2));
        _mm_storeu_ps(to + (i + 12) * pitch, _mm512_extractf32x4_ps(columns, 3));
    }
}

EVS_INLINE vbits vmin_unsigned(vbits a, vbits b) {
    return (vbits)_mm512_min_epu32((__m512i)a, (__m512i)b);
}

EVS_INLINE vbits vmax_unsigned(vbits a, vbits b) {
    return (vbits)_mm512_max_epu32((__m512i)a, (__m512i)b);
}

EVS_INLINE vbits vmin_signed(vbits a, vbits b) {
    return (vbits)_mm512_min_epi32((__m512i)a, (__m512i)b);
}

EVS_INLINE vbits vmax_signed(vbits a, vbits b) {
    return (vbits)_mm512_max_epi32((__m512i)a, (__m512i)b);
}

EVS_INLINE vbits vgroup_max(vbits x) {
    return vsplat_bits(_mm512_reduce_max_epu32((__m512i)x));
}

EVS_INLINE vbits vload_u8(const uint8_t *from) {
    return (vbits)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)from));
}

EVS_INLINE vbits vload_i8(const int8_t *from) {
    return (vbits)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)from));
}

EVS_INLINE vbits vload_i16(const int16_t *from) {
    return (vbits)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const void *)from));
}

EVS_INLINE void vstore_high8(uint8_t *to, vbits x) {
    _mm_storeu_si128((void *)to, _mm512_cvtepi32_epi8((__m512i)(x >> 24)));
}

EVS_INLINE void vstream(real *to, vreal x) {
    _mm512_stream_ps(to, x);
}

EVS_INLINE void vstream_end(void) {
    _mm_sfence();
}

#else

EVS_INLINE vreal vlarger(vreal a, vreal b) {
    return _mm512_max_pd(a, b);
}

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    return _mm512_fmadd_pd(a, b, c);
}

EVS_INLINE vreal vsqrt(vreal x) {
    return _mm512_sqrt_pd(x);
}

EVS_INLINE vreal vload_f16(const uint16_t *from) {
    return _mm512_cvtps_pd(_mm256_cvtph_ps(_mm_loadu_si128((const void *)from)));
}

EVS_INLINE vreal vload_bf16(const uint16_t *from) {
    const __m256i widened = _mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from));
    return _mm512_cvtps_pd(_mm256_castsi256_ps(_mm256_slli_epi32(widened, 16)));
}

EVS_INLINE vreal vload_f32(const float *from) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
}

#endif
#endif
