/* Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with one counter in each lane. */
#ifndef EVS_MATH_PRIMITIVES_PHILOX_H
#define EVS_MATH_PRIMITIVES_PHILOX_H

#include "simd/simd.h"

/* 32-bit words, also where lanes are wider. */
typedef struct evs_philox {
    vbits word[4];
} evs_philox;

EVS_INLINE vbits multiply_words(vbits a, uint32_t b, vbits *high) {
#if EVS_REAL_BITS == 32
    return vmul_wide(a, b, high);
#else
    const vbits product = a * (real_bits)b;
    *high = product >> 32;
    return product & 0xffffffffU;
#endif
}

/* Turns CHAINS counters into their random words. Each round waits for the one before it, so the
 * counters take turns. */
EVS_INLINE void philox(evs_philox *counters, uint64_t key) {
    uint32_t key0 = (uint32_t)key;
    uint32_t key1 = (uint32_t)(key >> 32);
#if CHAINS == 1
    EVS_UNROLL
#endif
    for (int round = 0; round < 10; round++) {
        EVS_UNROLL
        for (int chain = 0; chain < CHAINS; chain++) {
            vbits *word = counters[chain].word;
            vbits high0;
            vbits high2;
            const vbits low0 = multiply_words(word[0], 0xd2511f53U, &high0);
            const vbits low2 = multiply_words(word[2], 0xcd9e8d57U, &high2);
            word[0] = high2 ^ (word[1] ^ (real_bits)key0);
            word[1] = low2;
            word[2] = high0 ^ (word[3] ^ (real_bits)key1);
            word[3] = low0;
        }
        key0 += 0x9e3779b9U;
        key1 += 0xbb67ae85U;
    }
}

#endif
