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

bool read_group(PyObject *hyper, evs_device device, evs_group *group) {
    int rule = 0;
    int flags[4];
    PyObject *lr = NULL;
    PyObject *numbers[4];
    unsigned long long seed = 0;
    if (!PyArg_ParseTuple(hyper, "iOKOOOOpppp", &rule, &lr, &seed, &numbers[0], &numbers[1],
                          &numbers[2], &numbers[3], &flags[0], &flags[1], &flags[2], &flags[3]))
        return false;
    *group = (evs_group)EVS_GROUP_INIT((evs_rule)rule);
    group->seed = seed;
    group->maximize = flags[0];
    group->amsgrad = flags[1];
    group->correct_bias = flags[2];
    group->decoupled_weight_decay = flags[3];
    return read_scalar(lr, "lr", device, &group->lr) &&
           read_number(numbers[0], "betas[0]", &group->beta1) &&
           read_number(numbers[1], "betas[1]", &group->beta2) &&
           read_number(numbers[2], "eps", &group->eps) &&
           read_number(numbers[3], "weight_decay", &group->weight_decay);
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

static bool read_param(PyObject *member, evs_param *param) {
    PyObject *weight = NULL;
    PyObject *state = NULL;
    int weights = 0;
    int moments = 0;
    long long id = 0;
    *param = (evs_param)EVS_PARAM_INIT;
    if (!PyArg_ParseTuple(member, "OsLiiiO!", &weight, &param->name, &id, &param->group, &weights,
                          &moments, &PyDict_Type, &state))
        return false;
    param->id = id;
    param->weights = (evs_weight_format)weights;
    param->moments = (evs_moment_format)moments;
    return read_tensor(weight, param->name, &param->weight) &&
           read_state(state, &param->state, &param->num_state);
}

evs_optimizer *create_optimizer(evs_context *context, evs_device device, PyObject *hypers,
                                PyObject *members, PyObject *totals) {
    evs_optimizer_options options = EVS_OPTIMIZER_OPTIONS_INIT;
    options.num_groups = PyList_Size(hypers);
    options.num_params = PyList_Size(members);
    evs_group *groups = allocate(options.num_groups, sizeof *groups);
    evs_param *params = allocate(options.num_params, sizeof *params);
    options.groups = groups;
    options.params = params;
    bool fine = groups && params && read_state(totals, &options.state, &options.num_state);
    for (Py_ssize_t i = 0; fine && i < options.num_groups; i++)
        fine = read_group(PyList_GetItem(hypers, i), device, &groups[i]);
    for (Py_ssize_t i = 0; fine && i < options.num_params; i++)
        fine = read_param(PyList_GetItem(members, i), &params[i]);
    evs_optimizer *optimizer = NULL;
    if (fine)
        succeeded(evs_optimizer_create(context, &options, &optimizer));

    for (Py_ssize_t i = 0; params && i < options.num_params; i++)
        PyMem_Free((void *)params[i].state);
    PyMem_Free((void *)options.state);
    PyMem_Free(params);
    PyMem_Free(groups);
    return optimizer;
}
