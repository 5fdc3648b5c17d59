/* The default vbytes: one vector, with a byte at the top of each lane and anything below it. */
#ifndef EVS_SIMD_BYTES_H
#define EVS_SIMD_BYTES_H

#define BYTE_VECTORS 1

typedef vbits vbytes;

/* max(x >> shift, least) of signed lanes, none of which may come out above 255. */
EVS_INLINE vbytes vbytes_of(const vbits *x, uint32_t shift, uint32_t least) {
    return vmax_signed(*x, vsplat_bits(least << shift)) << (24 - shift);
}

/* Sets the top bit where x has a sign. */
EVS_INLINE vbytes vbytes_with_signs(vbytes bytes, const vreal *x) {
    return bytes | (vbits_of(*x) & REAL_SIGN);
}

/* Zero where x < least. */
EVS_INLINE vbytes vbytes_unless_below(vbytes bytes, const vreal *x, real least) {
    return vbits_of(vselect(*x < least, vsplat(0), vfrom_bits(bytes)));
}

/* Those of the k-th vector, at the top of its lanes. */
EVS_INLINE vbits vbytes_part(vbytes bytes, int k) {
    (void)k;
    return bytes;
}

EVS_INLINE void vstore_bytes(uint8_t *to, vbytes bytes) {
    vstore_high8(to, bytes);
}

#endif
