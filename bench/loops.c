#include "loops.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

static const float constant = 1.1F; /* its bytes differ, so no loop turns into memset */

void loop_copy(float *restrict to, const float *restrict from, size_t count) {
    memcpy(to, from, count * sizeof *to);
}

WIDEST_VECTORS static void add(float *restrict to, const float *restrict from, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] += from[i];
}

void loop_add(float *restrict to, const float *restrict from, size_t count) {
    add(to, from, count);
}

/* Many sums side by side, so that no addition waits for the one before. */
WIDEST_VECTORS static float mean(const float *first, const float *second, size_t count) {
    float sums[LOOP_BLOCK] = {0}, total = 0;
    for (size_t block = 0; block < count; block += LOOP_BLOCK) {
#pragma omp simd
        for (size_t i = 0; i < LOOP_BLOCK; i++)
            sums[i] += first[block + i] + second[block + i];
    }
    for (size_t i = 0; i < LOOP_BLOCK; i++)
        total += sums[i];
    return total / (2 * (float)count);
}

void loop_read(float *restrict to, const float *restrict from, size_t count) {
    *to = mean(from, from, count);
}

void loop_read_both(float *restrict to, const float *restrict from, size_t count) {
    *to = mean(to, from, count);
}

WIDEST_VECTORS static void set(float *to, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = constant;
}

void loop_write(float *restrict to, const float *restrict from, size_t count) {
    (void)from;
    set(to, count);
}

void loop_stream(float *restrict to, const float *restrict from, size_t count) {
    (void)from;
#ifdef __x86_64__
#pragma GCC unroll 16
    for (size_t i = 0; i < count; i += 4)
        _mm_stream_ps(to + i, _mm_set1_ps(constant));
    _mm_sfence();
#else
    set(to, count);
#endif
}
