/* Uniform and normal numbers. The Philox counter (block, kind, 0) gives four draws of 32 bits, or
 * two of 64 for f64, and element i takes draw (offset + i) of that endless sequence. */
#ifndef EVS_MATH_PRIMITIVES_RANDOM_H
#define EVS_MATH_PRIMITIVES_RANDOM_H

#include "math/elementary.h"
#include "math/primitives/philox.h"
#include "math/storage/access.h"
#include "tasks/write_task.h"

enum { DRAWS_PER_BLOCK = 128 / EVS_REAL_BITS };

/* Lane l stands for block first + l pitch. */
EVS_INLINE evs_philox make_counter(const evs_random_task *task, uint64_t first, int pitch) {
    const vbits zero = vbits_of(vsplat(0));
    vbits steps = zero;
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        steps[lane] = (real_bits)lane * (real_bits)pitch;
    const real_bits first_low = (uint32_t)first;
    const vbits low = (steps + first_low) & 0xffffffffU;
    const vbits carry = vbits_of(vselect(low < first_low, vfrom_bits(zero + 1U), vsplat(0)));
    const evs_philox counter = {
        {low, carry + (real_bits)(first >> 32), zero + (real_bits)task->normal, zero}};
    return counter;
}

EVS_INLINE vbits draw_of(const evs_philox *block, int i) {
#if EVS_REAL_BITS == 32
    return block->word[i];
#else
    return block->word[i + i] | block->word[i + i + 1] << 32;
#endif
}

EVS_INLINE vreal shape_uniform(const evs_random_task *task, vbits draw) {
    const real step = 1 / (real)((real_bits)1 << REAL_DIGITS);
    const vreal unit = vreal_of(draw >> (EVS_REAL_BITS - REAL_DIGITS)) * step;
    vreal x = vfma(unit, vsplat((real)task->scale), vsplat((real)task->shift));
    x = x * (real)(task->halved ? 2 : 1);
    x = vselect(x < (real)task->least, vsplat((real)task->least), x);
    return vselect(x > (real)task->most, vsplat((real)task->most), x);
}

/* Box and Muller's pair. The radius uses all but one bit of its draw and never sees 0, so it ends
 * at 6.66 in f32 and at 9.42 in f64. */
EVS_INLINE void shape_normal(const evs_random_task *task, vbits length, vbits angle, vreal *pair) {
    const real step = 1 / (real)REAL_SIGN;
    const vreal unit = vfma(vreal_of(length >> 1), vsplat(step), vsplat(step / 2));
    const vreal radius = vsqrt(vlog(unit) * (real)-2);
    vcircle(angle, &pair[0], &pair[1]);
    EVS_UNROLL
    for (int i = 0; i < 2; i++)
        pair[i] = vfma(radius * pair[i], vsplat((real)task->scale), vsplat((real)task->shift));
}

/* Writes the numbers of lane l to numbers[l pitch DRAWS_PER_BLOCK] and on. */
EVS_INLINE void shape_blocks(const evs_random_task *task, const evs_philox *block, int pitch,
                             real *numbers) {
    vreal values[DRAWS_PER_BLOCK];
    if (task->normal) {
        EVS_UNROLL
        for (int i = 0; i < DRAWS_PER_BLOCK; i += 2)
            shape_normal(task, draw_of(block, i), draw_of(block, i + 1), &values[i]);
    } else {
        EVS_UNROLL
        for (int i = 0; i < DRAWS_PER_BLOCK; i++)
            values[i] = shape_uniform(task, draw_of(block, i));
    }
#if EVS_REAL_BITS == 32
    vstore_columns(numbers, (int64_t)pitch * DRAWS_PER_BLOCK, values);
#else
    EVS_UNROLL
    for (int64_t lane = 0; lane < LANES; lane++) {
        numbers[lane * pitch * DRAWS_PER_BLOCK] = values[0][lane];
        numbers[lane * pitch * DRAWS_PER_BLOCK + 1] = values[1][lane];
    }
#endif
}

/* The numbers of the blocks first + i pitch, for i below CHAINS times LANES, each in its place. */
EVS_INLINE void generate_blocks(const evs_random_task *task, uint64_t first, int pitch,
                                real *numbers) {
    const int64_t span = (int64_t)LANES * pitch;
    evs_philox blocks[CHAINS];
    EVS_UNROLL
    for (int chain = 0; chain < CHAINS; chain++)
        blocks[chain] = make_counter(task, first + (uint64_t)(chain * span), pitch);
    philox(blocks, task->seed);
    EVS_UNROLL
    for (int chain = 0; chain < CHAINS; chain++)
        shape_blocks(task, &blocks[chain], pitch, numbers + chain * span * DRAWS_PER_BLOCK);
}

EVS_INLINE uint64_t first_block(const evs_random_task *task, int64_t element) {
    return (task->offset + (uint64_t)element) / DRAWS_PER_BLOCK;
}

/* Stores `count` elements from `begin` on, out of numbers that start with begin's first_block. The
 * caller takes the vectors at first, first + pitch, and so on. */
EVS_INLINE void store_numbers(const evs_random_task *task, const real *numbers, int64_t begin,
                              int count, int first, int pitch) {
    const evs_operand from =
        make_operand(numbers + task->offset % DRAWS_PER_BLOCK, NULL, REAL_DTYPE);
    const evs_operand to = view_operand(&task->out);
    int i = first;
    if (is_plain(from) && is_plain(to))
        for (; i + LANES <= count; i += pitch)
            store(to, plain_place(begin + i), load(from, plain_place(i)));
    for (; i < count; i += pitch)
        store(to, edge_place(begin + i, begin + count), load(from, edge_place(i, count)));
}

#endif
