/* Checks of what callers describe: element types, tensors and scalars. */
#ifndef EVS_CORE_TENSOR_H
#define EVS_CORE_TENSOR_H

#include "evenstep.h"

/* No tensor spans more, so that sums of a few offsets never overflow. */
#define EVS_MAX_BYTES ((uint64_t)1 << 56)

/* Sets of element types. */
typedef uint32_t evs_dtypes;
#define EVS_ONLY(dtype) ((evs_dtypes)1 << (dtype))
#define EVS_HALVES (EVS_ONLY(EVS_F16) | EVS_ONLY(EVS_BF16))
#define EVS_FLOATS (EVS_HALVES | EVS_ONLY(EVS_F32) | EVS_ONLY(EVS_F64))
#define EVS_COMPLEXES (EVS_ONLY(EVS_COMPLEX64) | EVS_ONLY(EVS_COMPLEX128))
#define EVS_SIGNED (EVS_ONLY(EVS_I8) | EVS_ONLY(EVS_I16) | EVS_ONLY(EVS_I32) | EVS_ONLY(EVS_I64))
#define EVS_ANY_DTYPE (EVS_ONLY(EVS_U64 + 1) - EVS_ONLY(EVS_F16))

static inline bool evs_is(evs_dtype dtype, evs_dtypes set) {
    return (uint32_t)dtype < 32 && (set & EVS_ONLY(dtype));
}

/* The checks' messages say what is wrong; the caller puts the argument's name before them. */
evs_status evs_check_dtype(evs_dtype dtype, evs_dtypes allowed);
evs_status evs_check_shape(const evs_tensor *tensor);
evs_status evs_check_tensor(evs_device device, const evs_tensor *tensor, evs_dtypes allowed);
evs_status evs_check_same_shape(const evs_tensor *tensor, int32_t ndim, const int64_t *shape,
                                const char *other);
evs_status evs_check_one_element(const evs_tensor *tensor);
evs_status evs_check_pointer(const void *pointer, evs_dtype dtype, evs_dtypes allowed);
evs_status evs_check_room(evs_workspace workspace, size_t bytes);
evs_status evs_check_list_length(int64_t count);
evs_status evs_check_amount(double value); /* finite and not negative */

/* The number of elements of a checked tensor, and their bytes. */
int64_t evs_count(const evs_tensor *tensor);
size_t evs_bytes(const evs_tensor *tensor);

typedef struct evs_shape_text {
    char text[EVS_MAX_DIMS * 22 + 3];
} evs_shape_text;

/* "[2, 3]" */
evs_shape_text evs_format_shape(int32_t ndim, const int64_t *shape);

#endif
