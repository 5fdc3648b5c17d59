/* Bits to and from narrow memory, unrounded: integers into the low bits, and back from the high. */
#ifndef EVS_MATH_STORAGE_BIT_ACCESS_H
#define EVS_MATH_STORAGE_BIT_ACCESS_H

#include "math/storage/access.h"

EVS_INLINE int narrow_size(evs_dtype dtype) {
    return dtype == EVS_I8 || dtype == EVS_U8 ? 1 : 2;
}

EVS_INLINE void *narrow_address(evs_operand operand, int64_t index) {
    return (char *)operand.data + index * narrow_size(operand.dtype);
}

/* Of the group of codes that holds this element. */
EVS_INLINE uint16_t *scale_at(const void *scales, int64_t index) {
    return (uint16_t *)scales + (uint64_t)index / EVS_INT8_GROUP_SIZE;
}

EVS_INLINE vbits load_dense_bits(const void *from, evs_dtype dtype) {
    return dtype == EVS_I16  ? vload_i16((const int16_t *)from)
           : dtype == EVS_I8 ? vload_i8((const int8_t *)from)
                             : vload_u8((const uint8_t *)from);
}

EVS_INLINE void store_dense_bits(void *to, evs_dtype dtype, vbits x) {
    if (narrow_size(dtype) == 1)
        vstore_high8((uint8_t *)to, x);
    else
        vstore_high16((uint16_t *)to, x);
}

EVS_RARE vbits gather_bits(evs_operand from, evs_place at) {
    evs_vector_buffer buffer;
    to_buffer(&buffer, from, at, narrow_size(from.dtype));
    return load_dense_bits(&buffer, from.dtype);
}

EVS_RARE void scatter_bits(evs_operand to, evs_place at, vbits x) {
    evs_vector_buffer buffer;
    store_dense_bits(&buffer, to.dtype, x);
    from_buffer(to, at, &buffer, narrow_size(to.dtype));
}

/* Of an integer type, extended by its sign. */
EVS_INLINE vbits load_bits(evs_operand from, evs_place at) {
    return in_one_piece(from, at, narrow_size(from.dtype))
               ? load_dense_bits(narrow_address(from, at.index), from.dtype)
               : gather_bits(from, at);
}

EVS_INLINE void store_bits(evs_operand to, evs_place at, vbits x) {
    if (in_one_piece(to, at, narrow_size(to.dtype)))
        store_dense_bits(narrow_address(to, at.index), to.dtype, x);
    else
        scatter_bits(to, at, x);
}

/* Those of BYTE_VECTORS vectors, which are all full if the first is. */
EVS_INLINE void store_bytes(evs_operand to, evs_place first, vbytes bytes) {
    if (in_one_piece(to, first, 1))
        vstore_bytes((uint8_t *)to.data + first.index, bytes);
    else
        EVS_EACH_VECTOR (k, BYTE_VECTORS)
            scatter_bits(to, place_in_group(first, k), vbytes_part(bytes, k));
}

#endif
