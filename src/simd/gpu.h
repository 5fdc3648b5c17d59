/* A GPU thread's neighbouring elements, as a vector. */
#ifndef EVS_SIMD_GPU_H
#define EVS_SIMD_GPU_H

#include "base/half.h"
#include "simd/gpu/intrinsics.h"
#include "simd/gpu/lanes.h"

#define CHAINS 1
#define GROUP_VECTORS 1

typedef lanes<real> vreal;
typedef lanes<real_bits> vbits;
typedef lanes<bool> vmask;

EVS_INLINE bool vector_aligned(const void *address, int element_size) {
    return reinterpret_cast<uintptr_t>(address) % min_i64(LANES * element_size, 16) == 0;
}

EVS_INLINE vreal vsplat(real x) {
    return x;
}

EVS_INLINE vreal vfma(vreal a, vreal b, vreal c) {
    EVS_EACH_LANE(vreal, fma(a[i], b[i], c[i]));
}

EVS_INLINE vreal vsqrt(vreal x) {
    EVS_EACH_LANE(vreal, sqrt(x[i]));
}

EVS_INLINE vreal vreal_of(vbits x) {
    EVS_EACH_LANE(vreal, (real)x[i]);
}

EVS_INLINE vreal vselect(vmask mask, vreal yes, vreal no) {
    EVS_EACH_LANE(vreal, mask[i] ? yes[i] : no[i]);
}

EVS_INLINE vreal vabs(vreal x) {
    EVS_EACH_LANE(vreal, fabs(x[i]));
}

EVS_INLINE vreal vload(const real *from) {
    return load_lanes(from);
}

EVS_INLINE void vstore(real *to, vreal x) {
    store_lanes(to, x);
}

EVS_INLINE vreal vload_f16(const uint16_t *from) {
    const lanes<uint16_t> half = load_lanes(from);
    EVS_EACH_LANE(vreal, __half2float(__ushort_as_half(half[i])));
}

EVS_INLINE vreal vload_bf16(const uint16_t *from) {
    const words<uint16_t> pairs = load_words(from);
    EVS_EACH_LANE(vreal, __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000U : pairs[i / 2] << 16));
}

EVS_INLINE vreal vload_f32(const float *from) {
    const lanes<float> single = load_lanes(from);
    EVS_EACH_LANE(vreal, single[i]);
}

#if EVS_REAL_BITS == 32

EVS_INLINE vbits vbits_of(vreal x) {
    EVS_EACH_LANE(vbits, __float_as_uint(x[i]));
}

EVS_INLINE vreal vfrom_bits(vbits x) {
    EVS_EACH_LANE(vreal, __uint_as_float(x[i]));
}

EVS_INLINE void vstore_f16(uint16_t *to, vreal x) {
    lanes<uint16_t> half;
    EVS_UNROLL
    for (int i = 0; i < LANES; i++)
        half[i] = __half_as_ushort(__float2half_rn(x[i]));
    store_lanes(to, half);
}

EVS_INLINE void vstore_high16(uint16_t *to, vbits x) {
    words<uint16_t> pairs;
    EVS_UNROLL
    for (int i = 0; i < LANES; i += 2)
        pairs[i / 2] = __byte_perm(x[i], x[i + 1], 0x7632);
    *reinterpret_cast<words<uint16_t> *>(to) = pairs;
}

EVS_INLINE void vstore_high8(uint8_t *to, vbits x) {
    words<uint8_t> quads;
    EVS_UNROLL
    for (int i = 0; i < LANES; i += 4)
        quads[i / 4] = __byte_perm(__byte_perm(x[i], x[i + 1], 0x73),
                                   __byte_perm(x[i + 2], x[i + 3], 0x73), 0x5410);
    *reinterpret_cast<words<uint8_t> *>(to) = quads;
}

EVS_INLINE vbits vload_u8(const uint8_t *from) {
    const words<uint8_t> quads = load_words(from);
    EVS_EACH_LANE(vbits, __byte_perm(quads[i / 4], 0, 0x4440 + i % 4));
}

EVS_INLINE vbits vload_i8(const int8_t *from) {
    const words<int8_t> quads = load_words(from);
    EVS_EACH_LANE(vbits, signed_byte(quads[i / 4], i % 4));
}

EVS_INLINE vbits vload_i16(const int16_t *from) {
    const words<int16_t> pairs = load_words(from);
    EVS_EACH_LANE(vbits, (int16_t)(pairs[i / 2] >> i % 2 * 16));
}

EVS_INLINE vbits vsplat_bits(uint32_t x) {
    return x;
}

EVS_INLINE vbits vlane_numbers() {
    EVS_EACH_LANE(vbits, i);
}

EVS_INLINE vbits vmin_unsigned(vbits a, vbits b) {
    EVS_EACH_LANE(vbits, min(a[i], b[i]));
}

EVS_INLINE vbits vmax_unsigned(vbits a, vbits b) {
    EVS_EACH_LANE(vbits, max(a[i], b[i]));
}

EVS_INLINE vbits vmin_signed(vbits a, vbits b) {
    EVS_EACH_LANE(vbits, min((int32_t)a[i], (int32_t)b[i]));
}

EVS_INLINE vbits vmax_signed(vbits a, vbits b) {
    EVS_EACH_LANE(vbits, max((int32_t)a[i], (int32_t)b[i]));
}

EVS_INLINE vbits vgroup_max(vbits x) {
    uint32_t most = x[0];
    EVS_UNROLL
    for (int i = 1; i < LANES; i++)
        most = max(most, x[i]);
    EVS_UNROLL
    for (int distance = 1; distance < EVS_INT8_GROUP_SIZE / LANES; distance *= 2)
        most = max(most, warp_exchange(most, distance));
    return most;
}

EVS_INLINE vreal vround_f16(vreal x) {
    EVS_EACH_LANE(vreal, __half2float(__float2half_rn(x[i])));
}

EVS_INLINE vbits vmul_wide(vbits a, uint32_t b, vbits *high) {
    vbits low;
    EVS_UNROLL
    for (int i = 0; i < LANES; i++) {
        const uint64_t product = uint64_t{a[i]} * b;
        low[i] = (uint32_t)product;
        (*high)[i] = (uint32_t)(product >> 32);
    }
    return low;
}

EVS_INLINE void vstore_columns(real *to, int64_t pitch, const vreal *rows) {
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        vreal column;
        EVS_UNROLL
        for (int i = 0; i < 4; i++)
            column[i] = rows[i][lane];
        vstore(to + lane * pitch, column);
    }
}

#else

EVS_INLINE vreal vlarger(vreal a, vreal b) {
    return vselect(a > b, a, b);
}

/* A peak or count has one value for all lanes, and so takes one lane's registers. */
EVS_INLINE vreal vpeak(vreal x, vreal peak) {
    double most = peak[0];
    EVS_UNROLL
    for (int i = 0; i < LANES; i++)
        most = x[i] > most ? x[i] : most;
    return most;
}

/* It divides only when a > peak b somewhere in the warp, which the sign of one fma tells exactly.
 * The warp then shares the upper half of its new peak, so that this soon becomes rare. */
EVS_INLINE vreal vpeak_quotient(vreal a, vreal b, vreal peak) {
    int signs = 0;
    EVS_UNROLL
    for (int i = 0; i < LANES; i++)
        signs |= __double2hiint(fma(peak[0], b[i], -a[i]));
    if (!warp_any(signs < 0))
        return peak;
    peak = vpeak(vselect(a == 0, 0, vselect(a == 0, 1, a) / b), peak); /* 0 / b is slow */
    return vpeak(__hiloint2double(warp_max(__double2hiint(peak[0])), 0), peak);
}

EVS_INLINE vbits vcount(vmask mask) {
    vbits count = 0;
    count[0] = (uint32_t)(mask[0] + mask[1] + mask[2] + mask[3]);
    return count;
}

EVS_INLINE vbits vbits_of(vreal x) {
    EVS_EACH_LANE(vbits, (uint64_t)__double_as_longlong(x[i]));
}

EVS_INLINE vreal vfrom_bits(vbits x) {
    EVS_EACH_LANE(vreal, __longlong_as_double((long long)x[i]));
}

#endif
#endif
