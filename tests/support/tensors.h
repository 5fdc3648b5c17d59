/* Tensors on the current target. Those made here have guard bytes on both sides and in the gaps
 * between their elements, which are checked when the scope ends. On the host, elements are always
 * packed in row-major order, whatever the tensor's strides. */
#ifndef TESTS_TENSORS_H
#define TESTS_TENSORS_H

#include "check.h"

enum { TILE = 16384 }; /* the library's unit of work, whose edges are worth crossing */

/* A shape, or strides. */
typedef struct dims {
    int32_t ndim;
    int64_t of[EVS_MAX_DIMS];
} dims;

#define DIMS(...) ((dims){COUNT_OF(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})
#define NO_DIMS ((dims){0, {0}})

dims shape_of(evs_tensor tensor);
int64_t count_elements(evs_tensor tensor);

/* The elements of these start as a fixed, finite pattern. */
evs_tensor new_tensor(evs_dtype dtype, dims shape);
evs_tensor new_strided(evs_dtype dtype, dims shape, dims strides);
evs_tensor new_misaligned(evs_dtype dtype, int64_t count, int64_t element_offset);

evs_tensor new_filled(evs_dtype dtype, dims shape, double value);
evs_tensor new_clone(evs_tensor original); /* row-major */
evs_scalar new_device_scalar(evs_dtype dtype, double value);

/* Filled by the library and without guards, since the host could not hold a copy. Skips the test
 * where memory is short. */
evs_tensor huge_or_skip(evs_dtype dtype, int64_t count, double value);

/* Views. Offsets are in elements from base.data. */
evs_tensor strided_view(evs_tensor base, int64_t offset, dims shape, dims strides);
evs_tensor slice(evs_tensor base, int64_t offset, int64_t count);

/* What is read lasts as long as the scope. */
void *read_bytes(evs_tensor tensor);
double *read_values(evs_tensor tensor);
double read_value(evs_tensor tensor, int64_t offset);

void write_bytes(evs_tensor tensor, const void *packed);
void write_values(evs_tensor tensor, const double *values);
void write_value(evs_tensor tensor, int64_t offset, double value);
void write_all(evs_tensor tensor, double value);
void write_random(evs_tensor tensor, uint64_t seed, double amplitude);

/* `actual` holds the values of `source`, rounded to its own type, bit for bit: zeros agree in sign,
 * and any NaN equals any other. */
#define assert_holds(actual, source) check_holds(HERE, #actual, actual, source)
#define assert_all_near(tensor, expected, tolerance)                                               \
    check_all_near(HERE, tensor, expected, tolerance)
#define assert_all(tensor, expected) assert_all_near(tensor, expected, 0)

void check_holds(location where, const char *name, evs_tensor actual, evs_tensor source);
void check_all_near(location where, evs_tensor tensor, double expected, double tolerance);

#endif
