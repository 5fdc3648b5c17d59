/* AVX2 with FMA and F16C: 32 bytes. */
#ifndef EVS_SIMD_AVX2_H
#define EVS_SIMD_AVX2_H

#include <immintrin.h>

#define LANES (256 / EVS_REAL_BITS)
#include "simd/cpu_vector.h"

#if EVS_REAL_BITS == 32

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    return _mm256_fmadd_ps(a, b, c);
}

EVS_INLINE vreal vsqrt(vreal x) {
    return _mm256_sqrt_ps(x);
}

EVS_INLINE vreal vload_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

EVS_INLINE vreal vload_bf16(const uint16_t *from) {
    const __m256i twice = _mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from));
    return (vreal)_mm256_shuffle_epi8(twice,
                                      (__m256i)(vlane_numbers() * 0x02020000U + 0x01008080U));
}

EVS_INLINE vreal vload_f32(const float *from) {
    return vload(from);
}

EVS_INLINE void vstore_f16(uint16_t *to, vreal x) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

EVS_INLINE void vstore_high16(uint16_t *to, vbits x) {
    const __m256i high = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi64x(0x0f0e0b0a07060302));
    _mm_storeu_si128((void *)to, _mm256_castsi256_si128(_mm256_permute4x64_epi64(high, 0x08)));
}

EVS_INLINE vreal vround_f16(vreal x) {
    return _mm256_cvtph_ps(_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

EVS_INLINE vbits vmul_wide(vbits a, uint32_t b, vbits *high) {
    const __m256i factor = _mm256_set1_epi32((int)b);
    const __m256 first = (__m256)_mm256_mul_epu32(_mm256_shuffle_epi32((__m256i)a, 0x50), factor);
    const __m256 second = (__m256)_mm256_mul_epu32(_mm256_shuffle_epi32((__m256i)a, 0xfa), factor);
    *high = (vbits)_mm256_shuffle_ps(first, second, 0xdd);
    return (vbits)_mm256_shuffle_ps(first, second, 0x88);
}

EVS_INLINE void vstore_columns(real *to, int64_t pitch, const vreal *rows) {
    const vreal pairs[] = {
        _mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
        _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
    EVS_UNROLL
    for (int i = 0; i < 4; i++) {
        const vreal columns = i % 2 ? _mm256_shuffle_ps(pairs[i - 1], pairs[i], 0xee)
                                    : _mm256_shuffle_ps(pairs[i], pairs[i + 1], 0x44);
        _mm_storeu_ps(to + i * pitch, _mm256_castps256_ps128(columns));
        _mm_storeu_ps(to + (i + 4) * pitch, _mm256_extractf128_ps(columns, 1));
    }
}

EVS_INLINE vbits vmin_unsigned(vbits a, vbits b) {
    return (vbits)_mm256_min_epu32((__m256i)a, (__m256i)b);
}

EVS_INLINE vbits vmax_unsigned(vbits a, vbits b) {
    return (vbits)_mm256_max_epu32((__m256i)a, (__m256i)b);
}

EVS_INLINE vbits vmin_signed(vbits a, vbits b) {
    return (vbits)_mm256_min_epi32((__m256i)a, (__m256i)b);
}

EVS_INLINE vbits vmax_signed(vbits a, vbits b) {
    return (vbits)_mm256_max_epi32((__m256i)a, (__m256i)b);
}

EVS_INLINE vbits vgroup_max(vbits x) {
    x = vmax_unsigned(x, (vbits)_mm256_permute2x128_si256((__m256i)x, (__m256i)x, 1));
    x = vmax_unsigned(x, (vbits)_mm256_shuffle_epi32((__m256i)x, 0x4e));
    return vmax_unsigned(x, (vbits)_mm256_shuffle_epi32((__m256i)x, 0xb1));
}

EVS_INLINE vbits vload_u8(const uint8_t *from) {
    return (vbits)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
}

EVS_INLINE vbits vload_i8(const int8_t *from) {
    return (vbits)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
}

EVS_INLINE vbits vload_i16(const int16_t *from) {
    return (vbits)_mm256_cvtepi16_epi32(_mm_loadu_si128((const void *)from));
}

EVS_INLINE void vstore_high8(uint8_t *to, vbits x) {
    const __m256i high = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0f0b0703));
    const __m256i together = _mm256_permutevar8x32_epi32(high, _mm256_set1_epi64x(4LL << 32));
    _mm_storeu_si64(to, _mm256_castsi256_si128(together));
}

/* A whole group. Packing stays within each half of a register, so the bytes are in order only in
 * runs of four: the vectors' first halves, then their second ones. */
#define BYTE_VECTORS 4

typedef __m256i vbytes;

EVS_INLINE vbytes vbytes_of(const vbits *x, uint32_t shift, uint32_t least) {
    __m256i shifted[BYTE_VECTORS];
    EVS_UNROLL
    for (int k = 0; k < BYTE_VECTORS; k++)
        shifted[k] = _mm256_srai_epi32((__m256i)x[k], (int)shift);
    const vbytes bytes = _mm256_packus_epi16(_mm256_packs_epi32(shifted[0], shifted[1]),
                                             _mm256_packs_epi32(shifted[2], shifted[3]));
    return least ? _mm256_max_epu8(bytes, _mm256_set1_epi8((char)least)) : bytes;
}

/* Saturation keeps a sign, and a mask. */
EVS_INLINE vbytes pack_signed(vmask a, vmask b, vmask c, vmask d) {
    return _mm256_packs_epi16(_mm256_packs_epi32((__m256i)a, (__m256i)b),
                              _mm256_packs_epi32((__m256i)c, (__m256i)d));
}

EVS_INLINE vbytes vbytes_with_signs(vbytes bytes, const vreal *x) {
    const vbytes signs = pack_signed((vmask)x[0], (vmask)x[1], (vmask)x[2], (vmask)x[3]);
    return bytes | (signs & _mm256_set1_epi8(INT8_MIN));
}

EVS_INLINE vbytes vbytes_unless_below(vbytes bytes, const vreal *x, real least) {
    return bytes & ~pack_signed(x[0] < least, x[1] < least, x[2] < least, x[3] < least);
}

EVS_INLINE vbits vbytes_part(vbytes bytes, int k) {
    return (vbits)_mm256_shuffle_epi8(bytes,
                                      (__m256i)((vlane_numbers() % 4 + 4 * (uint32_t)k) << 24));
}

EVS_INLINE void vstore_bytes(uint8_t *to, vbytes bytes) {
    const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
    _mm256_storeu_si256((void *)to, _mm256_permutevar8x32_epi32(bytes, order));
}

EVS_INLINE void vstream(real *to, vreal x) {
    _mm256_stream_ps(to, x);
}

EVS_INLINE void vstream_end(void) {
    _mm_sfence();
}

#else

EVS_INLINE vreal vlarger(vreal a, vreal b) {
    return _mm256_max_pd(a, b);
}

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    return _mm256_fmadd_pd(a, b, c);
}

EVS_INLINE vreal vsqrt(vreal x) {
    return _mm256_sqrt_pd(x);
}

EVS_INLINE vreal vload_f16(const uint16_t *from) {
    return _mm256_cvtps_pd(_mm_cvtph_ps(_mm_loadu_si64(from)));
}

EVS_INLINE vreal vload_bf16(const uint16_t *from) {
    const __m128i widened = _mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadu_si64(from));
    return _mm256_cvtps_pd(_mm_castsi128_ps(widened));
}

EVS_INLINE vreal vload_f32(const float *from) {
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
}

#endif
#endif
