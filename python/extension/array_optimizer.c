/* ArrayOptimizer: the library's over any DLPack arrays, with state of its own. Each call brings the
 * weights anew, since their owner may have moved them. */
#include "optimizer.h"

static const evs_device HOST = {EVS_CPU, 0};

typedef struct array_optimizer {
    optimizer base;
    evs_tensor *weights; /* as they were at first */
} array_optimizer;

/* The weights, and then the gradients that are there, for the time of a call. */
typedef struct borrowed {
    array *arrays;
    Py_ssize_t count;
} borrowed;

static bool is_alike(const evs_tensor *a, const evs_tensor *b) {
    bool alike = a->dtype == b->dtype && a->ndim == b->ndim && a->device.type == b->device.type &&
                 a->device.index == b->device.index;
    for (int32_t d = 0; alike && d < a->ndim; d++)
        alike = a->shape[d] == b->shape[d] && (a->strides[d] == b->strides[d] || a->shape[d] <= 1);
    return alike;
}

static const evs_tensor *borrow(borrowed *b, PyObject *object, const char *name, bool written) {
    array *next = &b->arrays[b->count++];
    if (!read_array(object, name, written, next))
        return NULL;
    view_as_real(&next->tensor);
    return &next->tensor;
}

static bool follow_weights(array_optimizer *self, PyObject *weights, borrowed *b) {
    b->arrays = is_free(&self->base) ? allocate(2 * self->base.places, sizeof *b->arrays) : NULL;
    for (Py_ssize_t i = 0; b->arrays && i < self->base.places; i++) {
        const evs_tensor *weight = borrow(b, PyList_GetItem(weights, i), "params", true);
        if (!weight)
            return false;
        if (!is_alike(weight, &self->weights[i]))
            return PyErr_Format(PyExc_ValueError,
                                "params[%zd]: has changed its type, shape, strides or device", i);
        if (!succeeded(evs_optimizer_rebind(self->base.optimizer, i,
                                            &(evs_address){"weight", weight->data, false}, 1)))
            return false;
    }
    return b->arrays != NULL;
}

static bool bind_grads(optimizer *self, PyObject *grads, borrowed *b) {
    for (Py_ssize_t i = 0; i < self->places; i++) {
        PyObject *object = PyList_GetItem(grads, i);
        const evs_tensor *grad = object == Py_None ? NULL : borrow(b, object, "grads", false);
        if (PyErr_Occurred() || !succeeded(evs_optimizer_set_grad(self->optimizer, i, grad)))
            return false;
    }
    return true;
}

static bool follow_stream(optimizer *self, const borrowed *b) {
    void *stream = NULL;
    return is_free(self) && choose_stream(b->arrays, b->count, &stream) &&
           succeeded(evs_context_set_stream(self->context, stream));
}

static bool end(optimizer *self, PyThreadState *thread, evs_status status, const borrowed *b) {
    return has_run(self, thread, status) && end_call(self->context, EVS_OK, b->arrays, b->count);
}

static PyObject *give_back(borrowed *b, bool fine) {
    release_arrays(b->arrays, b->count);
    PyMem_Free(b->arrays);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static void unbind_grads(optimizer *self) {
    for (Py_ssize_t i = 0; !self->running && i < self->places; i++)
        evs_optimizer_set_grad(self->optimizer, i, NULL);
}

static PyObject *step(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    PyObject *hypers = NULL, *weights = NULL, *grads = NULL, *options = NULL;
    borrowed b = {0};
    bool fine = PyArg_ParseTuple(args, "O!O!O!O!", &PyList_Type, &hypers, &PyList_Type, &weights,
                                 &PyList_Type, &grads, &PyTuple_Type, &options) &&
                follow_weights((array_optimizer *)self, weights, &b) &&
                set_groups(self, hypers, HOST) && set_options(self, options) &&
                bind_grads(self, grads, &b) && follow_stream(self, &b);
    if (fine) {
        PyThreadState *thread = begin_running(self);
        fine = end(self, thread, evs_optimizer_step(self->optimizer, &self->options), &b);
    }
    unbind_grads(self);
    return give_back(&b, fine);
}

static PyObject *read_arrays(PyObject *object, PyObject *args, PyCFunction read) {
    optimizer *self = (optimizer *)object;
    PyObject *weights = NULL, *grads = NULL, *result = NULL;
    borrowed b = {0};
    if (PyArg_ParseTuple(args, "O!O!", &PyList_Type, &weights, &PyList_Type, &grads) &&
        follow_weights((array_optimizer *)self, weights, &b) && bind_grads(self, grads, &b) &&
        follow_stream(self, &b))
        result = read(object, NULL);
    unbind_grads(self);
    give_back(&b, false);
    return result;
}

static PyObject *grad_norms_of(PyObject *object, PyObject *args) {
    return read_arrays(object, args, grad_norms);
}

static PyObject *report_of(PyObject *object, PyObject *args) {
    return read_arrays(object, args, report);
}

static PyObject *checksum_of(PyObject *object, PyObject *args) {
    return read_arrays(object, args, optimizer_checksum);
}

static PyObject *save(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    PyObject *hypers = NULL, *weights = NULL, *lay_out = NULL;
    int with_weights = 0;
    borrowed b = {0};
    evs_header header = {0};
    bool fine = PyArg_ParseTuple(args, "O!O!pO", &PyList_Type, &hypers, &PyList_Type, &weights,
                                 &with_weights, &lay_out) &&
                follow_weights((array_optimizer *)self, weights, &b) &&
                set_groups(self, hypers, HOST) && follow_stream(self, &b);
    if (fine) {
        self->running = true;
        fine = succeeded(evs_pack_optimizer(self->optimizer, with_weights, &header)) &&
               write_file(&header, self->context, lay_out);
        self->running = false;
    }
    evs_free_header(&header);
    return give_back(&b, fine);
}

static PyObject *load(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    PyObject *weights = NULL, *contents = NULL;
    int with_weights = 0, file = -1;
    borrowed b = {0};
    evs_header header = {0};
    bool fine =
        PyArg_ParseTuple(args, "O!piO", &PyList_Type, &weights, &with_weights, &file, &contents) &&
        read_header(contents, &header) && follow_weights((array_optimizer *)self, weights, &b) &&
        follow_stream(self, &b);
    if (fine) {
        PyThreadState *thread = begin_running(self);
        fine = end(self, thread, evs_unpack_optimizer(self->optimizer, &header, file, with_weights),
                   &b);
    }
    evs_free_header(&header);
    return give_back(&b, fine);
}

static PyObject *set_train_mode(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    PyObject *hypers = NULL, *weights = NULL;
    int train_mode = 0;
    borrowed b = {0};
    bool fine = PyArg_ParseTuple(args, "O!O!p", &PyList_Type, &hypers, &PyList_Type, &weights,
                                 &train_mode) &&
                follow_weights((array_optimizer *)self, weights, &b) &&
                set_groups(self, hypers, HOST) && follow_stream(self, &b);
    if (fine) {
        PyThreadState *thread = begin_running(self);
        fine = end(self, thread, evs_optimizer_set_train_mode(self->optimizer, train_mode), &b);
    }
    return give_back(&b, fine);
}

static PyObject *copy_average(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    Py_ssize_t index = 0;
    PyObject *out = NULL;
    borrowed b = {allocate(1, sizeof *b.arrays), 0};
    evs_storage average;
    bool fine =
        b.arrays && PyArg_ParseTuple(args, "nO", &index, &out) && borrow(&b, out, "out", true) &&
        follow_stream(self, &b) &&
        succeeded(evs_optimizer_get_storage(self->optimizer, index, "weight_ema", &average));
    if (fine) {
        const evs_storage to = {.values = b.arrays->tensor};
        PyThreadState *thread = begin_running(self);
        fine = end(self, thread, evs_convert(self->context, &to, &average), &b);
    }
    return give_back(&b, fine);
}

static PyObject *get_group(PyObject *object, PyObject *index) {
    const optimizer *self = (optimizer *)object;
    evs_group group = EVS_GROUP_INIT(EVS_ADAMW);
    return is_free(self) &&
                   succeeded(evs_optimizer_get_group(self->optimizer, PyLong_AsLong(index), &group))
               ? list_group(&group)
               : NULL;
}

static PyObject *get_total(PyObject *object, PyObject *args) {
    const optimizer *self = (optimizer *)object;
    const char *name = NULL;
    evs_tensor total;
    union {
        float f32;
        double f64;
        int64_t i64;
    } value;
    if (!PyArg_ParseTuple(args, "s", &name) || !is_free(self) ||
        !succeeded(evs_optimizer_get_state(self->optimizer, EVS_WHOLE_OPTIMIZER, name, &total)) ||
        !succeeded(evs_download(self->context, &value, total.data, evs_dtype_size(total.dtype))))
        return NULL;
    return total.dtype == EVS_I64
               ? PyLong_FromLongLong(value.i64)
               : PyFloat_FromDouble(total.dtype == EVS_F32 ? value.f32 : value.f64);
}

static bool set_up(array_optimizer *self, PyObject *hypers, PyObject *descs, PyObject *scale,
                   evs_optimizer_options options, borrowed *b) {
    optimizer *base = &self->base;
    base->places = PyList_Size(descs);
    self->weights = allocate(base->places, sizeof *self->weights);
    b->arrays = self->weights ? allocate(base->places, sizeof *b->arrays) : NULL;
    for (Py_ssize_t i = 0; b->arrays && i < base->places; i++) {
        const evs_tensor *weight =
            borrow(b, PyTuple_GetItem(PyList_GetItem(descs, i), 0), "params", true);
        if (!weight)
            return false;
        self->weights[i] = *weight;
    }
    evs_context_options where = EVS_CONTEXT_OPTIONS_INIT;
    evs_loss_scale loss_scale;
    PyObject *no_totals = b->arrays ? PyDict_New() : NULL;
    if (no_totals)
        base->device = where.device = self->weights->device;
    if (no_totals && read_loss_scale(scale, &loss_scale, &options) &&
        succeeded(evs_context_create(&where, &base->context)) && follow_stream(base, b))
        base->optimizer =
            create_optimizer(base->context, HOST, read_group, hypers, descs, no_totals, options);
    Py_XDECREF(no_totals);
    return base->optimizer && end_call(base->context, EVS_OK, b->arrays, b->count);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    (void)kwargs;
    PyObject *hypers = NULL, *descs = NULL, *scale = NULL;
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O!O!Od", &PyList_Type, &hypers, &PyList_Type, &descs, &scale,
                          &options.skip_spikes))
        return NULL;
    PyObject *self = PyType_GenericAlloc(type, 0);
    borrowed b = {0};
    if (self && !set_up((array_optimizer *)self, hypers, descs, scale, options, &b))
        Py_CLEAR(self);
    give_back(&b, false);
    return self;
}

static void destroy(PyObject *object) {
    array_optimizer *self = (array_optimizer *)object;
    evs_optimizer_destroy(self->base.optimizer);
    evs_context_destroy(self->base.context);
    PyMem_Free(self->weights);
    free_instance(object);
}

static PyMethodDef methods[] = {{"step", step, METH_VARARGS, NULL},
                                {"save", save, METH_VARARGS, NULL},
                                {"load", load, METH_VARARGS, NULL},
                                {"get_group", get_group, METH_O, NULL},
                                {"get_total", get_total, METH_VARARGS, NULL},
                                {"set_train_mode", set_train_mode, METH_VARARGS, NULL},
                                {"copy_average", copy_average, METH_VARARGS, NULL},
                                {"grad_norms", grad_norms_of, METH_VARARGS, NULL},
                                {"read_skip", read_skip, METH_NOARGS, NULL},
                                {"report", report_of, METH_VARARGS, NULL},
                                {"checksum", checksum_of, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec array_optimizer_spec = {"evenstep._core.ArrayOptimizer", sizeof(array_optimizer), 0,
                                    Py_TPFLAGS_DEFAULT, slots};
