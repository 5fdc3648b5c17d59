#include "tensors.h"

#include "numbers.h"
#include "scope.h"
#include "target.h"

#include <math.h>
#include <string.h>

/* The pattern is an ordinary number in every floating type, so that a stray update changes it. */
enum { GUARD_BYTES = 256, GUARD_PATTERN = 0x3c };

/* The bytes from a tensor's lowest element to the end of its highest. */
typedef struct span {
    size_t below_data, bytes;
} span;

typedef struct guarded {
    evs_tensor tensor;
    char *memory;
    size_t bytes;
} guarded;

dims shape_of(evs_tensor tensor) {
    dims shape = {.ndim = tensor.ndim};
    memcpy(shape.of, tensor.shape, sizeof shape.of);
    return shape;
}

int64_t count_elements(evs_tensor tensor) {
    int64_t count = 1;
    for (int d = 0; d < tensor.ndim; d++)
        count *= tensor.shape[d];
    return count;
}

static size_t packed_bytes(evs_tensor tensor) {
    return (size_t)count_elements(tensor) * evs_dtype_size(tensor.dtype);
}

static dims row_major_strides(dims shape) {
    dims strides = {.ndim = shape.ndim};
    int64_t stride = 1;
    for (int d = shape.ndim - 1; d >= 0; d--) {
        strides.of[d] = stride;
        stride *= shape.of[d];
    }
    return strides;
}

static bool is_row_major(evs_tensor tensor) {
    dims strides = row_major_strides(shape_of(tensor));
    return memcmp(strides.of, tensor.strides, (size_t)tensor.ndim * sizeof(int64_t)) == 0;
}

static span span_of(evs_tensor tensor) {
    if (count_elements(tensor) == 0)
        return (span){0, 0};
    int64_t lowest = 0;
    int64_t highest = 0;
    for (int d = 0; d < tensor.ndim; d++) {
        int64_t reach = (tensor.shape[d] - 1) * tensor.strides[d];
        *(reach < 0 ? &lowest : &highest) += reach;
    }
    size_t size = evs_dtype_size(tensor.dtype);
    return (span){(size_t)-lowest * size, (size_t)(highest - lowest + 1) * size};
}

static int64_t offset_of(const evs_tensor *tensor, int64_t row_major_index) {
    int64_t offset = 0;
    for (int d = tensor->ndim - 1; d >= 0; d--) {
        offset += row_major_index % tensor->shape[d] * tensor->strides[d];
        row_major_index /= tensor->shape[d];
    }
    return offset;
}

static char *download(const void *memory, size_t bytes) {
    char *host = scratch(bytes);
    assert_ok(evs_download(test_context(), host, memory, bytes));
    return host;
}

static char *new_pattern(size_t bytes) {
    return memset(scratch(bytes), GUARD_PATTERN, bytes);
}

static void free_device_memory(void *memory) {
    evs_free(test_context(), memory);
}

/* Once the elements have the pattern again, the whole buffer must have it. */
static void check_guards(void *resource) {
    const guarded *buffer = resource;
    scope temporaries = begin_scope();
    size_t element_bytes = packed_bytes(buffer->tensor); /* the larger, if it is broadcast */
    const char *pattern =
        new_pattern(element_bytes > buffer->bytes ? element_bytes : buffer->bytes);
    write_bytes(buffer->tensor, pattern);
    expect(memcmp(download(buffer->memory, buffer->bytes), pattern, buffer->bytes) == 0,
           "guard bytes around a %s tensor of %lld elements were overwritten",
           evs_dtype_name(buffer->tensor.dtype), (long long)count_elements(buffer->tensor));
    end_scope(temporaries);
}

static evs_tensor new_guarded(evs_dtype dtype, dims shape, dims strides, int64_t element_offset) {
    evs_tensor tensor = {.dtype = dtype, .ndim = shape.ndim, .device = test_device()};
    memcpy(tensor.shape, shape.of, sizeof tensor.shape);
    memcpy(tensor.strides, strides.of, sizeof tensor.strides);
    span used = span_of(tensor);
    size_t front = GUARD_BYTES + (size_t)element_offset * evs_dtype_size(dtype);
    size_t bytes = front + used.bytes + GUARD_BYTES;

    void *memory = NULL;
    assert_ok(evs_alloc(test_context(), bytes, &memory));
    defer(free_device_memory, memory);
    scope temporaries = begin_scope();
    assert_ok(evs_upload(test_context(), memory, new_pattern(bytes), bytes));
    end_scope(temporaries);

    tensor.data = (char *)memory + front + used.below_data;
    guarded *buffer = scratch(sizeof *buffer);
    *buffer = (guarded){tensor, memory, bytes};
    defer(check_guards, buffer);
    return tensor;
}

evs_tensor new_tensor(evs_dtype dtype, dims shape) {
    return new_guarded(dtype, shape, row_major_strides(shape), 0);
}

evs_tensor new_strided(evs_dtype dtype, dims shape, dims strides) {
    return new_guarded(dtype, shape, strides, 0);
}

evs_tensor new_misaligned(evs_dtype dtype, int64_t count, int64_t element_offset) {
    return new_guarded(dtype, DIMS(count), DIMS(1), element_offset);
}

evs_tensor new_filled(evs_dtype dtype, dims shape, double value) {
    evs_tensor tensor = new_tensor(dtype, shape);
    write_all(tensor, value);
    return tensor;
}

evs_tensor new_clone(evs_tensor original) {
    evs_tensor clone = new_tensor(original.dtype, shape_of(original));
    write_bytes(clone, read_bytes(original));
    return clone;
}

evs_tensor huge_or_skip(evs_dtype dtype, int64_t count, double value) {
    evs_tensor tensor = {0};
    evs_status status = evs_tensor_alloc(test_context(), dtype, 1, &count, &tensor);
    if (status == EVS_OUT_OF_MEMORY)
        skip();
    assert_ok(status);
    defer(free_device_memory, tensor.data);
    assert_ok(evs_fill(test_context(), &tensor, value));
    return tensor;
}

evs_scalar new_device_scalar(evs_dtype dtype, double value) {
    return (evs_scalar)EVS_DEVICE_SCALAR(new_filled(dtype, NO_DIMS, value).data, dtype);
}

evs_tensor strided_view(evs_tensor base, int64_t offset, dims shape, dims strides) {
    base.data = (char *)base.data + offset * (int64_t)evs_dtype_size(base.dtype);
    base.ndim = shape.ndim;
    memcpy(base.shape, shape.of, sizeof base.shape);
    memcpy(base.strides, strides.of, sizeof base.strides);
    return base;
}

evs_tensor slice(evs_tensor base, int64_t offset, int64_t count) {
    return strided_view(base, offset, DIMS(count), DIMS(1));
}

void *read_bytes(evs_tensor tensor) {
    span used = span_of(tensor);
    if (used.bytes == 0)
        return scratch(0);
    char *image = download((char *)tensor.data - used.below_data, used.bytes);
    if (is_row_major(tensor))
        return image;
    char *packed = scratch(packed_bytes(tensor));
    int64_t size = (int64_t)evs_dtype_size(tensor.dtype);
    for (int64_t i = 0, count = count_elements(tensor); i < count; i++)
        memcpy(packed + i * size, image + used.below_data + offset_of(&tensor, i) * size,
               (size_t)size);
    return packed;
}

void write_bytes(evs_tensor tensor, const void *packed) {
    span used = span_of(tensor);
    if (used.bytes == 0)
        return;
    if (is_row_major(tensor)) {
        assert_ok(evs_upload(test_context(), tensor.data, packed, used.bytes));
        return;
    }
    scope temporaries = begin_scope();
    char *lowest = (char *)tensor.data - used.below_data;
    char *image = download(lowest, used.bytes);
    int64_t size = (int64_t)evs_dtype_size(tensor.dtype);
    for (int64_t i = 0, count = count_elements(tensor); i < count; i++)
        memcpy(image + used.below_data + offset_of(&tensor, i) * size,
               (const char *)packed + i * size, (size_t)size);
    assert_ok(evs_upload(test_context(), lowest, image, used.bytes));
    end_scope(temporaries);
}

double *read_values(evs_tensor tensor) {
    int64_t count = count_elements(tensor);
    double *values = scratch_array(double, count);
    scope temporaries = begin_scope();
    const void *packed = read_bytes(tensor);
    for (int64_t i = 0; i < count; i++)
        values[i] = load_number(tensor.dtype, packed, i);
    end_scope(temporaries);
    return values;
}

double read_value(evs_tensor tensor, int64_t offset) {
    return read_values(slice(tensor, offset, 1))[0];
}

void write_values(evs_tensor tensor, const double *values) {
    scope temporaries = begin_scope();
    void *packed = scratch(packed_bytes(tensor));
    for (int64_t i = 0, count = count_elements(tensor); i < count; i++)
        store_number(tensor.dtype, packed, i, values[i]);
    write_bytes(tensor, packed);
    end_scope(temporaries);
}

void write_value(evs_tensor tensor, int64_t offset, double value) {
    write_values(slice(tensor, offset, 1), &value);
}

/* Writes random numbers, or the constant if their amplitude is zero. */
static void write_generated(evs_tensor tensor, double constant, uint64_t seed, double amplitude) {
    scope temporaries = begin_scope();
    void *packed = scratch(packed_bytes(tensor));
    for (int64_t i = 0, count = count_elements(tensor); i < count; i++)
        store_number(tensor.dtype, packed, i,
                     amplitude == 0 ? constant : amplitude * random_number(seed, i));
    write_bytes(tensor, packed);
    end_scope(temporaries);
}

void write_all(evs_tensor tensor, double value) {
    write_generated(tensor, value, 0, 0);
}

void write_random(evs_tensor tensor, uint64_t seed, double amplitude) {
    write_generated(tensor, 0, seed, amplitude);
}

void check_holds(location where, const char *name, evs_tensor actual, evs_tensor source) {
    int64_t count = count_elements(actual);
    if (count != count_elements(source))
        fail_at(where, "%s has another number of elements", name);
    scope temporaries = begin_scope();
    const void *actual_bytes = read_bytes(actual);
    const void *source_bytes = read_bytes(source);
    for (int64_t i = 0; i < count; i++) {
        double found = load_number(actual.dtype, actual_bytes, i);
        double expected = round_to(actual.dtype, load_number(source.dtype, source_bytes, i));
        if (!is_same_number(found, expected))
            fail_at(where, "%s[%lld] is %a, expected %a", name, (long long)i, found, expected);
    }
    end_scope(temporaries);
}

void check_all_near(location where, evs_tensor tensor, double expected, double tolerance) {
    scope temporaries = begin_scope();
    const double *values = read_values(tensor);
    for (int64_t i = 0, count = count_elements(tensor); i < count; i++)
        check_near(where, values[i], expected, tolerance);
    end_scope(temporaries);
}
