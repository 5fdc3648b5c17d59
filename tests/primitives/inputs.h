/* The types and layouts that the primitives' tests go through. */
#ifndef TESTS_INPUTS_H
#define TESTS_INPUTS_H

#include "support/harness.h"

#define FOR_EACH_FLOAT(dtype) for (evs_dtype dtype = EVS_F16; (dtype) <= EVS_F64; (dtype)++)
#define FOR_EACH_TYPE(dtype) for (evs_dtype dtype = EVS_F16; (dtype) <= EVS_U64; (dtype)++)

bool is_complex(evs_dtype dtype);
bool is_integer(evs_dtype dtype); /* or bool */
bool is_signed_integer(evs_dtype dtype);

/* The type of a complex number's parts. Any other type is its own. */
evs_dtype part_type(evs_dtype dtype);

/* A complex tensor as a real one with a last dimension of 2. Any other is returned as it is. */
evs_tensor parts_of(evs_tensor tensor);

/* Of a floating type. */
double largest_of(evs_dtype dtype);
double smallest_normal_of(evs_dtype dtype);

typedef enum layout {
    ROW_MAJOR,
    MISALIGNED,
    COLUMN_MAJOR,
    PADDED_ROWS,
    EVERY_OTHER,
    BACKWARDS,
    NUM_LAYOUTS
} layout;

evs_tensor new_in_layout(evs_dtype dtype, dims shape, layout kind);
evs_tensor copy_in_layout(evs_tensor original, layout kind);

/* A vector of the listed numbers. A complex type takes two for each element. */
#define VECTOR(dtype, ...)                                                                         \
    new_vector(dtype, (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})))

evs_tensor new_vector(evs_dtype dtype, const double *parts, int num_parts);
evs_tensor new_random(evs_dtype dtype, dims shape, uint64_t seed, double amplitude);

/* The same view, claiming to lie on a device that is not the test's. */
evs_tensor on_another_device(evs_tensor tensor);

/* The total norm, on the host: in any context, and in the test's. */
double norm_in(evs_context *context, const evs_tensor *tensors, int64_t count);
double norm_of(const evs_tensor *tensors, int64_t count);

#endif
