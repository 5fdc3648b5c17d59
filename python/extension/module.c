/* evenstep._core. Its stub file, _core.pyi, describes it. */
#include "extension.h"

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
