/* Vectors to and from memory of any type, layout and alignment. */
#ifndef EVS_MATH_STORAGE_ACCESS_H
#define EVS_MATH_STORAGE_ACCESS_H

#include "base/floats.h"
#include "simd/simd.h"
#include "tasks/layout.h"

/* The elements that one vector stands for. */
typedef struct evs_place {
    int64_t index;
    int count;  /* 1 to LANES; the other lanes load as zero and aren't stored */
    bool plain; /* known to be full, dense and aligned in every operand: nothing is checked */
} evs_place;

EVS_INLINE evs_place plain_place(int64_t index) {
    const evs_place place = {index, LANES, true};
    return place;
}

EVS_INLINE evs_place edge_place(int64_t index, int64_t end) {
    const evs_place place = {index, (int)min_i64(end - index, LANES), false};
    return place;
}

/* NOLINTNEXTLINE(bugprone-macro-parentheses): k is being declared */
#define EVS_EACH_VECTOR(k, count) EVS_UNROLL_GROUP for (int k = 0; (k) < (count); (k)++)

/* The k-th of some neighbouring vectors. */
EVS_INLINE evs_place place_in_group(evs_place first, int k) {
    first.index += (int64_t)k * LANES;
    return first;
}

#if EVS_REAL_BITS == 32
/* The nearest f16 or bf16 number. */
EVS_INLINE vreal round_to_half(vreal x, evs_dtype dtype) {
    if (dtype == EVS_F16)
        return vround_f16(x);
    const vbits bits = vbits_of(x);
    const vbits rounded = (bits + 0x7fffU + (bits >> 16 & 1U)) & 0xffff0000U;
    return vselect(visnan(x), vsplat(f32_from_bits(0x7fc00000U)), vfrom_bits(rounded));
}
#endif

EVS_INLINE vreal load_dense(const void *from, evs_dtype dtype) {
    if (dtype == REAL_DTYPE)
        return vload((const real *)from);
    if (dtype == EVS_F32)
        return vload_f32((const float *)from);
    return dtype == EVS_F16 ? vload_f16((const uint16_t *)from)
                            : vload_bf16((const uint16_t *)from);
}

/* Rounds to nearest. */
EVS_INLINE void store_dense(void *to, evs_dtype dtype, vreal x) {
    if (dtype == REAL_DTYPE) {
        vstore((real *)to, x);
        return;
    }
#if EVS_REAL_BITS == 32
    if (dtype == EVS_F16)
        vstore_f16((uint16_t *)to, x);
    else
        vstore_high16((uint16_t *)to, vbits_of(round_to_half(x, EVS_BF16)));
#else
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        if (dtype == EVS_F32)
            ((float *)to)[lane] = (float)x[lane];
        else
            ((uint16_t *)to)[lane] = f64_to_half(x[lane], dtype);
    }
#endif
}

/* Tails, strides and misalignment pass through one vector's worth of dense memory. */
typedef union __attribute__((aligned(16))) evs_vector_buffer {
    uint8_t byte[LANES];
    uint16_t half[LANES];
    float single[LANES];
    real full[LANES];
} evs_vector_buffer;

EVS_INLINE void move_element(void *to, int64_t to_index, const void *from, int64_t from_index,
                             int size) {
    if (size == sizeof(real))
        ((real *)to)[to_index] = ((const real *)from)[from_index];
    else if (size == sizeof(float))
        ((float *)to)[to_index] = ((const float *)from)[from_index];
    else if (size == sizeof(uint16_t))
        ((uint16_t *)to)[to_index] = ((const uint16_t *)from)[from_index];
    else
        ((uint8_t *)to)[to_index] = ((const uint8_t *)from)[from_index];
}

EVS_INLINE void to_buffer(evs_vector_buffer *buffer, evs_operand from, evs_place at, int size) {
    vstore(buffer->full, vsplat(0));
    evs_run run = {0, 0};
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        if (lane < at.count)
            move_element(buffer, lane, from.data, next_offset(from.layout, at.index + lane, &run),
                         size);
}

EVS_INLINE void from_buffer(evs_operand to, evs_place at, const evs_vector_buffer *buffer,
                            int size) {
    evs_run run = {0, 0};
    EVS_UNROLL
    for (int lane = 0; lane < LANES; lane++)
        if (lane < at.count)
            move_element(to.data, next_offset(to.layout, at.index + lane, &run), buffer, lane,
                         size);
}

/* Bit for bit, of any type up to the size of a real. */
EVS_INLINE void copy_vector(evs_operand to, evs_operand from, evs_place at, int size) {
    evs_vector_buffer buffer;
    to_buffer(&buffer, from, at, size);
    from_buffer(to, at, &buffer, size);
}

EVS_RARE vreal gather(evs_operand from, evs_place at) {
    evs_vector_buffer buffer;
    to_buffer(&buffer, from, at, float_size(from.dtype));
    return load_dense(&buffer, from.dtype);
}

EVS_RARE void scatter(evs_operand to, evs_place at, vreal x) {
    evs_vector_buffer buffer;
    store_dense(&buffer, to.dtype, x);
    from_buffer(to, at, &buffer, float_size(to.dtype));
}

EVS_INLINE void *dense_address(evs_operand operand, int64_t index) {
    return (char *)operand.data + index * float_size(operand.dtype);
}

/* Whether every full vector at a multiple of LANES can be accessed in one piece. */
EVS_INLINE bool is_plain(evs_operand operand) {
    return !operand.layout && vector_aligned(operand.data, float_size(operand.dtype));
}

EVS_INLINE bool in_one_piece(evs_operand operand, evs_place at, int size) {
    return at.plain || (at.count == LANES && !operand.layout &&
                        vector_aligned((char *)operand.data + at.index * size, size));
}

EVS_INLINE vreal load(evs_operand from, evs_place at) {
    return in_one_piece(from, at, float_size(from.dtype))
               ? load_dense(dense_address(from, at.index), from.dtype)
               : gather(from, at);
}

EVS_INLINE void store(evs_operand to, evs_place at, vreal x) {
    if (in_one_piece(to, at, float_size(to.dtype)))
        store_dense(dense_address(to, at.index), to.dtype, x);
    else
        scatter(to, at, x);
}

#endif
