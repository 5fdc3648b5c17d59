/* What a GPU thread's vector needs of its vendor. The portable forms also build for CUDA
 * (EVS_HIP_LIMITS), so that they can be tested there. */
#ifndef EVS_SIMD_GPU_INTRINSICS_H
#define EVS_SIMD_GPU_INTRINSICS_H

#include "base/portable.h"

#ifdef __HIPCC__

#include <hip/hip_fp16.h>

#include "simd/gpu/rounded_sqrt.h"

/* The comment in the assembly lets tests/hip/assembly.awk find a root that went past this. */
EVS_INLINE double ieee_sqrt(double x) {
    asm volatile("; rounded_sqrt");
    return rounded_sqrt(x);
}

EVS_INLINE float ieee_sqrt(float x) {
    return sqrtf(x);
}

#define sqrt(x) ieee_sqrt(x)

/* The x of the thread whose number differs by this bit, which must be at this same call. */
EVS_INLINE unsigned warp_exchange(unsigned x, int bit) {
    return __shfl_xor(x, bit);
}

#else

#include <cuda_fp16.h>

/* All of the warp that hasn't exited calls it. */
EVS_INLINE unsigned warp_exchange(unsigned x, int bit) {
    return __shfl_xor_sync(~0U, x, bit);
}

#endif

#if defined(__HIPCC__) || defined(EVS_HIP_LIMITS)

#define NANS_ARE_POSITIVE false

/* These two only save work, so a thread may answer for itself. */
EVS_INLINE bool warp_any(bool condition) {
    return condition;
}

EVS_INLINE int warp_max(int x) {
    return x;
}

EVS_INLINE int signed_byte(unsigned word, int byte) {
    return static_cast<int8_t>(word >> 8 * byte);
}

#else

#define NANS_ARE_POSITIVE true

/* Over whichever threads of the warp are here, this one among them. */
EVS_INLINE bool warp_any(bool condition) {
    return __any_sync(__activemask(), condition);
}

EVS_INLINE int warp_max(int x) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(__activemask(), x);
#else
    return x;
#endif
}

/* In one instruction. Given a cast, the compiler takes the word apart in three. */
EVS_INLINE int signed_byte(unsigned word, int byte) {
    int extended;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(extended) : "r"(word), "r"(0x8880 + 0x1111 * byte));
    return extended;
}

#endif
#endif
