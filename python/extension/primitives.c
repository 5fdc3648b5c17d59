/* The primitives: read the arrays, call the library without the GIL, release them. */
#include "structs.h"

typedef evs_status operation(evs_context *context, const array *arrays, void *arguments);

static bool call(operation *run, const array *arrays, Py_ssize_t count, void *arguments) {
    evs_context *context = begin_call(arrays, count);
    if (!context)
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    const evs_status status = run(context, arrays, arguments);
    PyEval_RestoreThread(thread);
    return end_call(context, status, arrays, count);
}

/* For up to four objects, of which the first `inputs` are only read. */
static bool call_on(operation *run, PyObject *const *objects, const char *const *names, int inputs,
                    int count, void *arguments) {
    array arrays[4] = {0};
    bool fine = true;
    for (int i = 0; fine && i < count; i++)
        fine = read_array(objects[i], names[i], i >= inputs, &arrays[i]);
    fine = fine && call(run, arrays, count, arguments);
    release_arrays(arrays, count);
    return fine;
}

static PyObject *write_one(operation *run, PyObject *out, void *arguments) {
    return call_on(run, &out, (const char *[]){"out"}, 0, 1, arguments) ? Py_NewRef(Py_None) : NULL;
}

static evs_status run_fill(evs_context *context, const array *arrays, void *value) {
    return evs_fill(context, &arrays->tensor, *(double *)value);
}

static PyObject *fill(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *out = NULL;
    double value = 0;
    return PyArg_ParseTuple(args, "Od", &out, &value) ? write_one(run_fill, out, &value) : NULL;
}

typedef struct draw {
    int normal;
    double first, second;
    unsigned long long seed, offset;
} draw;

static evs_status run_random(evs_context *context, const array *arrays, void *arguments) {
    const draw *d = arguments;
    return (d->normal ? evs_normal : evs_uniform)(context, &arrays->tensor, d->first, d->second,
                                                  d->seed, d->offset);
}

static PyObject *random_numbers(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *out = NULL;
    draw d = {0};
    if (!PyArg_ParseTuple(args, "OpddKK", &out, &d.normal, &d.first, &d.second, &d.seed, &d.offset))
        return NULL;
    return write_one(run_random, out, &d);
}

/* The arrays are the values and extra of `from`, then of `to`. Values stand in for an absent extra.
 */
static evs_status run_convert(evs_context *context, const array *arrays, void *objects) {
    evs_storage sides[2] = {{.values = arrays[0].tensor}, {.values = arrays[2].tensor}};
    for (int i = 1; i < 4; i += 2)
        if (((PyObject **)objects)[i] != ((PyObject **)objects)[i - 1])
            sides[i / 2].extra = arrays[i].tensor;
    return evs_convert(context, &sides[1], &sides[0]);
}

static PyObject *convert(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *objects[4];
    if (!PyArg_ParseTuple(args, "(OO)(OO)", &objects[2], &objects[3], &objects[0], &objects[1]))
        return NULL;
    for (int i = 1; i < 4; i += 2)
        objects[i] = objects[i] == Py_None ? objects[i - 1] : objects[i];
    const char *names[] = {"from.values", "from.extra", "to.values", "to.extra"};
    return call_on(run_convert, objects, names, 2, 4, (void *)objects) ? Py_NewRef(Py_None) : NULL;
}

typedef struct mode {
    double beta1;
    int train_mode;
} mode;

static evs_status run_move(evs_context *context, const array *arrays, void *arguments) {
    const mode *m = arguments;
    evs_tensor z = arrays[0].tensor;
    evs_storage weight = {.values = arrays[1].tensor};
    view_as_real(&z);
    view_as_real(&weight.values);
    return evs_move_to_mode(context, &weight, &z, m->beta1, m->train_mode);
}

static PyObject *move_to_mode(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *objects[2];
    mode m = {0};
    const bool fine =
        PyArg_ParseTuple(args, "OOdp", &objects[1], &objects[0], &m.beta1, &m.train_mode) &&
        call_on(run_move, objects, (const char *[]){"z", "weight"}, 1, 2, &m);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static evs_status run_orthogonalize(evs_context *context, const array *arrays, void *group) {
    const evs_tensor *room = &arrays[1].tensor;
    const bool has_means = ((const evs_group *)group)->normuon_beta2 != 0;
    return evs_orthogonalize_rows(context, &arrays->tensor, &arrays->tensor,
                                  has_means ? &arrays[2].tensor : NULL, group,
                                  (evs_workspace){room->data, (size_t)room->shape[0]});
}

static PyObject *orthogonalize(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *objects[3], *hyper = NULL;
    evs_tensor stack;
    evs_group group;
    const bool fine =
        PyArg_ParseTuple(args, "OOOO!", &objects[0], &objects[1], &objects[2], &PyTuple_Type,
                         &hyper) &&
        read_tensor(objects[0], "stack", &stack) && read_group(hyper, stack.device, &group) &&
        call_on(run_orthogonalize, objects, (const char *[]){"stack", "workspace", "row_means"}, 0,
                group.normuon_beta2 != 0 ? 3 : 2, &group);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static PyObject *orthogonalize_bytes(PyObject *module, PyObject *args) {
    (void)module;
    evs_device device;
    long long rows = 0, columns = 0;
    size_t bytes = 0;
    evs_context *context = PyArg_ParseTuple(args, "O&LL", parse_device, &device, &rows, &columns)
                               ? thread_context(device, NULL)
                               : NULL;
    return context && succeeded(evs_orthogonalize_bytes(context, rows, columns, &bytes))
               ? PyLong_FromSize_t(bytes)
               : NULL;
}

static evs_status run_matmul(evs_context *context, const array *arrays, void *options) {
    return evs_matmul(context, &arrays[0].tensor, &arrays[1].tensor, &arrays[2].tensor, options);
}

static PyObject *matmul(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *objects[3];
    int flags[3];
    evs_matmul_options options = EVS_MATMUL_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "OOOppddp", &objects[0], &objects[1], &objects[2], &flags[0],
                          &flags[1], &options.alpha, &options.beta, &flags[2]))
        return NULL;
    options.trans_a = flags[0];
    options.trans_b = flags[1];
    options.allow_tf32 = flags[2];
    const bool fine =
        call_on(run_matmul, objects, (const char *[]){"a", "b", "out"}, 2, 3, &options);
    return fine ? Py_NewRef(Py_None) : NULL;
}

typedef struct comparison {
    evs_compare_options options;
    bool masked;
    evs_compare_report report;
    evs_tensor actual;
} comparison;

static evs_status run_compare(evs_context *context, const array *arrays, void *arguments) {
    comparison *c = arguments;
    c->actual = arrays[0].tensor;
    evs_compare_options options = c->options;
    options.mask = c->masked ? &arrays[2].tensor : NULL;
    return evs_compare(context, &c->actual, &arrays[1].tensor, &options, &c->report);
}

static PyObject *index_object(const evs_tensor *tensor, int64_t flat) {
    PyObject *index = flat < 0 ? Py_NewRef(Py_None) : PyTuple_New(tensor->ndim);
    for (int32_t d = tensor->ndim - 1; index && flat >= 0 && d >= 0; d--) {
        PyObject *item = PyLong_FromLongLong(flat % tensor->shape[d]);
        if (!item || PyTuple_SetItem(index, d, item) != 0)
            Py_CLEAR(index);
        flat /= tensor->shape[d];
    }
    return index;
}

static PyObject *value_object(const comparison *c, evs_element value) {
    const evs_dtype dtype = c->actual.dtype;
    if (c->report.ok)
        return Py_NewRef(Py_None);
    if (dtype <= EVS_F64)
        return PyFloat_FromDouble(value.real);
    if (dtype <= EVS_COMPLEX128)
        return PyComplex_FromDoubles(value.real, value.imag);
    if (dtype == EVS_BOOL)
        return PyBool_FromLong((long)value.integer);
    return dtype == EVS_U64 ? PyLong_FromUnsignedLongLong((uint64_t)value.integer)
                            : PyLong_FromLongLong(value.integer);
}

/* The fields of evenstep.Report, in order. */
static PyObject *report_object(const comparison *c) {
    const evs_compare_report *r = &c->report;
    return Py_BuildValue(
        "NLLNNNdNdNdNLLLLdN", PyBool_FromLong(r->ok), (long long)r->count, (long long)r->mismatches,
        index_object(&c->actual, r->first_index), value_object(c, r->first_actual),
        value_object(c, r->first_expected), r->max_abs.error,
        index_object(&c->actual, r->max_abs.index), r->max_rel.error,
        index_object(&c->actual, r->max_rel.index), r->max_ulp.error,
        index_object(&c->actual, r->max_ulp.index), (long long)r->actual_nans,
        (long long)r->expected_nans, (long long)r->actual_infs, (long long)r->expected_infs, r->rms,
        PyUnicode_DecodeUTF8(r->message, (Py_ssize_t)strlen(r->message), "replace"));
}

static PyObject *compare(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *objects[3];
    int equal_nan = 0;
    comparison c = {.options = EVS_COMPARE_OPTIONS_INIT, .report = EVS_COMPARE_REPORT_INIT};
    if (!PyArg_ParseTuple(args, "OOOzddp", &objects[0], &objects[1], &objects[2], &c.options.name,
                          &c.options.rtol, &c.options.atol, &equal_nan))
        return NULL;
    c.options.equal_nan = equal_nan;
    c.masked = objects[2] != Py_None;
    const char *names[] = {"actual", "expected", "mask"};
    return call_on(run_compare, objects, names, 2, 2 + c.masked, &c) ? report_object(&c) : NULL;
}

typedef struct norms {
    evs_tensor *tensors;
    Py_ssize_t count;
    evs_norm_outputs outputs;
} norms;

static evs_status run_norm(evs_context *context, const array *arrays, void *arguments) {
    (void)arrays;
    const norms *n = arguments;
    return evs_norm(context, n->tensors, n->count, &n->outputs);
}

static bool read_inputs(PyObject *inputs, norms *n, array *arrays) {
    for (Py_ssize_t i = 0; i < n->count; i++) {
        if (!read_array(PyTuple_GetItem(inputs, i), "arrays", false, &arrays[i]))
            return false;
        n->tensors[i] = arrays[i].tensor;
        view_as_real(&n->tensors[i]);
    }
    return true;
}

static PyObject *return_norm(norms *n, const array *arrays) {
    double value = 0;
    n->outputs.norm = &value;
    const bool fine = call(run_norm, arrays, n->count, n);
    n->outputs.norm = NULL;
    return fine ? PyFloat_FromDouble(value) : NULL;
}

static PyObject *return_each_norm(norms *n, const array *arrays) {
    double *values = n->outputs.per_tensor = allocate(n->count, sizeof *values);
    PyObject *list = values && call(run_norm, arrays, n->count, n) ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; list && i < n->count; i++)
        append(&list, PyFloat_FromDouble(values[i]));
    PyMem_Free(values);
    return list;
}

/* `arrays` has room for the output, after the inputs. */
static PyObject *write_norm(PyObject *out, norms *n, array *arrays) {
    const evs_tensor *result = &arrays[n->count].tensor;
    if (!read_array(out, "out", true, &arrays[n->count]))
        return NULL;
    n->outputs.on_device = result->device.type != EVS_CPU;
    const bool in_reach = !n->outputs.on_device ||
                          memcmp(&result->device, &arrays->tensor.device, sizeof(evs_device)) == 0;
    if (in_reach && result->dtype == EVS_F64 && result->ndim == 0)
        n->outputs.norm = result->data;
    else
        n->outputs.rounded = result;
    return call(run_norm, arrays, n->count + 1, n) ? Py_NewRef(out) : NULL;
}

static PyObject *norm(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *inputs = NULL;
    PyObject *out = NULL;
    int per_tensor = 0;
    if (!PyArg_ParseTuple(args, "O!Op", &PyTuple_Type, &inputs, &out, &per_tensor))
        return NULL;
    norms n = {.count = PyTuple_Size(inputs), .outputs = EVS_NORM_OUTPUTS_INIT};
    n.tensors = allocate(n.count, sizeof *n.tensors);
    array *arrays = n.tensors ? allocate(n.count + 1, sizeof *arrays) : NULL;
    PyObject *result = NULL;
    if (arrays && read_inputs(inputs, &n, arrays))
        result = out != Py_None ? write_norm(out, &n, arrays)
                                : (per_tensor ? return_each_norm : return_norm)(&n, arrays);
    release_arrays(arrays, arrays ? n.count + 1 : 0);
    PyMem_Free(arrays);
    PyMem_Free(n.tensors);
    return result;
}

typedef struct checksums {
    norms inputs;
    uint64_t *numbers;
} checksums;

static evs_status run_checksum(evs_context *context, const array *arrays, void *arguments) {
    (void)arrays;
    const checksums *c = arguments;
    return evs_checksum(context, c->inputs.tensors, c->inputs.count, c->numbers);
}

static PyObject *checksum(PyObject *module, PyObject *inputs) {
    (void)module;
    const Py_ssize_t count = PyTuple_Size(inputs);
    checksums c = {{.tensors = allocate(count, sizeof(evs_tensor)), .count = count},
                   allocate(count, sizeof(uint64_t))};
    array *arrays = c.inputs.tensors && c.numbers ? allocate(count + 1, sizeof *arrays) : NULL;
    PyObject *list =
        arrays && read_inputs(inputs, &c.inputs, arrays) && call(run_checksum, arrays, count, &c)
            ? PyList_New(0)
            : NULL;
    for (Py_ssize_t i = 0; list && i < count; i++)
        append(&list, PyLong_FromUnsignedLongLong(c.numbers[i]));
    release_arrays(arrays, arrays ? count : 0);
    PyMem_Free(arrays);
    PyMem_Free(c.inputs.tensors);
    PyMem_Free(c.numbers);
    return list;
}

PyMethodDef primitive_functions[] = {
    {"fill", fill, METH_VARARGS, NULL},
    {"random", random_numbers, METH_VARARGS, NULL},
    {"orthogonalize", orthogonalize, METH_VARARGS, NULL},
    {"orthogonalize_bytes", orthogonalize_bytes, METH_VARARGS, NULL},
    {"matmul", matmul, METH_VARARGS, NULL},
    {"compare", compare, METH_VARARGS, NULL},
    {"norm", norm, METH_VARARGS, NULL},
    {"checksum", checksum, METH_O, NULL},
    {"convert", convert, METH_VARARGS, NULL},
    {"move_to_mode", move_to_mode, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
