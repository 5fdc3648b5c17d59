/* What all files of the extension need: exceptions, memory and lists. */
#include "extension.h"

PyObject *grad_name, *offset_name;

static PyObject *error_type(evs_status status, const char *message) {
    if (status == EVS_INVALID_ARGUMENT)
        return strstr(message, ": dtype ") ? PyExc_TypeError : PyExc_ValueError;
    if (status == EVS_FILE_ERROR)
        return PyExc_OSError;
    return status == EVS_OUT_OF_MEMORY ? PyExc_MemoryError : PyExc_RuntimeError;
}

bool succeeded(evs_status status) {
    return status == EVS_OK ||
           PyErr_Format(error_type(status, evs_last_error()), "%s", evs_last_error());
}

void *allocate(Py_ssize_t count, size_t size) {
    void *memory = PyMem_Calloc((size_t)count, size);
    return memory ? memory : PyErr_NoMemory();
}

int64_t *read_places(PyObject *list) {
    int64_t *places = allocate(PyList_Size(list), sizeof *places);
    for (Py_ssize_t i = 0; places && i < PyList_Size(list); i++)
        places[i] = PyLong_AsLongLong(PyList_GetItem(list, i));
    if (!PyErr_Occurred())
        return places;
    PyMem_Free(places);
    return NULL;
}

void append(PyObject **list, PyObject *item) {
    if (*list && (!item || PyList_Append(*list, item) != 0))
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *list_of(const int64_t *numbers, Py_ssize_t count) {
    PyObject *list = PyList_New(0);
    for (Py_ssize_t i = 0; i < count; i++)
        append(&list, PyLong_FromLongLong(numbers[i]));
    return list;
}

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}
