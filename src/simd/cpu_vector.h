/* What every CPU instruction set shares: the compiler's own vector types, of LANES numbers. */
#ifndef EVS_SIMD_CPU_VECTOR_H
#define EVS_SIMD_CPU_VECTOR_H

#define CHAINS 4
#define NANS_ARE_POSITIVE false
#define GROUP_VECTORS (EVS_INT8_GROUP_SIZE / LANES)

typedef real vreal __attribute__((vector_size(LANES * sizeof(real))));
typedef real_bits vbits __attribute__((vector_size(LANES * sizeof(real))));
typedef __typeof__((vreal){0} < (vreal){0}) vmask;

/* Subtracting zero keeps every number, -0 too, and compiles to a broadcast. */
EVS_INLINE vreal vsplat(real x) {
    return x - (vreal){0};
}

EVS_INLINE vbits vbits_of(vreal x) {
    return (vbits)x;
}

EVS_INLINE vreal vfrom_bits(vbits x) {
    return (vreal)x;
}

EVS_INLINE vreal vreal_of(vbits x) {
    return __builtin_convertvector((vmask)x, vreal);
}

EVS_INLINE vreal vselect(vmask mask, vreal yes, vreal no) {
    return (vreal)(((vmask)yes & mask) | ((vmask)no & ~mask));
}

EVS_INLINE vreal vabs(vreal x) {
    return (vreal)((vbits)x & ~REAL_SIGN);
}

#if EVS_REAL_BITS == 64

EVS_INLINE vreal vlarger(vreal a, vreal b);

EVS_INLINE vreal vpeak(vreal x, vreal peak) {
    return vlarger(x, peak);
}

EVS_INLINE vreal vpeak_quotient(vreal a, vreal b, vreal peak) {
    return vlarger(a / b, peak);
}

EVS_INLINE vbits vcount(vmask mask) {
    return (vbits)-mask;
}

#else

EVS_INLINE vbits vsplat_bits(uint32_t x) {
    return x + (vbits){0};
}

EVS_INLINE vbits vlane_numbers(void) {
    vbits numbers = {0};
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        numbers[lane] = (uint32_t)lane;
    return numbers;
}

#endif

EVS_INLINE vreal vload(const real *from) {
    vreal x;
    memcpy(&x, from, sizeof x);
    return x;
}

EVS_INLINE void vstore(real *to, vreal x) {
    memcpy(to, &x, sizeof x);
}

EVS_INLINE bool vector_aligned(const void *address, int element_size) {
    (void)address;
    (void)element_size;
    return true;
}

#endif
