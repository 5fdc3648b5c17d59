#include "inputs.h"

#include <float.h>
#include <math.h>

bool is_complex(evs_dtype dtype) {
    return dtype == EVS_COMPLEX64 || dtype == EVS_COMPLEX128;
}

bool is_integer(evs_dtype dtype) {
    return dtype >= EVS_BOOL;
}

bool is_signed_integer(evs_dtype dtype) {
    return dtype >= EVS_I8 && dtype <= EVS_I64;
}

evs_dtype part_type(evs_dtype dtype) {
    if (!is_complex(dtype))
        return dtype;
    return dtype == EVS_COMPLEX64 ? EVS_F32 : EVS_F64;
}

evs_tensor parts_of(evs_tensor tensor) {
    if (!is_complex(tensor.dtype))
        return tensor;
    assert_true(tensor.ndim < EVS_MAX_DIMS);
    for (int d = 0; d < tensor.ndim; d++)
        tensor.strides[d] *= 2;
    tensor.shape[tensor.ndim] = 2;
    tensor.strides[tensor.ndim++] = 1;
    tensor.dtype = part_type(tensor.dtype);
    return tensor;
}

double smallest_normal_of(evs_dtype dtype) {
    if (dtype == EVS_F64)
        return DBL_MIN;
    return dtype == EVS_F16 ? 0x1p-14 : 0x1p-126;
}

double largest_of(evs_dtype dtype) {
    return (2 - epsilon_of(dtype)) * (2 / smallest_normal_of(dtype));
}

evs_tensor new_in_layout(evs_dtype dtype, dims shape, layout kind) {
    dims strides = {.ndim = shape.ndim};
    int64_t stride = kind == EVERY_OTHER ? 2 : 1;
    for (int i = 0; i < shape.ndim; i++) {
        int d = kind == COLUMN_MAJOR ? i : shape.ndim - 1 - i;
        strides.of[d] = kind == BACKWARDS ? -stride : stride;
        stride = stride * shape.of[d] + (kind == PADDED_ROWS ? 3 : 0);
    }
    if (kind == MISALIGNED)
        return strided_view(new_misaligned(dtype, stride, 1), 0, shape, strides);
    return new_strided(dtype, shape, strides);
}

evs_tensor copy_in_layout(evs_tensor original, layout kind) {
    evs_tensor copy = new_in_layout(original.dtype, shape_of(original), kind);
    write_bytes(copy, read_bytes(original));
    return copy;
}

evs_tensor new_vector(evs_dtype dtype, const double *parts, int num_parts) {
    evs_tensor vector = new_tensor(dtype, DIMS(is_complex(dtype) ? num_parts / 2 : num_parts));
    write_values(parts_of(vector), parts);
    return vector;
}

evs_tensor new_random(evs_dtype dtype, dims shape, uint64_t seed, double amplitude) {
    evs_tensor tensor = new_tensor(dtype, shape);
    write_random(parts_of(tensor), seed, amplitude);
    return tensor;
}

evs_tensor on_another_device(evs_tensor tensor) {
    tensor.device.type = tensor.device.type == EVS_CPU ? EVS_CUDA : EVS_CPU;
    return tensor;
}

double norm_in(evs_context *context, const evs_tensor *tensors, int64_t count) {
    double norm = NAN;
    evs_norm_outputs outputs = EVS_NORM_OUTPUTS_INIT;
    outputs.norm = &norm;
    assert_ok(evs_norm(context, tensors, count, &outputs));
    return norm;
}

double norm_of(const evs_tensor *tensors, int64_t count) {
    return norm_in(test_context(), tensors, count);
}
