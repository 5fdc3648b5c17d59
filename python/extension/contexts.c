/* A context for each thread, device and stream, so that calls never share scratch memory. */
#include "extension.h"

static const char CAPSULE[] = "evenstep.context";

static void destroy_context(PyObject *capsule) {
    evs_context_destroy(PyCapsule_GetPointer(capsule, CAPSULE));
}

static evs_context *add_context(PyObject *cache, PyObject *key, evs_device device, void *stream) {
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.device = device;
    options.stream = stream;
    evs_context *context = NULL;
    if (!succeeded(evs_context_create(&options, &context)))
        return NULL;
    PyObject *capsule = PyCapsule_New(context, CAPSULE, destroy_context);
    if (!capsule)
        evs_context_destroy(context);
    const bool stored = capsule && PyDict_SetItem(cache, key, capsule) == 0;
    Py_XDECREF(capsule);
    return stored ? context : NULL;
}

evs_context *thread_context(evs_device device, void *stream) {
    PyObject *cache = PyThreadState_GetDict();
    PyObject *key = Py_BuildValue("siiK", CAPSULE, device.type, device.index,
                                  (unsigned long long)(uintptr_t)stream);
    if (!key)
        return NULL;
    PyObject *capsule = PyDict_GetItem(cache, key);
    evs_context *context =
        capsule ? PyCapsule_GetPointer(capsule, CAPSULE) : add_context(cache, key, device, stream);
    Py_DECREF(key);
    return context;
}

int parse_device(PyObject *pair, void *device) {
    int type = 0;
    int index = 0;
    const int parsed = PyArg_ParseTuple(pair, "ii", &type, &index);
    *(evs_device *)device = (evs_device){type ? evs_gpu_type() : EVS_CPU, index};
    return parsed;
}

/* One that came through __dlpack__ is ordered on the default stream, and knows of no other. */
static bool any_exported_from_gpu(const array *arrays, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (!arrays[i].exchange && arrays[i].tensor.device.type != EVS_CPU)
            return true;
    return false;
}

static evs_device device_of(const array *arrays, Py_ssize_t count) {
    return count ? arrays[0].tensor.device : (evs_device){EVS_CPU, 0};
}

bool choose_stream(const array *arrays, Py_ssize_t count, void **stream) {
    const evs_device device = device_of(arrays, count);
    const int32_t place = device.type == EVS_HIP ? DL_ROCM : DL_CUDA;
    *stream = NULL;
    for (Py_ssize_t i = 0; device.type != EVS_CPU && i < count; i++)
        if (arrays[i].exchange) {
            if (arrays[i].exchange->current_stream(place, device.index, stream) != 0)
                return false;
            break;
        }
    if (!*stream || !any_exported_from_gpu(arrays, count))
        return true;
    evs_context *default_stream = thread_context(device, NULL);
    return default_stream && succeeded(evs_synchronize(default_stream));
}

evs_context *begin_call(const array *arrays, Py_ssize_t count) {
    void *stream = NULL;
    return choose_stream(arrays, count, &stream) ? thread_context(device_of(arrays, count), stream)
                                                 : NULL;
}

bool end_call(evs_context *context, evs_status status, const array *arrays, Py_ssize_t count) {
    if (status == EVS_OK && any_exported_from_gpu(arrays, count)) {
        PyThreadState *thread = PyEval_SaveThread();
        status = evs_synchronize(context);
        PyEval_RestoreThread(thread);
    }
    return succeeded(status);
}
