/* What decides the stochastic rounding of one parameter in one step. There is no generator, so
 * replicas agree, a shard gets the bits of the whole, and a resumed run is exact. */
#ifndef EVS_MATH_NOISE_KEY_H
#define EVS_MATH_NOISE_KEY_H

#include "math/portable.h"

/* Element i gets its noise from its gradient and start + i stride, modulo 2^32. */
typedef struct evs_noise_key {
    uint32_t start, stride;
} evs_noise_key;

/* One output of SplitMix64 (Steele, Lea and Flood, 2014). */
EVS_INLINE uint64_t scramble(uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9U;
    x = (x ^ x >> 27) * 0x94d049bb133111ebU;
    return x ^ x >> 31;
}

EVS_INLINE evs_noise_key noise_key(uint64_t seed, int64_t id, int64_t t, int64_t offset) {
    const uint64_t hash = scramble(scramble(scramble(seed) + (uint64_t)id) + (uint64_t)t);
    const uint32_t stride = (uint32_t)(hash >> 32) | 1;
    const evs_noise_key key = {(uint32_t)hash + (uint32_t)offset * stride, stride};
    return key;
}

#endif
