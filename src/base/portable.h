/* What lets one source be both C11 and GPU code. */
#ifndef EVS_BASE_PORTABLE_H
#define EVS_BASE_PORTABLE_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#ifdef __HIPCC__
#include <hip/hip_runtime.h> /* nvcc includes its own unasked */
#endif

#include "evenstep.h"

/* EVS_INLINE is always inlined, so that constant formats fold away. EVS_CALLED never is.
 * EVS_RARE is for edges: a call keeps a CPU's loops short, but on a GPU it would move the lanes
 * from registers to memory. */
#if defined(__CUDACC__) || defined(__HIPCC__)
/* Before Blackwell, CUDA 13's strided loop is 16% faster if the compiler may choose. */
#if defined(EVS_STRIDED_SOURCE) && __CUDACC_VER_MAJOR__ == 13 && __CUDA_ARCH__ < 1000
#define EVS_INLINE static __device__ inline
#else
#define EVS_INLINE static __device__ __forceinline__
#endif
#define EVS_CALLED static __device__ __noinline__ __attribute__((unused))
#define EVS_RARE EVS_INLINE
#define EVS_UNROLL _Pragma("unroll")
#define EVS_UNROLL_GROUP EVS_UNROLL
#define EVS_UNROLL_LOADS _Pragma("unroll 16")
#else
#define EVS_INLINE static inline __attribute__((always_inline))
#define EVS_CALLED static __attribute__((noinline, unused))
#define EVS_RARE EVS_CALLED
#define EVS_UNROLL _Pragma("GCC unroll 16")
#define EVS_UNROLL_GROUP _Pragma("GCC unroll 4") /* over the vectors of a line or group */
#define EVS_UNROLL_LOADS                         /* a CPU runs ahead by itself */
#endif

EVS_INLINE int64_t min_i64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

EVS_INLINE int64_t divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

EVS_INLINE bool is_finite(double x) {
    return fabs(x) <= DBL_MAX;
}

/* A power of two to split off a positive factor that would be subnormal or infinite in f32. */
EVS_INLINE double range_shift(double factor) {
    return factor < 0x1p-100 ? 0x1p-64 : factor > 0x1p100 ? 0x1p64 : 1;
}

EVS_INLINE uint32_t f32_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

EVS_INLINE float f32_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

EVS_INLINE uint64_t f64_bits(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

EVS_INLINE double f64_from_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

#endif
