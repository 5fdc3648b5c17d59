/* The library's rules, options and formats: as the module's constants, and to read a Hyper by. */
#include "structs.h"

static PyObject *rule_numbers, *option_numbers; /* by name */
static evs_option_info *options;

static bool find(PyObject *numbers, PyObject *name, long *number) {
    PyObject *found = name ? PyDict_GetItem(numbers, name) : NULL;
    *number = found ? PyLong_AsLong(found) : 0;
    return found || (name && PyErr_Format(PyExc_ValueError, "%R is no rule or option", name));
}

static bool read_flag(PyObject *value, const char *name, bool *flag) {
    if (PyUnicode_Check(value))
        return PyErr_Format(PyExc_TypeError, "%s: must be True or False, not %R", name, value);
    const int truth = PyObject_IsTrue(value);
    *flag = truth > 0;
    return truth >= 0;
}

static bool read_option(PyObject *value, const evs_option_info *option, evs_device device,
                        void *to) {
    /* Python's groups hold beta1 and the others as one tuple. */
    const bool is_beta = strncmp(option->name, "beta", 4) == 0 && strlen(option->name) == 5;
    const char *name = is_beta ? "betas" : option->name;
    switch (option->dtype) {
    case EVS_F64:
        return read_number(value, name, to);
    case EVS_BOOL:
        return read_flag(value, name, to);
    case EVS_U64:
        return PyArg_Parse(value, "K", to);
    case EVS_I32:
        if (PyIndex_Check(value) && PyArg_Parse(value, "i", to))
            return true;
        PyErr_Clear();
        return PyErr_Format(PyExc_TypeError, "%s: must be a small integer, not %R", name, value);
    default:
        return read_scalar(value, name, device, to);
    }
}

/* An array comes as a tuple, without its unused numbers. */
static bool read_numbers(PyObject *value, const evs_option_info *option, evs_device device,
                         char *to) {
    if (option->count == 1)
        return read_option(value, option, device, to);
    if (!PyTuple_Check(value) || PyTuple_Size(value) > option->count)
        return PyErr_Format(PyExc_ValueError, "%s: must be a tuple of up to %d numbers, not %R",
                            option->name, option->count, value);
    for (Py_ssize_t i = 0; i < PyTuple_Size(value); i++, to += evs_dtype_size(option->dtype))
        if (!read_option(PyTuple_GetItem(value, i), option, device, to))
            return false;
    return true;
}

bool read_group(PyObject *hyper, evs_device device, evs_group *group) {
    long number = 0;
    if (!find(rule_numbers, PyTuple_GetItem(hyper, 0), &number))
        return false;
    *group = (evs_group)EVS_GROUP_INIT((evs_rule)number);
    PyObject *given = PyTuple_GetItem(hyper, 1), *name = NULL, *value = NULL;
    for (Py_ssize_t place = 0; given && PyDict_Next(given, &place, &name, &value);)
        if (!find(option_numbers, name, &number) ||
            !read_numbers(value, &options[number], device, (char *)group + options[number].offset))
            return false;
    return given != NULL;
}

static PyObject *number_object(const void *at, evs_dtype dtype) {
    switch (dtype) {
    case EVS_F64:
        return PyFloat_FromDouble(*(const double *)at);
    case EVS_BOOL:
        return PyBool_FromLong(*(const bool *)at);
    case EVS_U64:
        return PyLong_FromUnsignedLongLong(*(const uint64_t *)at);
    case EVS_I32:
        return PyLong_FromLong(*(const int32_t *)at);
    default:
        return PyFloat_FromDouble(((const evs_scalar *)at)->value);
    }
}

static PyObject *option_object(const evs_group *group, const evs_option_info *option) {
    const char *first = (const char *)group + option->offset;
    if (option->count == 1)
        return number_object(first, option->dtype);
    const size_t size = evs_dtype_size(option->dtype);
    size_t used = (size_t)option->count * size;
    while (used && !first[used - 1])
        used--;
    PyObject *list = PyList_New(0);
    for (size_t at = 0; at < used; at += size)
        append(&list, number_object(first + at, option->dtype));
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return tuple;
}

PyObject *list_group(const evs_group *group) {
    PyObject *list = PyList_New(0);
    for (const evs_option_info *o = options; o < options + evs_option_count(); o++)
        if (o->rules >> group->rule & 1)
            append(&list, Py_BuildValue("sN", o->name, option_object(group, o)));
    return list;
}

bool read_bare_group(PyObject *hyper, evs_device device, evs_group *group) {
    evs_group full;
    if (!read_group(hyper, device, &full))
        return false;
    *group = (evs_group)EVS_GROUP_INIT(full.rule);
    for (const evs_option_info *o = options; o < options + evs_option_count(); o++) {
        const void *from = (char *)&full + o->offset;
        void *to = (char *)group + o->offset;
        if (!(o->decides_state >> full.rule & 1))
            continue;
        if (o->dtype == EVS_F64)
            *(double *)to = *(const double *)from != 0 ? 0.5 : 0;
        else
            memcpy(to, from, (size_t)o->count * evs_dtype_size(o->dtype));
    }
    return true;
}

static const evs_device CPU = {EVS_CPU, 0};

static PyObject *check_group(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *hyper = NULL;
    int scheduled = 0;
    evs_group group;
    const bool fine = PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &hyper, &scheduled) &&
                      read_group(hyper, CPU, &group) &&
                      succeeded(evs_check_group(&group, scheduled));
    return fine ? Py_NewRef(Py_None) : NULL;
}

static bool read_layout(PyObject *shape, PyObject *strides, const char *dtype, evs_tensor *weight) {
    for (int each = EVS_F16; each <= EVS_F64; each++)
        if (strcmp(dtype, evs_dtype_name((evs_dtype)each)) == 0)
            weight->dtype = (evs_dtype)each;
    weight->ndim = (int32_t)PyTuple_Size(shape);
    for (int32_t d = 0; d < weight->ndim && d < EVS_MAX_DIMS; d++) {
        weight->shape[d] = PyLong_AsLongLong(PyTuple_GetItem(shape, d));
        weight->strides[d] = PyLong_AsLongLong(PyTuple_GetItem(strides, d));
    }
    return !PyErr_Occurred();
}

static PyObject *describe_param(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *hyper = NULL, *shape = NULL, *strides = NULL;
    const char *dtype = NULL;
    evs_group group;
    evs_param param = EVS_PARAM_INIT;
    evs_param_info info = EVS_PARAM_INFO_INIT;
    if (!PyArg_ParseTuple(args, "O!sO!O!ii", &PyTuple_Type, &hyper, &dtype, &PyTuple_Type, &shape,
                          &PyTuple_Type, &strides, &param.weight_format, &param.moment_format) ||
        !read_bare_group(hyper, CPU, &group) ||
        !read_layout(shape, strides, dtype, &param.weight) ||
        !succeeded(evs_describe_param(&group, &param, &info)))
        return NULL;
    PyObject *order = PyList_New(0), *state = PyList_New(0);
    for (int32_t d = 0; d < param.weight.ndim; d++)
        append(&order, PyLong_FromLong(info.order[d]));
    for (const evs_state_info *s = info.state; s < info.state + info.num_state; s++)
        append(&state, Py_BuildValue("sszszNsN", s->name, s->part_of, s->option, s->per, s->first,
                                     PyBool_FromLong(s->idle), evs_dtype_name(s->tensor.dtype),
                                     list_of(s->tensor.shape, s->tensor.ndim)));
    return Py_BuildValue("iiNNNNN", info.weight_format, info.moment_format, order,
                         PyBool_FromLong(info.reordered), list_of(info.matrices, 3),
                         list_of(info.sums, EVS_GAPS), state);
}

PyMethodDef schema_functions[] = {{"check_group", check_group, METH_VARARGS, NULL},
                                  {"describe_param", describe_param, METH_VARARGS, NULL},
                                  {NULL, NULL, 0, NULL}};

static bool number_as(PyObject *numbers, const char *name, long number) {
    PyObject *value = PyLong_FromLong(number);
    const bool fine = value && PyDict_SetItemString(numbers, name, value) == 0;
    Py_XDECREF(value);
    return fine;
}

static PyObject *list_rules(void) {
    PyObject *list = PyList_New(0);
    for (int32_t rule = 0; list && rule < evs_rule_count(); rule++) {
        evs_rule_info info = EVS_RULE_INFO_INIT;
        const bool fine = succeeded(evs_describe_rule((evs_rule)rule, &info)) &&
                          number_as(rule_numbers, info.name, rule);
        append(&list, fine ? Py_BuildValue("siN", info.name, info.family,
                                           PyBool_FromLong(info.needs_matrices))
                           : NULL);
    }
    return list;
}

static PyObject *list_options(void) {
    PyObject *list = PyList_New(0);
    for (int32_t i = 0; list && i < evs_option_count(); i++) {
        evs_option_info *o = &options[i];
        *o = (evs_option_info)EVS_OPTION_INFO_INIT;
        const bool fine =
            succeeded(evs_describe_option(i, o)) && number_as(option_numbers, o->name, i);
        append(&list, fine ? Py_BuildValue("szKK", o->name, o->range, (unsigned long long)o->rules,
                                           (unsigned long long)o->decides_state)
                           : NULL);
    }
    return list;
}

static PyObject *list_formats(bool of_weights) {
    PyObject *list = PyList_New(0);
    for (int format = 0;; format++) {
        const char *name = of_weights ? evs_weight_format_name((evs_weight_format)format)
                                      : evs_moment_format_name((evs_moment_format)format);
        if (!name)
            return list;
        append(&list, PyUnicode_FromString(name));
    }
}

static bool add_list(PyObject *module, const char *name, PyObject *list) {
    const bool added = list && PyModule_AddObjectRef(module, name, list) == 0;
    Py_XDECREF(list);
    return added;
}

bool add_schema(PyObject *module) {
    rule_numbers = PyDict_New();
    option_numbers = PyDict_New();
    options = allocate(evs_option_count(), sizeof *options);
    return rule_numbers && option_numbers && options && add_list(module, "rules", list_rules()) &&
           add_list(module, "options", list_options()) &&
           add_list(module, "weight_formats", list_formats(true)) &&
           add_list(module, "moment_formats", list_formats(false)) &&
           PyModule_AddIntConstant(module, "int8_group_size", EVS_INT8_GROUP_SIZE) == 0 &&
           PyModule_AddIntConstant(module, "max_dims", EVS_MAX_DIMS) == 0 &&
           PyModule_AddIntConstant(module, "max_params", EVS_MAX_PARAMS) == 0;
}
