/* From Python's arrays to tensors, through DLPack. */
#include "extension.h"

PyObject *ask_dlpack_module(const char *function, const char *format, ...) {
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *module = arguments ? PyImport_ImportModule("evenstep._dlpack") : NULL;
    PyObject *callable = module ? PyObject_GetAttrString(module, function) : NULL;
    PyObject *answer = callable ? PyObject_CallObject(callable, arguments) : NULL;
    Py_XDECREF(callable);
    Py_XDECREF(module);
    Py_XDECREF(arguments);
    return answer;
}

/* Remembers the last few types. The references keep a new type from taking an old one's address. */
const dl_exchange *find_exchange(PyObject *object) {
    enum { KNOWN = 8 };
    static struct {
        PyObject *type;
        const dl_exchange *exchange;
    } known[KNOWN];
    static unsigned oldest;
    PyObject *type = (PyObject *)Py_TYPE(object);
    for (int i = 0; i < KNOWN; i++)
        if (known[i].type == type)
            return known[i].exchange;

    PyObject *capsule = PyObject_GetAttrString(type, "__dlpack_c_exchange_api__");
    const dl_exchange *exchange =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    PyErr_Clear();
    Py_XDECREF(capsule);
    while (exchange && exchange->major != 1)
        exchange = exchange->older;
    if (!exchange || !exchange->borrow_tensor)
        exchange = old_torch_exchange(object);
    PyErr_Clear();
    const unsigned slot = oldest++ % KNOWN;
    PyObject *forgotten = known[slot].type;
    known[slot].type = Py_NewRef(type);
    known[slot].exchange = exchange;
    Py_XDECREF(forgotten);
    return exchange;
}

/* The capsule is never renamed, so dropping it runs the producer's deleter. */
static bool export_array(PyObject *object, dl_tensor *tensor, PyObject **capsule, bool *writable) {
    *capsule = ask_dlpack_module("export", "(O)", object);
    if (!*capsule)
        return false;
    const bool legacy = PyCapsule_IsValid(*capsule, "dltensor");
    const void *contents =
        PyCapsule_GetPointer(*capsule, legacy ? "dltensor" : "dltensor_versioned");
    const dl_versioned *versioned = legacy ? NULL : contents;
    if (versioned && versioned->major != 1)
        PyErr_Format(PyExc_TypeError, "DLPack %u is unknown", versioned->major);
    if (PyErr_Occurred() || !contents) {
        Py_CLEAR(*capsule);
        return false;
    }
    *tensor = versioned ? versioned->tensor : *(const dl_tensor *)contents;
    *writable = !versioned || !(versioned->flags & (DL_READ_ONLY | DL_IS_COPY));
    return true;
}

static evs_dtype find_dtype(const dl_tensor *tensor) {
    static const uint8_t by_code_and_size[DL_BOOL + 1][17] = {
        [DL_INT] = {[1] = EVS_I8, [2] = EVS_I16, [4] = EVS_I32, [8] = EVS_I64},
        [DL_UINT] = {[1] = EVS_U8, [2] = EVS_U16, [4] = EVS_U32, [8] = EVS_U64},
        [DL_FLOAT] = {[2] = EVS_F16, [4] = EVS_F32, [8] = EVS_F64},
        [DL_BFLOAT] = {[2] = EVS_BF16},
        [DL_COMPLEX] = {[8] = EVS_COMPLEX64, [16] = EVS_COMPLEX128},
        [DL_BOOL] = {[1] = EVS_BOOL},
    };
    const bool listed = tensor->code <= DL_BOOL && tensor->bits % 8 == 0 && tensor->bits <= 128 &&
                        tensor->lanes == 1;
    return (evs_dtype)(listed ? by_code_and_size[tensor->code][tensor->bits / 8] : 0);
}

static bool convert(const dl_tensor *from, const char *name, evs_tensor *to) {
    const int32_t place = from->device_type;
    const bool cpu = place == DL_CPU || place == DL_CUDA_HOST || place == DL_ROCM_HOST;
    const evs_device_type gpu = place == DL_ROCM ? EVS_HIP : EVS_CUDA;
    const evs_dtype dtype = find_dtype(from);
    if (!cpu && place != DL_CUDA && place != DL_CUDA_MANAGED && place != DL_ROCM)
        return PyErr_Format(PyExc_ValueError,
                            "%s: is on a device (DLPack's type %d) that is not CPU, CUDA or ROCm",
                            name, place);
    if (!cpu && gpu != evs_gpu_type())
        return PyErr_Format(PyExc_ValueError,
                            "%s: is on a %s device, but this evenstep was built without %s", name,
                            gpu == EVS_HIP ? "ROCm" : "CUDA", gpu == EVS_HIP ? "HIP" : "CUDA");
    if (!dtype)
        return PyErr_Format(PyExc_TypeError, "%s: dtype (DLPack's code %d, %d bits) is unsupported",
                            name, from->code, from->bits);
    if (from->ndim > EVS_MAX_DIMS)
        return PyErr_Format(PyExc_ValueError, "%s: has %d dimensions, but the limit is %d", name,
                            from->ndim, EVS_MAX_DIMS);
    to->data = from->data ? (char *)from->data + from->byte_offset : NULL;
    to->dtype = dtype;
    to->ndim = from->ndim;
    to->device = cpu ? (evs_device){EVS_CPU, 0} : (evs_device){gpu, from->device_id};
    if (!from->strides)
        *to = evs_tensor_view(to->device, to->data, dtype, from->ndim, from->shape);
    for (int32_t d = 0; from->strides && d < from->ndim; d++) {
        to->shape[d] = from->shape[d];
        to->strides[d] = from->strides[d];
    }
    return true;
}

/* A producer's own error names neither the argument nor, often, the cause. */
static bool explain_refusal(PyObject *object, const char *name) {
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return false;
    PyObject *type = NULL, *error = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    Py_XDECREF(ask_dlpack_module("refuse", "sOO", name, object, error));
    Py_XDECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
    return false;
}

bool borrow_array(PyObject *object, const char *name, bool written, array *result) {
    dl_tensor tensor;
    bool writable = true;
    result->exchange = find_exchange(object);
    result->capsule = NULL;
    if (result->exchange ? result->exchange->borrow_tensor(object, &tensor) != 0
                         : !export_array(object, &tensor, &result->capsule, &writable))
        return explain_refusal(object, name);
    if (written && !writable)
        return PyErr_Format(PyExc_ValueError, "%s: is read-only", name);
    return convert(&tensor, name, &result->tensor);
}

/* No offset reaches a terabyte, and most real addresses lie beyond. */
bool starts_at_null(PyObject *object, const evs_tensor *tensor) {
    const uint64_t address = (uintptr_t)tensor->data;
    if (address == 0 || address >> 40)
        return address == 0;
    PyObject *offset = PyObject_CallMethodObjArgs(object, offset_name, NULL);
    const uint64_t elements = offset ? PyLong_AsUnsignedLongLongMask(offset) : 0;
    Py_XDECREF(offset);
    PyErr_Clear(); /* only PyTorch's arrays have one */
    return elements * evs_dtype_size(tensor->dtype) == address;
}

bool read_array(PyObject *object, const char *name, bool written, array *result) {
    if (!borrow_array(object, name, written, result))
        return false;
    if (!starts_at_null(object, &result->tensor))
        return true;
    PyObject *passed = ask_dlpack_module("check_memory", "Os", object, name); /* if it is empty */
    Py_XDECREF(passed);
    return passed != NULL;
}

void release_arrays(array *arrays, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        Py_XDECREF(arrays[i].capsule);
}

void view_as_real(evs_tensor *tensor) {
    if (tensor->dtype != EVS_COMPLEX64 && tensor->dtype != EVS_COMPLEX128)
        return;
    tensor->dtype = tensor->dtype == EVS_COMPLEX64 ? EVS_F32 : EVS_F64;
    const int32_t last = tensor->ndim++;
    if (last == EVS_MAX_DIMS)
        return; /* the library refuses it */
    for (int32_t d = 0; d < last; d++)
        tensor->strides[d] *= 2;
    tensor->shape[last] = 2;
    tensor->strides[last] = 1;
}
