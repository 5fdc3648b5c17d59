/* A warpgroup's tile of 128 x 128 sums, on its way from the tensor cores to memory. It passes
 * through `room` in shared memory, as 2 x 2 boxes. */
#ifndef EVS_GPU_HOPPER_TILE_CUH
#define EVS_GPU_HOPPER_TILE_CUH

#include <cuda_fp16.h>

#include "gpu/hopper/instructions.cuh"

enum { TILE = 2 * BOX, TILE_BYTES = 4 * BOX_BYTES };

struct tile_place {
    int matrix, row, column;
};

/* A warp has 16 squares of 16 x 16: eight in a row, in the upper and in the lower half. Of each
 * quarter of a square, taken column by column, a thread has two neighbouring sums. */
enum { SQUARES = 16 };
typedef float tile_sums[2][64];

EVS_INLINE float *pair_in(tile_sums &sums, int square, int quarter) {
    return &sums[square / 8][square % 8 * 8 + 2 * quarter];
}

EVS_INLINE int top_of(int square) {
    return square / 8 * BOX + threadIdx.x % WARPGROUP / 32 * 16;
}

EVS_INLINE int left_of(int square) {
    return square % 8 * 16;
}

/* Of the thread's pair. */
EVS_INLINE int row_of(int square, int quarter) {
    return top_of(square) + quarter % 2 * 8 + threadIdx.x % 32 / 4;
}

EVS_INLINE int column_of(int square, int quarter) {
    return left_of(square) + quarter / 2 * 8 + threadIdx.x % 4 * 2;
}

/* The row in the room that this lane names, when its warp moves a square. */
template <bool TRANSPOSED>
EVS_INLINE uint32_t row_in_room(int square) {
    const uint32_t lane = threadIdx.x % 32;
    const uint32_t top = top_of(square) + lane / 8 % 2 * 8, left = left_of(square) + lane / 16 * 8;
    const uint32_t row = (TRANSPOSED ? left : top) + lane % 8, column = TRANSPOSED ? top : left;
    return (row / BOX * 2 + column / BOX) * BOX_BYTES + in_box(row % BOX, column % BOX);
}

EVS_INLINE void load_tile(uint32_t room, const CUtensorMap *from, tile_place at, uint32_t barrier) {
    if (threadIdx.x % WARPGROUP)
        return;
    arrive_expecting(barrier, TILE_BYTES);
    for (int i = 0; i < 4; i++)
        load_box(room + i * BOX_BYTES, from, at.matrix, at.row + i / 2 * BOX,
                 at.column + i % 2 * BOX, barrier);
}

/* Adds the tile in the room, each of its pairs times factors(row, column). */
template <typename Factors>
EVS_INLINE void add_tile(tile_sums &sums, uint32_t room, Factors factors) {
    EVS_UNROLL
    for (int i = 0; i < SQUARES; i++) {
        const int square = i % 2 * 8 + i / 2; /* those with the same columns follow each other */
        uint32_t pairs[4];
        load_matrices(pairs, room + row_in_room<false>(square));
        EVS_UNROLL
        for (int quarter = 0; quarter < 4; quarter++) {
            const float2 x = __half22float2(reinterpret_cast<__half2 &>(pairs[quarter]));
            const float2 factor = factors(row_of(square, quarter), column_of(square, quarter));
            float *own = pair_in(sums, square, quarter);
            own[0] = fmaf(factor.x, x.x, own[0]);
            own[1] = fmaf(factor.y, x.y, own[1]);
        }
    }
}

/* Replaces each sum on the tile's diagonal by change(row, sum). */
template <typename Change>
EVS_INLINE void change_diagonal(tile_sums &sums, Change change) {
    EVS_UNROLL
    for (int square = 0; square < SQUARES; square++) {
        EVS_UNROLL
        for (int quarter = 0; quarter < 4; quarter += 3) {
            const int row = row_of(square, quarter), offset = row - column_of(square, quarter);
            float *own = pair_in(sums, square, quarter);
            if (offset == 0 || offset == 1) {
                const float changed = change(row, offset ? own[1] : own[0]);
                own[0] = offset ? own[0] : changed;
                own[1] = offset ? changed : own[1];
            }
        }
    }
}

/* Equal entries would all round the same way, and their errors would add up in the next product.
 * So `dithers` first adds noise of up to half of f16's spacing, which depends only on the place. */
EVS_INLINE void round_tile(uint32_t *pairs, tile_sums &sums, tile_place at, bool dithers) {
    constexpr uint32_t GOLDEN = 0x9E3779B9, ONE = 0x3F800000, EXPONENT = 0x7F800000;
    const float spacing = dithers ? 0x1p-10f : 0;
    uint32_t phase = (at.row * 40503u + at.column + threadIdx.x % WARPGROUP) * GOLDEN;
    phase = (phase ^ phase >> 15) * GOLDEN;
    EVS_UNROLL
    for (int i = 0; i < 4 * SQUARES; i++, phase += GOLDEN) {
        const float noise = (__uint_as_float(phase >> 9 | ONE) - 1.5f) * spacing;
        const float *x = pair_in(sums, i / 4, i % 4);
        const __half2 pair = __floats2half2_rn(
            fmaf(noise, __uint_as_float(__float_as_uint(x[0]) & EXPONENT), x[0]),
            fmaf(-noise, __uint_as_float(__float_as_uint(x[1]) & EXPONENT), x[1]));
        pairs[i] = reinterpret_cast<const uint32_t &>(pair);
    }
}

template <bool TRANSPOSED>
EVS_INLINE void put_tile(uint32_t room, const uint32_t *pairs) {
    EVS_UNROLL
    for (int square = 0; square < SQUARES; square++)
        store_matrices<TRANSPOSED>(room + row_in_room<TRANSPOSED>(square), pairs + 4 * square);
}

EVS_INLINE uint32_t mirrored_quarter(uint32_t pair) {
    const int below = threadIdx.x % 32 / 4 - threadIdx.x % 4 * 2;
    const uint32_t kept = below > 0 ? ~0u : below == 0 ? 0xFFFF : 0;
    return (pair & kept) | (transposed_matrix(pair) & ~kept);
}

/* Its lower triangle stands for the upper one too. */
EVS_INLINE void put_symmetric_tile(uint32_t room, const uint32_t *pairs) {
    sync_warpgroup(); /* it writes into rows that other warps may have been reading */
    EVS_UNROLL
    for (int square = 0; square < SQUARES; square++) {
        const uint32_t *own = pairs + 4 * square;
        if (top_of(square) > left_of(square)) {
            store_matrices<false>(room + row_in_room<false>(square), own);
            store_matrices<true>(room + row_in_room<true>(square), own);
        } else if (top_of(square) == left_of(square)) {
            const uint32_t mirrored[] = {mirrored_quarter(own[0]), own[1],
                                         transposed_matrix(own[1]), mirrored_quarter(own[3])};
            store_matrices<false>(room + row_in_room<false>(square), mirrored);
        }
    }
}

/* The room is free afterwards. */
EVS_INLINE void store_tile(const CUtensorMap *to, tile_place at, uint32_t room) {
    show_to_copies();
    sync_warpgroup();
    if (threadIdx.x % WARPGROUP == 0) {
        for (int i = 0; i < 4; i++)
            store_box(to, at.matrix, at.row + i / 2 * BOX, at.column + i % 2 * BOX,
                      room + i * BOX_BYTES);
        wait_until_boxes_are_read();
    }
    sync_warpgroup();
}

#endif
