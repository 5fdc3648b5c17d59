/* evenstep._core. Its stub file, _core.pyi, describes it. */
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

static bool add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    const bool added = type && PyModule_AddType(module, (PyTypeObject *)type) == 0;
    Py_XDECREF(type);
    return added;
}

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "evenstep._core",
                                     .m_size = -1, .m_methods = primitive_functions};
    grad_name = PyUnicode_InternFromString("grad");
    offset_name = PyUnicode_InternFromString("storage_offset");
    PyObject *module = grad_name && offset_name ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddFunctions(module, machine_functions) == 0 &&
        PyModule_AddFunctions(module, schema_functions) == 0 &&
        PyModule_AddFunctions(module, snapshot_functions) == 0 &&
        PyModule_AddFunctions(module, file_functions) == 0 &&
        PyModule_AddFunctions(module, watching_functions) == 0 && add_schema(module) &&
        PyModule_AddIntConstant(module, "recent_norms", EVS_RECENT_NORMS) == 0 &&
        PyModule_AddStringConstant(module, "version", evs_version()) == 0 &&
        add_type(module, &optimizer_spec) && add_type(module, &array_optimizer_spec) &&
        add_type(module, &snapshot_spec))
        return module;
    Py_XDECREF(module);
    return NULL;
}
