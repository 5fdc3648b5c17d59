/* From Python's tuples to the structs that create an optimizer. */
#include "describe.h"

bool read_tensor(PyObject *object, const char *name, evs_tensor *tensor) {
    array result;
    const bool fine = read_array(object, name, false, &result);
    Py_XDECREF(result.capsule);
    if (fine) {
        *tensor = result.tensor;
        view_as_real(tensor);
    }
    return fine;
}

static bool is_single(const evs_tensor *tensor) {
    for (int32_t d = 0; d < tensor->ndim; d++)
        if (tensor->shape[d] != 1)
            return false;
    return true;
}

bool read_scalar(PyObject *object, const char *name, evs_device device, evs_scalar *scalar) {
    if (device.type != EVS_CPU && !PyFloat_Check(object) &&
        PyObject_HasAttrString(object, "__dlpack__")) {
        evs_tensor tensor;
        if (!read_tensor(object, name, &tensor))
            return false;
        if (tensor.device.type == device.type && tensor.device.index == device.index &&
            is_single(&tensor) && (tensor.dtype == EVS_F32 || tensor.dtype == EVS_F64)) {
            *scalar = (evs_scalar)EVS_DEVICE_SCALAR(tensor.data, tensor.dtype);
            return true;
        }
    }
    return read_number(object, name, &scalar->value);
}

bool read_number(PyObject *object, const char *name, double *number) {
    *number = PyFloat_AsDouble(object);
    if (*number != -1 || !PyErr_Occurred())
        return true;
    const bool wrong_type = PyErr_ExceptionMatches(PyExc_TypeError);
    if (wrong_type || PyErr_ExceptionMatches(PyExc_ValueError)) {
        PyErr_Clear();
        PyErr_Format(wrong_type ? PyExc_TypeError : PyExc_ValueError,
                     "%s: must be a number or a tensor of one element, not %R", name, object);
    }
    return false;
}

typedef enum field_kind { NUMBER, FLAG, INTEGER } field_kind;

/* Hyper's fields after the rule, the learning rate and the seed. */
#define FIELD(name, member, kind)                                                                  \
    { name, offsetof(evs_group, member), kind }
static const struct field {
    const char *name;
    size_t offset;
    field_kind kind;
} FIELDS[] = {
    FIELD("weight_decay", weight_decay, NUMBER),
    FIELD("maximize", maximize, FLAG),
    FIELD("betas[0]", beta1, NUMBER),
    FIELD("betas[1]", beta2, NUMBER),
    FIELD("eps", eps, NUMBER),
    FIELD("amsgrad", amsgrad, FLAG),
    FIELD("correct_bias", correct_bias, FLAG),
    FIELD("decoupled_weight_decay", decoupled_weight_decay, FLAG),
    FIELD("momentum", momentum, NUMBER),
    FIELD("dampening", dampening, NUMBER),
    FIELD("nesterov", nesterov, FLAG),
    FIELD("flatten", flatten, FLAG),
    FIELD("adjust_lr_fn", lr_adjustment, INTEGER),
    FIELD("ns_steps", ns_steps, INTEGER),
    FIELD("ns_coefficients[0]", ns_coefficients[0], NUMBER),
    FIELD("ns_coefficients[1]", ns_coefficients[1], NUMBER),
    FIELD("ns_coefficients[2]", ns_coefficients[2], NUMBER),
};

static bool read_field(PyObject *value, const struct field *field, void *to) {
    if (field->kind == NUMBER)
        return read_number(value, field->name, to);
    if (field->kind == FLAG) {
        if (PyUnicode_Check(value))
            return PyErr_Format(PyExc_TypeError, "%s: must be True or False, not %R", field->name,
                                value);
        const int truth = PyObject_IsTrue(value);
        *(bool *)to = truth > 0;
        return truth >= 0;
    }
    if (PyIndex_Check(value) && PyArg_Parse(value, "i", to))
        return true;
    PyErr_Clear();
    return PyErr_Format(PyExc_TypeError, "%s: must be a small integer, not %R", field->name, value);
}

bool read_group(PyObject *hyper, evs_device device, evs_group *group) {
    const evs_rule rule = (evs_rule)PyLong_AsLong(PyTuple_GetItem(hyper, 0));
    *group = (evs_group)EVS_GROUP_INIT(rule);
    group->seed = PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(hyper, 2));
    if (PyErr_Occurred() || !read_scalar(PyTuple_GetItem(hyper, 1), "lr", device, &group->lr))
        return false;
    for (size_t i = 0; i < sizeof FIELDS / sizeof *FIELDS; i++) {
        PyObject *value = PyTuple_GetItem(hyper, 3 + (Py_ssize_t)i);
        if (value != Py_Ellipsis &&
            !read_field(value, &FIELDS[i], (char *)group + FIELDS[i].offset))
            return false;
    }
    return true;
}

/* The list is allocated here, and the names belong to the dict. */
static bool read_state(PyObject *dict, const evs_named_tensor **state, int64_t *count) {
    evs_named_tensor *list = allocate(PyDict_Size(dict), sizeof *list);
    *state = list;
    PyObject *key = NULL;
    PyObject *value = NULL;
    for (Py_ssize_t place = 0; list && PyDict_Next(dict, &place, &key, &value); ++*count) {
        list[*count].name = PyUnicode_AsUTF8AndSize(key, NULL);
        if (!list[*count].name || !read_tensor(value, list[*count].name, &list[*count].tensor))
            return false;
    }
    return list != NULL;
}

static bool read_param(PyObject *member, evs_param *param, evs_tensor *direction) {
    PyObject *weight = NULL;
    PyObject *shard = NULL;
    PyObject *state = NULL;
    int weights = 0;
    int moments = 0;
    long long offset = 0;
    int in_norm = 0;
    *param = (evs_param)EVS_PARAM_INIT;
    if (!PyArg_ParseTuple(member, "OsiiiO!LpO", &weight, &param->name, &param->group, &weights,
                          &moments, &PyDict_Type, &state, &offset, &in_norm, &shard))
        return false;
    param->offset = offset;
    param->in_norm = in_norm;
    param->direction = shard == Py_None ? NULL : direction;
    param->weight_format = (evs_weight_format)weights;
    param->moment_format = (evs_moment_format)moments;
    return read_tensor(weight, param->name, &param->weight) &&
           (shard == Py_None || read_tensor(shard, "direction", direction)) &&
           read_state(state, &param->state, &param->num_state);
}

/* Only what decides the state. The rest comes with each step, as a schedule has left it. */
static bool read_bare_group(PyObject *hyper, evs_device device, evs_group *group) {
    evs_group full;
    if (!read_group(hyper, device, &full))
        return false;
    *group = (evs_group)EVS_GROUP_INIT(full.rule);
    group->amsgrad = full.amsgrad;
    group->flatten = full.flatten;
    group->momentum = full.momentum != 0;
    return true;
}

evs_optimizer *create_optimizer(evs_context *context, evs_device device, PyObject *hypers,
                                PyObject *members, PyObject *totals, size_t workspace_limit) {
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.workspace_limit = workspace_limit;
    options.num_groups = PyList_Size(hypers);
    options.num_params = PyList_Size(members);
    evs_group *groups = allocate(options.num_groups, sizeof *groups);
    evs_param *params = allocate(options.num_params, sizeof *params);
    evs_tensor *directions = allocate(options.num_params, sizeof *directions);
    options.groups = groups;
    options.params = params;
    bool fine =
        groups && params && directions && read_state(totals, &options.state, &options.num_state);
    for (Py_ssize_t i = 0; fine && i < options.num_groups; i++)
        fine = read_bare_group(PyList_GetItem(hypers, i), device, &groups[i]);
    for (Py_ssize_t i = 0; fine && i < options.num_params; i++)
        fine = read_param(PyList_GetItem(members, i), &params[i], &directions[i]);
    evs_optimizer *optimizer = NULL;
    if (fine)
        succeeded(evs_optimizer_create(context, &options, &optimizer));

    for (Py_ssize_t i = 0; params && i < options.num_params; i++)
        PyMem_Free((void *)params[i].state);
    PyMem_Free((void *)options.state);
    PyMem_Free(directions);
    PyMem_Free(params);
    PyMem_Free(groups);
    return optimizer;
}

/* As a constructor does, or as a step does, which excuses what a schedule may leave. */
static PyObject *check_group(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *hyper = NULL;
    int scheduled = 0;
    const evs_device cpu = {EVS_CPU, 0};
    evs_group group, bare;
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &hyper, &scheduled) ||
        !read_group(hyper, cpu, &group) || !read_bare_group(hyper, cpu, &bare))
        return NULL;
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.groups = scheduled ? &bare : &group;
    options.num_groups = 1;
    evs_context *context = thread_context(cpu, NULL);
    evs_optimizer *optimizer = NULL;
    const bool fine = context && succeeded(evs_optimizer_create(context, &options, &optimizer)) &&
                      succeeded(evs_optimizer_set_group(optimizer, 0, &group));
    evs_optimizer_destroy(optimizer);
    return fine ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef group_functions[] = {{"check_group", check_group, METH_VARARGS, NULL},
                                 {NULL, NULL, 0, NULL}};
