/* What this machine has, and whether it computes what it should. */
#include <math.h>

#include "extension.h"

static PyObject *count_gpus(PyObject *module, PyObject *no_args) {
    (void)module;
    (void)no_args;
    int32_t count = 0;
    return succeeded(evs_device_count(evs_gpu_type(), &count)) ? PyLong_FromLong(count) : NULL;
}

static evs_context *context_of(PyObject *pair) {
    evs_device device;
    return parse_device(pair, &device) ? thread_context(device, NULL) : NULL;
}

static PyObject *describe(PyObject *module, PyObject *pair) {
    (void)module;
    const evs_context *context = context_of(pair);
    evs_context_info info = EVS_CONTEXT_INFO_INIT;
    if (!context || !succeeded(evs_context_get_info(context, &info)))
        return NULL;
    return Py_BuildValue("ssi", info.name, info.isa, info.threads);
}

static PyObject *blas_name(PyObject *module, PyObject *pair) {
    (void)module;
    evs_context *context = context_of(pair);
    const char *name = NULL;
    return context && succeeded(evs_blas_name(context, &name)) ? PyUnicode_FromString(name) : NULL;
}

static PyObject *host_bytes_available(PyObject *module, PyObject *no_args) {
    (void)module;
    (void)no_args;
    return PyLong_FromSize_t(evs_host_bytes_available());
}

static PyObject *alloc_pinned(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *pair = NULL;
    Py_ssize_t bytes = 0;
    evs_context *context = PyArg_ParseTuple(args, "On", &pair, &bytes) ? context_of(pair) : NULL;
    if (!context)
        return NULL;
    void *memory = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const evs_status status = evs_alloc_pinned(context, (size_t)bytes, &memory);
    PyEval_RestoreThread(thread);
    return succeeded(status) ? PyLong_FromVoidPtr(memory) : NULL;
}

static PyObject *free_pinned(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *pair = NULL, *address = NULL;
    Py_ssize_t bytes = 0;
    evs_context *context =
        PyArg_ParseTuple(args, "OOn", &pair, &address, &bytes) ? context_of(pair) : NULL;
    if (!context)
        return NULL;
    evs_free_pinned(context, PyLong_AsVoidPtr(address), (size_t)bytes);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

enum { TRIAL_ELEMENTS = 100003, TRIAL_STEPS = 3 };

static bool train(evs_context *context, const evs_tensor *weight, const evs_tensor *grad,
                  double max_grad_norm, int steps, float *result) {
    evs_group group = EVS_GROUP_INIT(EVS_ADAMW);
    group.lr.value = 0.1;
    group.weight_decay = 0.5;
    evs_param param = EVS_PARAM_INIT;
    param.weight = *weight;
    const evs_optimizer_options options = {.struct_size = sizeof options,
                                           .groups = &group,
                                           .num_groups = 1,
                                           .params = &param,
                                           .num_params = 1};
    evs_step_options step = EVS_STEP_OPTIONS_INIT;
    step.max_grad_norm = max_grad_norm;
    evs_optimizer *optimizer = NULL;
    bool fine = succeeded(evs_optimizer_create(context, &options, &optimizer)) &&
                succeeded(evs_optimizer_set_grad(optimizer, 0, grad));
    for (int i = 0; fine && i < steps; i++)
        fine = succeeded(evs_optimizer_step(optimizer, &step));
    fine = fine &&
           succeeded(evs_download(context, result, weight->data, TRIAL_ELEMENTS * sizeof *result));
    evs_optimizer_destroy(optimizer);
    return fine;
}

/* One step whose result is known, then a few on random numbers, whose bits are returned. */
static bool run_trial(evs_context *context, float *result) {
    const int64_t size = TRIAL_ELEMENTS;
    evs_tensor weight = {0};
    evs_tensor grad = {0};
    bool fine = succeeded(evs_tensor_alloc(context, EVS_F32, 1, &size, &weight)) &&
                succeeded(evs_tensor_alloc(context, EVS_BF16, 1, &size, &grad)) &&
                succeeded(evs_fill(context, &weight, 1)) &&
                succeeded(evs_fill(context, &grad, 1)) &&
                train(context, &weight, &grad, INFINITY, 1, result);
    for (int i = 0; fine && i < TRIAL_ELEMENTS; i++)
        if (!(fabsf(result[i] - 0.85F) < 1e-6F))
            fine = PyErr_Format(PyExc_RuntimeError, "an AdamW step is wrong at element %d", i);
    fine = fine && succeeded(evs_uniform(context, &weight, -1, 1, 1, 0)) &&
           succeeded(evs_normal(context, &grad, 0, 1, 2, 0)) &&
           train(context, &weight, &grad, 1, TRIAL_STEPS, result);
    evs_free(context, weight.data);
    evs_free(context, grad.data);
    return fine;
}

static PyObject *self_test(PyObject *module, PyObject *pair) {
    (void)module;
    evs_context *context = context_of(pair);
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    options.isa = "scalar";
    options.threads = 1;
    evs_context *scalar = NULL;
    float *results = context ? allocate(2, TRIAL_ELEMENTS * sizeof *results) : NULL;
    bool fine = results && succeeded(evs_context_create(&options, &scalar)) &&
                run_trial(context, results) && run_trial(scalar, results + TRIAL_ELEMENTS);
    for (int i = 0; fine && i < TRIAL_ELEMENTS; i++)
        if (results[i] != results[TRIAL_ELEMENTS + i])
            fine = PyErr_Format(PyExc_RuntimeError, "element %d differs from the scalar CPU's", i);
    evs_context_destroy(scalar);
    PyMem_Free(results);
    return fine ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef machine_functions[] = {
    {"count_gpus", count_gpus, METH_NOARGS, NULL},
    {"describe", describe, METH_O, NULL},
    {"blas_name", blas_name, METH_O, NULL},
    {"host_bytes_available", host_bytes_available, METH_NOARGS, NULL},
    {"alloc_pinned", alloc_pinned, METH_VARARGS, NULL},
    {"free_pinned", free_pinned, METH_VARARGS, NULL},
    {"self_test", self_test, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
