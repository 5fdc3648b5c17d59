/* Optimizer's methods for gradients that come one by one, during the backward pass. */
#include "optimizer.h"

PyObject *use_stream(PyObject *object, PyObject *stream) {
    optimizer *self = (optimizer *)object;
    return is_free(self) && set_stream(self, stream) ? Py_NewRef(Py_None) : NULL;
}

/* None gives NULL. */
static bool read_optional(PyObject *object, evs_tensor *room, const evs_tensor **tensor) {
    *tensor = object == Py_None ? NULL : room;
    return object == Py_None || read_tensor(object, "grad", room);
}

PyObject *set_grad(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    Py_ssize_t place = 0;
    PyObject *given = NULL;
    evs_tensor room;
    const evs_tensor *grad = NULL;
    return PyArg_ParseTuple(args, "nO", &place, &given) && is_free(self) &&
                   read_optional(given, &room, &grad) &&
                   succeeded(evs_optimizer_set_grad(self->optimizer, place, grad))
               ? Py_NewRef(Py_None)
               : NULL;
}

typedef evs_status adding(evs_optimizer *optimizer, int64_t param, const evs_tensor *grad,
                          const evs_tensor *to);

static PyObject *add(optimizer *self, PyObject *args, adding *call) {
    Py_ssize_t place = 0;
    PyObject *given = NULL, *target = NULL;
    evs_tensor room, to;
    const evs_tensor *grad = NULL;
    if (!PyArg_ParseTuple(args, "nOO", &place, &given, &target) || !is_free(self) ||
        !read_optional(given, &room, &grad) || !read_tensor(target, "grad", &to))
        return NULL;
    PyThreadState *thread = begin_running(self);
    return end_running(self, thread, call(self->optimizer, place, grad, &to));
}

PyObject *collect(PyObject *object, PyObject *args) {
    return add((optimizer *)object, args, evs_optimizer_collect_grad);
}

PyObject *recall(PyObject *object, PyObject *args) {
    return add((optimizer *)object, args, evs_optimizer_recall_grad);
}

PyObject *open_step(PyObject *object, PyObject *no_args) {
    (void)no_args;
    optimizer *self = (optimizer *)object;
    evs_step_options options = self->options;
    options.skip_single_tensors = options.skip_nonfinite;
    options.skip_nonfinite = false;
    return is_free(self) && succeeded(evs_step_begin(self->optimizer, &options)) &&
                   succeeded(evs_step_decide(self->optimizer))
               ? Py_NewRef(Py_None)
               : NULL;
}

PyObject *apply_bucket(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    PyObject *places = NULL, *lent = NULL, *result = NULL;
    evs_workspace workspace;
    if (!PyArg_ParseTuple(args, "O!O", &PyList_Type, &places, &lent) || !is_free(self) ||
        !read_workspace(lent, &workspace) ||
        !succeeded(evs_step_set_workspace(self->optimizer, workspace)))
        return NULL;
    const Py_ssize_t count = PyList_Size(places);
    int64_t *bucket = read_places(places);
    if (bucket) {
        PyThreadState *thread = begin_running(self);
        result = end_running(self, thread, evs_step_apply(self->optimizer, bucket, count));
    }
    PyMem_Free(bucket);
    return result;
}

PyObject *end_step(PyObject *object, PyObject *no_args) {
    (void)no_args;
    optimizer *self = (optimizer *)object;
    return is_free(self) && succeeded(evs_step_end(self->optimizer)) ? Py_NewRef(Py_None) : NULL;
}
