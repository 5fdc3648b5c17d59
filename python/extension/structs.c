/* From Python's tuples to the structs that create an optimizer. */
#include "structs.h"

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

bool read_loss_scale(PyObject *object, evs_loss_scale *scale, evs_optimizer_options *options) {
    *scale = (evs_loss_scale)EVS_LOSS_SCALE_INIT;
    if (object == Py_None)
        return true;
    long long interval = scale->growth_interval;
    const bool fine = PyArg_ParseTuple(object, "d|ddL", &scale->initial, &scale->growth_factor,
                                       &scale->backoff_factor, &interval);
    scale->growth_interval = interval;
    options->loss_scale = scale;
    return fine;
}

bool read_state(PyObject *dict, const evs_named_tensor **state, int64_t *count) {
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

static bool read_param(PyObject *desc, evs_device device, evs_param *param, param_tensors *room) {
    *param = (evs_param)EVS_PARAM_INIT;
    if (desc == Py_None) {
        param->weight = evs_tensor_view(device, NULL, EVS_F32, 2, (int64_t[]){0, 0});
        return true;
    }
    PyObject *weight = NULL, *shard = NULL, *state = NULL;
    PyObject *sums[EVS_GAPS] = {Py_None, Py_None, Py_None};
    int weights = 0, moments = 0, in_norm = 0, offload = 0;
    long long offset = 0;
    if (!PyArg_ParseTuple(desc, "OsiiiO!pLpO|(OOO)", &weight, &param->name, &param->group, &weights,
                          &moments, &PyDict_Type, &state, &offload, &offset, &in_norm, &shard,
                          &sums[0], &sums[1], &sums[2]))
        return false;
    for (int gap = 0; gap < EVS_GAPS; gap++) {
        param->sums[gap] = sums[gap] == Py_None ? NULL : &room->sums[gap];
        if (param->sums[gap] && !read_tensor(sums[gap], "sums", &room->sums[gap]))
            return false;
    }
    param->name = *param->name ? param->name : NULL;
    param->offset = offset;
    param->in_norm = in_norm;
    param->offload = offload;
    param->direction = shard == Py_None ? NULL : &room->direction;
    param->weight_format = (evs_weight_format)weights;
    param->moment_format = (evs_moment_format)moments;
    return read_tensor(weight, param->name ? param->name : "params", &param->weight) &&
           (shard == Py_None || read_tensor(shard, "direction", &room->direction)) &&
           read_state(state, &param->state, &param->num_state);
}

bool read_params(PyObject *descs, evs_device device, param_list *list) {
    list->count = PyList_Size(descs);
    list->params = allocate(list->count, sizeof *list->params);
    list->tensors = allocate(list->count, sizeof *list->tensors);
    bool fine = list->params && list->tensors;
    for (Py_ssize_t i = 0; fine && i < list->count; i++)
        fine = read_param(PyList_GetItem(descs, i), device, &list->params[i], &list->tensors[i]);
    return fine;
}

void release_params(param_list *list) {
    for (Py_ssize_t i = 0; list->params && i < list->count; i++)
        PyMem_Free((void *)list->params[i].state);
    PyMem_Free(list->tensors);
    PyMem_Free(list->params);
}

evs_optimizer *create_optimizer(evs_context *context, evs_device device, group_reader *read,
                                PyObject *hypers, PyObject *descs, PyObject *totals,
                                evs_optimizer_options options) {
    options.num_groups = PyList_Size(hypers);
    evs_group *groups = allocate(options.num_groups, sizeof *groups);
    param_list list = {0};
    bool fine = groups && read_state(totals, &options.state, &options.num_state) &&
                read_params(descs, device, &list);
    for (Py_ssize_t i = 0; fine && i < options.num_groups; i++)
        fine = read(PyList_GetItem(hypers, i), device, &groups[i]);
    options.groups = groups;
    options.params = list.params;
    options.num_params = list.count;
    evs_optimizer *optimizer = NULL;
    if (fine)
        succeeded(evs_optimizer_create(context, &options, &optimizer));
    release_params(&list);
    PyMem_Free((void *)options.state);
    PyMem_Free(groups);
    return optimizer;
}
