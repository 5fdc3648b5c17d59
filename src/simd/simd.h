/* The vector type that all arithmetic is written over. A source is compiled once for each
 * precision (EVS_REAL_BITS) and instruction set (EVS_SIMD_HEADER), whose header gives:
 *
 *   LANES                     numbers in a vector
 *   CHAINS                    vectors to interleave where each operation waits for the last
 *   NANS_ARE_POSITIVE         whether f32 arithmetic never gives a NaN with a sign
 *   vreal, vbits, vmask       lanes of `real`, of `real_bits`, and the result of a comparison,
 *                             with C's operators, scalar operands included, and x[lane]
 *   vsplat, vfma, vsqrt       the last two correctly rounded
 *   vselect(mask, yes, no)
 *   vabs
 *   vlarger(a, b)             a > b ? a : b, in f64 only
 *   vpeak(x, peak), vpeak_quotient(a, b, peak), vcount(mask)
 *                             in f64 only, for a maximum or a count over many vectors: only the
 *                             largest of all threads' lanes, or the sum, has a meaning. Inputs
 *                             aren't negative, and NaN is passed over
 *   vbits_of, vfrom_bits      reinterpretation
 *   vreal_of                  conversion of integers whose top bit is clear
 *   vload, vstore             of `real`
 *   vload_f16, vload_bf16, vload_f32                   widening loads
 *   vstore_f16, vstore_high16, vround_f16              in f32 only, as are the next two
 *   vmul_wide(a, b, &high)    the low and high halves of 64-bit products
 *   vstore_columns(to, pitch, rows)   lane l of four vectors to to[l pitch] and on
 *   vsplat_bits, vlane_numbers        in f32 only, as are the next four
 *   vmin_unsigned, vmax_unsigned, vmin_signed, vmax_signed   of vbits
 *   vload_u8, vload_i8, vload_i16, vstore_high8         integers to and from vbits
 *   GROUP_VECTORS             this thread's vectors in a group of EVS_INT8_GROUP_SIZE elements
 *   vgroup_max                in every lane, the largest lane of all threads that share a group
 *   BYTE_VECTORS, vbytes      optional: a byte for each lane of that many neighbouring vectors,
 *                             with the functions of bytes.h, which is the default
 *   vstream, vstream_end      on a CPU, in f32 only: aligned stores past the caches
 *   vector_aligned(address, element size)              whether the loads and stores may be used */
#ifndef EVS_SIMD_SIMD_H
#define EVS_SIMD_SIMD_H

#include "base/portable.h"

#if EVS_REAL_BITS == 32
typedef float real;
typedef uint32_t real_bits;
#define REAL_DTYPE EVS_F32
#define REAL_MIN FLT_MIN
#define REAL_EPSILON FLT_EPSILON
#define REAL_DIGITS FLT_MANT_DIG
#elif EVS_REAL_BITS == 64
typedef double real;
typedef uint64_t real_bits;
#define REAL_DTYPE EVS_F64
#define REAL_MIN DBL_MIN
#define REAL_EPSILON DBL_EPSILON
#define REAL_DIGITS DBL_MANT_DIG
#else
#error "EVS_REAL_BITS must be 32 or 64"
#endif

#define REAL_SIGN ((real_bits)1 << (EVS_REAL_BITS - 1))

#include EVS_SIMD_HEADER

#if EVS_REAL_BITS == 32 && !defined(BYTE_VECTORS)
#include "simd/bytes.h"
#endif

EVS_INLINE vmask visnan(vreal x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* A NaN on either side wins. */
EVS_INLINE vreal vmax(vreal a, vreal b) {
    return vselect((a > b) | visnan(a), a, b);
}

/* b must be a number. */
EVS_INLINE vreal vmin(vreal a, vreal b) {
    return vselect(a > b, b, a);
}

#endif
