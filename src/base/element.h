/* One element of any type. */
#ifndef EVS_BASE_ELEMENT_H
#define EVS_BASE_ELEMENT_H

#include "base/half.h"

EVS_INLINE int64_t read_integer(const void *data, evs_dtype dtype, int64_t offset) {
    switch (dtype) {
    case EVS_BOOL:
        return ((const uint8_t *)data)[offset] != 0;
    case EVS_I8:
        return ((const int8_t *)data)[offset];
    case EVS_I16:
        return ((const int16_t *)data)[offset];
    case EVS_I32:
        return ((const int32_t *)data)[offset];
    case EVS_U8:
        return ((const uint8_t *)data)[offset];
    case EVS_U16:
        return ((const uint16_t *)data)[offset];
    case EVS_U32:
        return ((const uint32_t *)data)[offset];
    default:
        return ((const int64_t *)data)[offset];
    }
}

EVS_INLINE evs_element read_element(const void *data, evs_dtype dtype, int64_t offset) {
    evs_element value = {0, 0, 0};
    switch (dtype) {
    case EVS_F16:
        value.real = f16_to_f32(((const uint16_t *)data)[offset]);
        break;
    case EVS_BF16:
        value.real = bf16_to_f32(((const uint16_t *)data)[offset]);
        break;
    case EVS_F32:
        value.real = ((const float *)data)[offset];
        break;
    case EVS_F64:
        value.real = ((const double *)data)[offset];
        break;
    case EVS_COMPLEX64:
        value.real = ((const float *)data)[2 * offset];
        value.imag = ((const float *)data)[2 * offset + 1];
        break;
    case EVS_COMPLEX128:
        value.real = ((const double *)data)[2 * offset];
        value.imag = ((const double *)data)[2 * offset + 1];
        break;
    default:
        value.integer = read_integer(data, dtype, offset);
        value.real = dtype == EVS_U64 ? (double)(uint64_t)value.integer : (double)value.integer;
    }
    return value;
}

#endif
