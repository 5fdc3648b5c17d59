/* An exchange table for PyTorch before 2.10, whose tensors have none.
 *
 * Its __dlpack__ takes microseconds, and breaks the capture of a graph. Even to_dlpack makes a new
 * view each time. Reading the attributes is several times as fast. */
#include "extension.h"

enum { MOST_DIMS = 64 }; /* PyTorch's limit */

enum { DTYPE, DEVICE, SHAPE, STRIDE, DATA_PTR, ATTRIBUTES };
static PyObject *names[ATTRIBUTES];

/* Fills in the type and the device. PyTorch is asked once for each pair of them. */
static bool describe_kind(PyObject *dtype, PyObject *device, dl_tensor *tensor) {
    enum { KNOWN = 32 };
    static struct kind {
        PyObject *dtype, *device;
        dl_tensor sample;
    } known[KNOWN];
    static unsigned oldest;
    for (int i = 0; i < KNOWN; i++)
        if (known[i].dtype == dtype &&
            PyObject_RichCompareBool(known[i].device, device, Py_EQ) > 0) {
            *tensor = known[i].sample;
            return true;
        }
    PyObject *capsule = ask_dlpack_module("export_sample", "OO", dtype, device);
    const dl_tensor *sample = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
    if (sample) {
        struct kind *slot = &known[oldest++ % KNOWN];
        const struct kind forgotten = *slot;
        *tensor = *sample;
        *slot = (struct kind){Py_NewRef(dtype), Py_NewRef(device), *sample};
        Py_XDECREF(forgotten.dtype);
        Py_XDECREF(forgotten.device);
    }
    Py_XDECREF(capsule);
    return sample != NULL;
}

static bool read_sizes(PyObject *tuple, int64_t *sizes, int32_t *count) {
    const Py_ssize_t length = PyTuple_Size(tuple);
    if (length > MOST_DIMS)
        return PyErr_Format(PyExc_ValueError, "it has %zd dimensions", length);
    *count = (int32_t)length;
    for (Py_ssize_t d = 0; d < length; d++)
        sizes[d] = PyLong_AsLongLong(PyTuple_GetItem(tuple, d));
    return !PyErr_Occurred();
}

/* As with PyTorch's own table, the shape and strides hold only until Python runs again. */
static int borrow_tensor(void *object, dl_tensor *tensor) {
    static int64_t shape[MOST_DIMS], strides[MOST_DIMS];
    PyObject *values[ATTRIBUTES] = {NULL};
    bool fine = true;
    for (int i = 0; fine && i < ATTRIBUTES; i++) {
        values[i] = i < STRIDE ? PyObject_GetAttr(object, names[i])
                               : PyObject_CallMethodObjArgs(object, names[i], NULL);
        fine = values[i] != NULL;
    }
    fine = fine && describe_kind(values[DTYPE], values[DEVICE], tensor) &&
           read_sizes(values[SHAPE], shape, &tensor->ndim) &&
           read_sizes(values[STRIDE], strides, &tensor->ndim);
    if (fine) {
        tensor->data = PyLong_AsVoidPtr(values[DATA_PTR]);
        tensor->byte_offset = 0;
        tensor->shape = shape;
        tensor->strides = strides;
    }
    for (int i = 0; i < ATTRIBUTES; i++)
        Py_XDECREF(values[i]);
    return PyErr_Occurred() ? -1 : 0;
}

static int current_stream(int32_t device_type, int32_t device_id, void **stream) {
    (void)device_type;
    PyObject *handle = ask_dlpack_module("torch_stream", "(i)", device_id);
    *stream = handle ? PyLong_AsVoidPtr(handle) : NULL;
    Py_XDECREF(handle);
    return PyErr_Occurred() ? -1 : 0;
}

const dl_exchange *old_torch_exchange(PyObject *object) {
    static const dl_exchange table = {
        .major = 1, .borrow_tensor = borrow_tensor, .current_stream = current_stream};
    static const char *const texts[ATTRIBUTES] = {"dtype", "device", "shape", "stride", "data_ptr"};
    PyObject *answer = ask_dlpack_module("is_torch", "(O)", object);
    bool fits = answer == Py_True;
    Py_XDECREF(answer);
    for (int i = 0; fits && i < ATTRIBUTES; i++) {
        if (!names[i])
            names[i] = PyUnicode_InternFromString(texts[i]);
        fits = names[i] != NULL;
    }
    return fits ? &table : NULL;
}
