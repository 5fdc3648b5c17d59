/* Optimizer: its life, and a whole step. */
#include "optimizer.h"

bool is_free(const optimizer *self) {
    return !self->running ||
           PyErr_Format(PyExc_RuntimeError, "another thread is stepping this optimizer");
}

bool set_stream(optimizer *self, PyObject *stream) {
    void *handle = PyLong_AsVoidPtr(stream);
    return !PyErr_Occurred() && succeeded(evs_context_set_stream(self->context, handle));
}

bool read_workspace(PyObject *object, evs_workspace *workspace) {
    evs_tensor bytes = {0};
    const bool fine = object == Py_None || read_tensor(object, "workspace", &bytes);
    *workspace = (evs_workspace){bytes.data, (size_t)bytes.shape[0]};
    return fine;
}

PyThreadState *begin_running(optimizer *self) {
    self->running = true;
    return PyEval_SaveThread();
}

bool has_run(optimizer *self, PyThreadState *thread, evs_status status) {
    PyEval_RestoreThread(thread);
    self->running = false;
    return succeeded(status);
}

PyObject *end_running(optimizer *self, PyThreadState *thread, evs_status status) {
    return has_run(self, thread, status) ? Py_NewRef(Py_None) : NULL;
}

bool set_groups(optimizer *self, PyObject *hypers, evs_device scalars) {
    for (Py_ssize_t i = 0; i < PyList_Size(hypers); i++) {
        evs_group group;
        if (!read_group(PyList_GetItem(hypers, i), scalars, &group) ||
            !succeeded(evs_optimizer_set_group(self->optimizer, i, &group)))
            return false;
    }
    return true;
}

/* Where the gradients are: in a list, or else in the parameters. */
typedef struct sources {
    PyObject *params, *grads;
    PyTypeObject *usual_type; /* of the first parameter, if its `grad` is written in C */
    PyObject *descriptor;     /* of that attribute, so that it is looked up only once */
    descrgetfunc get;
} sources;

static void find_descriptor(sources *from) {
    if (from->grads != Py_None || !PyTuple_Size(from->params))
        return;
    PyTypeObject *type = Py_TYPE(PyTuple_GetItem(from->params, 0));
    from->descriptor = PyObject_GetAttr((PyObject *)type, grad_name);
    if (!from->descriptor) {
        PyErr_Clear();
    } else if (Py_TYPE(from->descriptor) == &PyGetSetDescr_Type &&
               PyType_GetSlot(type, Py_tp_getattro) == (void *)PyObject_GenericGetAttr) {
        from->usual_type = type;
        from->get = (descrgetfunc)PyType_GetSlot(&PyGetSetDescr_Type, Py_tp_descr_get);
    }
}

static PyObject *get_grad(sources from, Py_ssize_t index) {
    if (from.grads != Py_None)
        return PySequence_GetItem(from.grads, index);
    PyObject *param = PyTuple_GetItem(from.params, index);
    return Py_TYPE(param) == from.usual_type ? from.get(from.descriptor, param, NULL)
                                             : PyObject_GetAttr(param, grad_name);
}

static int put_grad(sources from, Py_ssize_t index, PyObject *grad) {
    return from.grads == Py_None
               ? PyObject_SetAttr(PyTuple_GetItem(from.params, index), grad_name, grad)
               : PySequence_SetItem(from.grads, index, grad);
}

/* PyTorch may conjugate or negate a view as it reads it, or keep no memory for zeros, which DLPack
 * can't say. This replaces such a gradient by its values. */
static bool resolve(sources from, Py_ssize_t index, PyObject *grad, array *result) {
    PyObject *resolved = ask_dlpack_module("readable", "Os", grad, "grad");
    bool fine = resolved != NULL;
    if (fine && resolved != grad) {
        Py_CLEAR(result->capsule);
        fine = put_grad(from, index, resolved) == 0 && read_array(resolved, "grad", false, result);
    }
    Py_XDECREF(resolved);
    view_as_real(&result->tensor);
    return fine;
}

/* Python's way to a method takes half as long again as this method itself. */
static PyObject *ask_is_neg(const optimizer *self, PyObject *grad) {
    return Py_TYPE(grad) == self->plain_type
               ? self->plain_is_neg(grad, NULL)
               : PyObject_CallFunctionObjArgs(self->is_neg, grad, NULL);
}

/* Finds the C function behind the method, if it is one that takes no arguments. */
static void find_plain_is_neg(optimizer *self, PyObject *sample) {
    descrgetfunc get = (descrgetfunc)PyType_GetSlot(Py_TYPE(self->is_neg), Py_tp_descr_get);
    PyObject *bound = get ? get(self->is_neg, sample, (PyObject *)Py_TYPE(sample)) : NULL;
    if (bound && PyCFunction_Check(bound) && PyCFunction_GetFlags(bound) == METH_NOARGS) {
        self->plain_is_neg = PyCFunction_GetFunction(bound);
        self->plain_type = (PyTypeObject *)Py_NewRef((PyObject *)Py_TYPE(sample));
    }
    Py_XDECREF(bound);
    PyErr_Clear();
}

static bool bind_grad(optimizer *self, sources from, Py_ssize_t index, PyObject *grad) {
    if (grad == Py_None)
        return succeeded(evs_optimizer_set_grad(self->optimizer, index, NULL));
    array result;
    bool fine = borrow_array(grad, "grad", false, &result);
    PyObject *negated = fine ? ask_is_neg(self, grad) : NULL;
    fine = negated != NULL;
    Py_XDECREF(negated);
    if (fine && (negated == Py_True || result.tensor.dtype == EVS_COMPLEX64 ||
                 result.tensor.dtype == EVS_COMPLEX128 || starts_at_null(grad, &result.tensor)))
        fine = resolve(from, index, grad, &result);
    Py_XDECREF(result.capsule);
    return fine && succeeded(evs_optimizer_set_grad(self->optimizer, index, &result.tensor));
}

static bool bind_grads(optimizer *self, sources from, char *present, PyObject *updated) {
    find_descriptor(&from);
    bool fine = true;
    for (Py_ssize_t i = 0, size = PyTuple_Size(from.params); fine && i < size; i++) {
        PyObject *grad = get_grad(from, i);
        present[i] = (char)(grad != Py_None);
        fine =
            grad &&
            (i >= self->places || !self->filled[i] ||
             (bind_grad(self, from, i, grad) &&
              (grad == Py_None || PyList_Append(updated, PyTuple_GetItem(from.params, i)) == 0)));
        Py_XDECREF(grad);
    }
    Py_XDECREF(from.descriptor);
    return fine;
}

bool set_options(optimizer *self, PyObject *tuple) {
    evs_step_options options = EVS_STEP_OPTIONS_INIT;
    PyObject *clip = NULL, *scale = NULL, *found_inf = NULL, *for_python = NULL;
    int skip_nonfinite = 0;
    if (!PyArg_ParseTuple(tuple, "OpOO|O", &clip, &skip_nonfinite, &scale, &found_inf,
                          &for_python) ||
        (clip != Py_None && !read_number(clip, "max_grad_norm", &options.max_grad_norm)) ||
        (scale != Py_None && !read_scalar(scale, "scale", self->device, &options.grad_scale)) ||
        (found_inf != Py_None &&
         !read_scalar(found_inf, "found_inf", self->device, &options.found_inf)))
        return false;
    options.skip_nonfinite = skip_nonfinite;
    options.share_sums = self->shares_sums;
    self->options = options;
    return true;
}

static PyObject *bind(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    PyObject *stream = NULL, *hypers = NULL, *options = NULL, *present = NULL, *updated = NULL;
    sources from = {0};
    const bool fine = PyArg_ParseTuple(args, "OO!O!O!OYO!", &stream, &PyList_Type, &hypers,
                                       &PyTuple_Type, &options, &PyTuple_Type, &from.params,
                                       &from.grads, &present, &PyList_Type, &updated) &&
                      is_free(self) && set_stream(self, stream) &&
                      set_groups(self, hypers, self->device) && set_options(self, options) &&
                      PyByteArray_Resize(present, PyTuple_Size(from.params)) == 0 &&
                      bind_grads(self, from, PyByteArray_AsString(present), updated);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_params(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    PyObject *places = NULL, *descs = NULL;
    param_list list = {0};
    bool fine = PyArg_ParseTuple(args, "O!O!", &PyList_Type, &places, &PyList_Type, &descs) &&
                is_free(self) && read_params(descs, self->device, &list);
    int64_t *indices = fine ? read_places(places) : NULL;
    fine = indices &&
           succeeded(evs_optimizer_set_params(self->optimizer, indices, list.params, list.count));
    for (Py_ssize_t i = 0; fine && i < list.count; i++)
        self->filled[indices[i]] = true;
    PyMem_Free(indices);
    release_params(&list);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static PyObject *workspace_bytes(PyObject *self, PyObject *no_args) {
    (void)no_args;
    size_t bytes = 0;
    return succeeded(evs_optimizer_workspace_bytes(((optimizer *)self)->optimizer, &bytes))
               ? PyLong_FromSize_t(bytes)
               : NULL;
}

static PyObject *run(PyObject *object,
                     evs_status (*stage)(evs_optimizer *, const evs_step_options *)) {
    optimizer *self = (optimizer *)object;
    if (!is_free(self))
        return NULL;
    PyThreadState *thread = begin_running(self);
    return end_running(self, thread, stage(self->optimizer, &self->options));
}

static PyObject *measure(PyObject *self, PyObject *no_args) {
    (void)no_args;
    return run(self, evs_optimizer_measure);
}

static PyObject *apply(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    int measured = 0;
    PyObject *workspace = NULL;
    if (!PyArg_ParseTuple(args, "pO", &measured, &workspace) || !is_free(self) ||
        !read_workspace(workspace, &self->options.workspace))
        return NULL;
    self->options.sum_squares_given = measured;
    return run(object, evs_optimizer_apply);
}

static evs_status finish_stage(evs_optimizer *stepping, const evs_step_options *options) {
    (void)options;
    return evs_optimizer_apply_directions(stepping);
}

static PyObject *finish(PyObject *self, PyObject *no_args) {
    (void)no_args;
    return run(self, finish_stage);
}

static PyObject *share_sums(PyObject *self, PyObject *no_args) {
    (void)no_args;
    ((optimizer *)self)->shares_sums = true;
    return Py_NewRef(Py_None);
}

static evs_status resume_stage(evs_optimizer *stepping, const evs_step_options *options) {
    (void)options;
    return evs_optimizer_continue(stepping);
}

static PyObject *pass_gap(PyObject *self, PyObject *no_args) {
    (void)no_args;
    return run(self, resume_stage);
}

static evs_status wait_stage(evs_optimizer *stepping, const evs_step_options *options) {
    (void)options;
    return evs_optimizer_synchronize(stepping);
}

static PyObject *synchronize(PyObject *self, PyObject *no_args) {
    (void)no_args;
    return run(self, wait_stage);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    (void)kwargs;
    evs_context_options options = EVS_CONTEXT_OPTIONS_INIT;
    PyObject *stream = NULL, *hypers = NULL, *descs = NULL, *totals = NULL, *is_neg = NULL;
    PyObject *staging = NULL;
    Py_ssize_t workspace_limit = 0;
    evs_optimizer_options memory = EVS_OPTIMIZER_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&OO!O!O!OnOd", parse_device, &options.device, &stream,
                          &PyList_Type, &hypers, &PyList_Type, &descs, &PyDict_Type, &totals,
                          &is_neg, &workspace_limit, &staging, &memory.skip_spikes) ||
        !read_workspace(staging, &memory.staging))
        return NULL;
    memory.workspace_limit = (size_t)workspace_limit;
    memory.workspace_lent = memory.unordered_copies = true;
    optimizer *self = (optimizer *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->device = options.device;
    self->is_neg = Py_NewRef(is_neg);
    PyObject *sample = NULL;
    if (PyDict_Next(totals, &(Py_ssize_t){0}, NULL, &sample))
        find_plain_is_neg(self, sample);
    self->staging = Py_NewRef(staging);
    self->places = PyList_Size(descs);
    self->filled = allocate(self->places, sizeof *self->filled);
    for (Py_ssize_t i = 0; self->filled && i < self->places; i++)
        self->filled[i] = PyList_GetItem(descs, i) != Py_None;
    if (self->filled && succeeded(evs_context_create(&options, &self->context)) &&
        set_stream(self, stream))
        self->optimizer = create_optimizer(self->context, self->device, read_bare_group, hypers,
                                           descs, totals, memory);
    if (self->optimizer)
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static void destroy(PyObject *object) {
    optimizer *self = (optimizer *)object;
    evs_optimizer_destroy(self->optimizer);
    evs_context_destroy(self->context);
    PyMem_Free(self->filled);
    Py_XDECREF(self->is_neg);
    Py_XDECREF((PyObject *)self->plain_type);
    Py_XDECREF(self->staging);
    free_instance(object);
}

static PyMethodDef methods[] = {{"bind", bind, METH_VARARGS, NULL},
                                {"measure", measure, METH_NOARGS, NULL},
                                {"apply", apply, METH_VARARGS, NULL},
                                {"set_params", set_params, METH_VARARGS, NULL},
                                {"workspace_bytes", workspace_bytes, METH_NOARGS, NULL},
                                {"share_sums", share_sums, METH_NOARGS, NULL},
                                {"pass_gap", pass_gap, METH_NOARGS, NULL},
                                {"finish", finish, METH_NOARGS, NULL},
                                {"synchronize", synchronize, METH_NOARGS, NULL},
                                {"use_stream", use_stream, METH_O, NULL},
                                {"set_grad", set_grad, METH_VARARGS, NULL},
                                {"collect", collect, METH_VARARGS, NULL},
                                {"recall", recall, METH_VARARGS, NULL},
                                {"open_step", open_step, METH_NOARGS, NULL},
                                {"apply_bucket", apply_bucket, METH_VARARGS, NULL},
                                {"end_step", end_step, METH_NOARGS, NULL},
                                {"reads_grads", reads_grads, METH_O, NULL},
                                {"grad_norms", grad_norms, METH_NOARGS, NULL},
                                {"read_skip", read_skip, METH_NOARGS, NULL},
                                {"restart_journal", restart_journal, METH_VARARGS, NULL},
                                {"report", report, METH_NOARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec optimizer_spec = {"evenstep._core.Optimizer", sizeof(optimizer), 0, Py_TPFLAGS_DEFAULT,
                              slots};
