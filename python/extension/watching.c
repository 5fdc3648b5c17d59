/* What the run is doing: the methods that both optimizers have, and the functions beside them. */
#include "optimizer.h"

static PyObject *list_of_floats(const double *numbers, Py_ssize_t count) {
    PyObject *list = PyList_New(0);
    for (Py_ssize_t i = 0; i < count; i++)
        append(&list, PyFloat_FromDouble(numbers[i]));
    return list;
}

PyObject *reads_grads(PyObject *object, PyObject *for_report) {
    const optimizer *self = (optimizer *)object;
    return is_free(self) ? PyBool_FromLong(evs_reads_grads(self->optimizer, for_report == Py_True))
                         : NULL;
}

PyObject *grad_norms(PyObject *object, PyObject *no_args) {
    (void)no_args;
    optimizer *self = (optimizer *)object;
    if (!is_free(self))
        return NULL;
    if (!evs_knows_grad_norms(self->optimizer))
        return Py_NewRef(Py_None);
    double *norms = allocate(self->places, sizeof *norms);
    if (!norms)
        return NULL;
    PyThreadState *thread = begin_running(self);
    PyObject *result = has_run(self, thread, evs_optimizer_grad_norms(self->optimizer, norms))
                           ? list_of_floats(norms, self->places)
                           : NULL;
    PyMem_Free(norms);
    return result;
}

PyObject *read_skip(PyObject *object, PyObject *no_args) {
    (void)no_args;
    optimizer *self = (optimizer *)object;
    double *rises = is_free(self) ? allocate(self->places, sizeof *rises) : NULL;
    if (!rises)
        return NULL;
    evs_skip skip;
    PyThreadState *thread = begin_running(self);
    PyObject *result =
        has_run(self, thread, evs_read_skip(self->optimizer, &skip, rises))
            ? Py_BuildValue("LLsddN", (long long)skip.steps, (long long)skip.step,
                            evs_skip_reason_name(skip.reason), skip.grad_norm, skip.limit,
                            list_of_floats(rises, skip.reason ? self->places : 0))
            : NULL;
    PyMem_Free(rises);
    return result;
}

PyObject *restart_journal(PyObject *object, PyObject *args) {
    optimizer *self = (optimizer *)object;
    long long steps = 0;
    return PyArg_ParseTuple(args, "L", &steps) && is_free(self) &&
                   succeeded(evs_restart_journal(self->optimizer, steps))
               ? Py_NewRef(Py_None)
               : NULL;
}

PyObject *report(PyObject *object, PyObject *no_args) {
    (void)no_args;
    optimizer *self = (optimizer *)object;
    evs_param_report *rows = is_free(self) ? allocate(self->places, sizeof *rows) : NULL;
    if (!rows)
        return NULL;
    PyThreadState *thread = begin_running(self);
    PyObject *list =
        has_run(self, thread, evs_optimizer_report(self->optimizer, rows, sizeof *rows))
            ? PyList_New(0)
            : NULL;
    for (const evs_param_report *row = rows; list && row < rows + self->places; row++)
        append(&list,
               Py_BuildValue("dddLLi", row->weight_norm, row->grad_norm, row->update_norm,
                             (long long)row->moved, (long long)row->lost, (int)row->estimated));
    PyMem_Free(rows);
    return list;
}

PyObject *optimizer_checksum(PyObject *object, PyObject *no_args) {
    (void)no_args;
    optimizer *self = (optimizer *)object;
    uint64_t checksum = 0;
    if (!is_free(self))
        return NULL;
    PyThreadState *thread = begin_running(self);
    return has_run(self, thread, evs_optimizer_checksum(self->optimizer, &checksum))
               ? PyLong_FromUnsignedLongLong(checksum)
               : NULL;
}

static PyObject *find_causes(PyObject *module, PyObject *args) {
    (void)module;
    const char *name = NULL;
    PyObject *list = NULL, *result = NULL;
    evs_skip skip = EVS_SKIP_INIT;
    if (!PyArg_ParseTuple(args, "sddO!", &name, &skip.grad_norm, &skip.limit, &PyList_Type, &list))
        return NULL;
    while (evs_skip_reason_name(skip.reason) &&
           strcmp(evs_skip_reason_name(skip.reason), name) != 0)
        skip.reason++;
    const Py_ssize_t count = PyList_Size(list);
    double *rises = allocate(count, sizeof *rises);
    int64_t *causes = rises ? allocate(count, sizeof *causes) : NULL;
    int64_t num_causes = 0;
    for (Py_ssize_t i = 0; causes && i < count; i++)
        rises[i] = PyFloat_AsDouble(PyList_GetItem(list, i));
    if (causes && !PyErr_Occurred() &&
        succeeded(evs_find_causes(&skip, rises, count, causes, &num_causes)))
        result = list_of(causes, num_causes);
    PyMem_Free(rises);
    PyMem_Free(causes);
    return result;
}

PyMethodDef watching_functions[] = {{"find_causes", find_causes, METH_VARARGS, NULL},
                                    {NULL, NULL, 0, NULL}};
