/* Numbers that are read when the kernel runs. */
#ifndef EVS_TASKS_SCALAR_H
#define EVS_TASKS_SCALAR_H

#include "base/portable.h"

EVS_INLINE double read_scalar(evs_scalar scalar) {
    if (!scalar.pointer)
        return scalar.value;
    switch (scalar.dtype) {
    case EVS_F32:
        return *(const float *)scalar.pointer;
    case EVS_I32:
        return *(const int32_t *)scalar.pointer;
    case EVS_I64:
        return (double)*(const int64_t *)scalar.pointer;
    case EVS_BOOL:
        return *(const uint8_t *)scalar.pointer;
    default:
        return *(const double *)scalar.pointer;
    }
}

#endif
