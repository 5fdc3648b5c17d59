/* What decides the stochastic rounding of one parameter in one step. There is no generator, so
 * replicas agree, a shard gets the bits of the whole, and a resumed run is exact. */
#ifndef EVS_MATH_STORAGE_NOISE_KEY_H
#define EVS_MATH_STORAGE_NOISE_KEY_H

#include "base/portable.h"

/* Element i gets its noise from its gradient and key + i EVS_NOISE_STRIDE, modulo 2^32. */
typedef uint32_t evs_noise_key;

#define EVS_NOISE_STRIDE 0xbb67ae85U

/* One output of SplitMix64 (Steele, Lea and Flood, 2014). */
EVS_INLINE uint64_t scramble(uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

EVS_INLINE evs_noise_key noise_key(uint64_t seed, int64_t id, int64_t t, int64_t offset) {
    const uint64_t hash = scramble(scramble(scramble(seed) + (uint64_t)id) + (uint64_t)t);
    return (uint32_t)hash + (uint32_t)offset * EVS_NOISE_STRIDE;
}

#endif
