#include "core/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/error.h"

static const struct {
    const char *name;
    size_t size;
} DTYPES[] = {
    [0] = {"unknown", 0},
    [EVS_F16] = {"f16", 2},
    [EVS_BF16] = {"bf16", 2},
    [EVS_F32] = {"f32", 4},
    [EVS_F64] = {"f64", 8},
    [EVS_COMPLEX64] = {"complex64", 8},
    [EVS_COMPLEX128] = {"complex128", 16},
    [EVS_BOOL] = {"bool", 1},
    [EVS_I8] = {"i8", 1},
    [EVS_I16] = {"i16", 2},
    [EVS_I32] = {"i32", 4},
    [EVS_I64] = {"i64", 8},
    [EVS_U8] = {"u8", 1},
    [EVS_U16] = {"u16", 2},
    [EVS_U32] = {"u32", 4},
    [EVS_U64] = {"u64", 8},
};

size_t evs_dtype_size(evs_dtype dtype) {
    return DTYPES[evs_is(dtype, EVS_ANY_DTYPE) ? dtype : 0].size;
}

const char *evs_dtype_name(evs_dtype dtype) {
    return DTYPES[evs_is(dtype, EVS_ANY_DTYPE) ? dtype : 0].name;
}

evs_tensor evs_tensor_view(evs_device device, void *data, evs_dtype dtype, int32_t ndim,
                           const int64_t *shape) {
    evs_tensor tensor = {.data = data, .dtype = dtype, .ndim = ndim, .device = device};
    if (ndim > 0 && !shape)
        tensor.ndim = -1; /* refused where it is used */
    if (tensor.ndim <= 0 || ndim > EVS_MAX_DIMS)
        return tensor;
    uint64_t stride = 1; /* unsigned, since the shape is not yet checked */
    for (int32_t d = ndim - 1; d >= 0; d--) {
        tensor.shape[d] = shape[d];
        tensor.strides[d] = (int64_t)stride;
        stride *= (uint64_t)(shape[d] > 1 ? shape[d] : 1);
    }
    return tensor;
}

int64_t evs_count(const evs_tensor *tensor) {
    int64_t count = 1;
    for (int32_t d = 0; d < tensor->ndim; d++)
        count *= tensor->shape[d];
    return count;
}

size_t evs_bytes(const evs_tensor *tensor) {
    return (size_t)evs_count(tensor) * evs_dtype_size(tensor->dtype);
}

evs_shape_text evs_format_shape(int32_t ndim, const int64_t *shape) {
    evs_shape_text result = {"["};
    size_t length = 1;
    for (int32_t d = 0; d < ndim; d++)
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%" PRId64,
                                   d ? ", " : "", shape[d]);
    result.text[length] = ']';
    return result;
}

evs_status evs_check_dtype(evs_dtype dtype, evs_dtypes allowed) {
    if (evs_is(dtype, allowed))
        return EVS_OK;
    EVS_REQUIRE(evs_is(dtype, EVS_ANY_DTYPE), "dtype %d is an unknown type", (int)dtype);
    char choices[128] = "";
    size_t length = 0;
    for (int choice = EVS_F16; choice <= EVS_U64; choice++) {
        if (!evs_is((evs_dtype)choice, allowed))
            continue;
        const char *separator = allowed >> (choice + 1) ? ", " : " or ";
        length += (size_t)snprintf(choices + length, sizeof choices - length, "%s%s",
                                   length ? separator : "", DTYPES[choice].name);
    }
    return EVS_REFUSE("dtype is %s, but the type must be %s", evs_dtype_name(dtype), choices);
}

evs_status evs_check_shape(const evs_tensor *tensor) {
    EVS_TRY(evs_check_dtype(tensor->dtype, EVS_ANY_DTYPE));
    EVS_REQUIRE(tensor->ndim >= 0 && tensor->ndim <= EVS_MAX_DIMS,
                "ndim is %d, but there can be 0 to %d dimensions", tensor->ndim, EVS_MAX_DIMS);
    uint64_t bytes = DTYPES[tensor->dtype].size;
    for (int32_t d = 0; d < tensor->ndim; d++) {
        const int64_t size = tensor->shape[d];
        EVS_REQUIRE(size >= 0, "shape[%d] is negative: %" PRId64, d, size);
        EVS_REQUIRE(!__builtin_mul_overflow(bytes, size ? size : 1, &bytes) &&
                        bytes <= EVS_MAX_BYTES,
                    "shape %s is too large", evs_format_shape(tensor->ndim, tensor->shape).text);
    }
    return EVS_OK;
}

evs_status evs_check_pointer(const void *pointer, evs_dtype dtype, evs_dtypes allowed) {
    EVS_TRY(evs_check_dtype(dtype, allowed));
    const size_t alignment = DTYPES[dtype].size >> evs_is(dtype, EVS_COMPLEXES);
    EVS_REQUIRE(((uintptr_t)pointer & (alignment - 1)) == 0,
                "address %p is not aligned to the %zu bytes of %s", pointer, alignment,
                DTYPES[dtype].name);
    return EVS_OK;
}

evs_status evs_check_list_length(int64_t count) {
    EVS_REQUIRE(count >= 0 && count <= EVS_MAX_PARAMS,
                "is %" PRId64 ", but must lie between 0 and the limit of %d", count,
                EVS_MAX_PARAMS);
    return EVS_OK;
}

evs_status evs_check_amount(double value) {
    EVS_REQUIRE(value >= 0 && isfinite(value), "is %g, but must be finite and not negative", value);
    return EVS_OK;
}

static evs_status check_strides(const evs_tensor *tensor) {
    const uint64_t limit = EVS_MAX_BYTES / EVS_MAX_DIMS;
    for (int32_t d = 0; d < tensor->ndim; d++) {
        int64_t reach = 0;
        const int64_t steps = (tensor->shape[d] - 1) * (int64_t)DTYPES[tensor->dtype].size;
        EVS_REQUIRE(!__builtin_mul_overflow(tensor->strides[d], steps, &reach) &&
                        (uint64_t)reach + limit <= 2 * limit,
                    "strides[%d] is too large: %" PRId64, d, tensor->strides[d]);
    }
    return EVS_OK;
}

static const char *device_name(evs_device_type type) {
    return type == EVS_CPU    ? "cpu"
           : type == EVS_CUDA ? "cuda"
           : type == EVS_HIP  ? "hip"
                              : "unknown";
}

evs_status evs_check_tensor(evs_device device, const evs_tensor *tensor, evs_dtypes allowed) {
    EVS_REQUIRE(tensor, "is NULL");
    EVS_TRY(evs_check_pointer(tensor->data, tensor->dtype, allowed));
    EVS_TRY(evs_check_shape(tensor));
    EVS_REQUIRE(tensor->device.type == device.type && tensor->device.index == device.index,
                "device is %s:%d, but the context's is %s:%d", device_name(tensor->device.type),
                tensor->device.index, device_name(device.type), device.index);
    if (evs_count(tensor) == 0)
        return EVS_OK;
    EVS_REQUIRE(tensor->data, "data is NULL");
    return check_strides(tensor);
}

evs_status evs_check_one_element(const evs_tensor *tensor) {
    EVS_REQUIRE(evs_count(tensor) == 1, "shape is %s, but it must hold one element",
                evs_format_shape(tensor->ndim, tensor->shape).text);
    return EVS_OK;
}

evs_status evs_check_same_shape(const evs_tensor *tensor, int32_t ndim, const int64_t *shape,
                                const char *other) {
    bool same = tensor->ndim == ndim;
    for (int32_t d = 0; same && d < ndim; d++)
        same = tensor->shape[d] == shape[d];
    EVS_REQUIRE(same, "shape is %s, but that of %s is %s",
                evs_format_shape(tensor->ndim, tensor->shape).text, other,
                evs_format_shape(ndim, shape).text);
    return EVS_OK;
}

evs_status evs_check_room(evs_workspace workspace, size_t bytes) {
    EVS_REQUIRE(workspace.data && workspace.bytes >= bytes, "has %zu bytes, but %zu are needed",
                workspace.data ? workspace.bytes : 0, bytes);
    EVS_REQUIRE((uintptr_t)workspace.data % 16 == 0, "address %p is not aligned to 16 bytes",
                workspace.data);
    return EVS_OK;
}
