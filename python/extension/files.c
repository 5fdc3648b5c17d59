/* Checkpoint files: between the library's header and the one that the safetensors package has. */
#include "structs.h"

static bool read_file_tensor(PyObject *entry, evs_header *header) {
    const char *key = NULL, *type = NULL;
    PyObject *shape = NULL;
    unsigned long long offset = 0;
    if (!PyArg_ParseTuple(entry, "ssO!K", &key, &type, &PyList_Type, &shape, &offset))
        return false;
    const bool fits = PyList_Size(shape) <= EVS_MAX_DIMS;
    evs_tensor view = {.ndim = fits ? (int32_t)PyList_Size(shape) : 0};
    for (int32_t d = 0; d < view.ndim; d++)
        view.shape[d] = (int64_t)PyLong_AsUnsignedLongLongMask(PyList_GetItem(shape, d));
    return succeeded(evs_add_file_tensor(header, key, fits ? evs_file_dtype(type) : (evs_dtype)0,
                                         &view, offset));
}

bool read_header(PyObject *object, evs_header *header) {
    PyObject *metadata = NULL, *tensors = NULL;
    bool fine = PyArg_ParseTuple(object, "O!O!", &PyList_Type, &metadata, &PyList_Type, &tensors);
    for (Py_ssize_t i = 0; fine && i < PyList_Size(metadata); i++) {
        const char *key = NULL, *value = NULL;
        fine = PyArg_ParseTuple(PyList_GetItem(metadata, i), "ss", &key, &value) &&
               succeeded(evs_add_metadata(header, key, value));
    }
    for (Py_ssize_t i = 0; fine && i < PyList_Size(tensors); i++)
        fine = read_file_tensor(PyList_GetItem(tensors, i), header);
    return fine;
}

static PyObject *call_lay_out(const evs_header *header, PyObject *lay_out) {
    PyObject *metadata = PyList_New(0), *tensors = PyList_New(0);
    for (const evs_metadata *m = header->metadata; m < header->metadata + header->num_metadata; m++)
        append(&metadata, Py_BuildValue("ss", m->key, m->value));
    for (const evs_file_tensor *t = header->tensors; t < header->tensors + header->num_tensors; t++)
        append(&tensors,
               Py_BuildValue("ssNN", t->key, evs_file_dtype_name(t->dtype),
                             list_of(t->view.shape, t->view.ndim),
                             PyLong_FromVoidPtr(evs_is_ready_to_write(t) ? t->view.data : NULL)));
    return PyObject_CallFunction(lay_out, "NN", metadata, tensors);
}

static bool write_run(evs_context *context, int file, const evs_file_tensor *run, int64_t count) {
    context = context ? context : thread_context(run->view.device, NULL);
    if (!context)
        return false;
    PyThreadState *thread = PyEval_SaveThread();
    const evs_status status = evs_write_tensors(context, file, run, count);
    PyEval_RestoreThread(thread);
    return succeeded(status);
}

/* Neighbours of one device share a call, and with that its staging memory. */
static bool write_rest(const evs_header *header, evs_context *context, int file,
                       PyObject *offsets) {
    evs_file_tensor *rest = allocate(header->num_tensors, sizeof *rest);
    int64_t count = 0;
    bool fine = rest != NULL;
    for (int64_t i = 0; fine && i < header->num_tensors; i++) {
        const evs_file_tensor *tensor = &header->tensors[i];
        if (evs_is_ready_to_write(tensor))
            continue;
        if (count && memcmp(&rest->view.device, &tensor->view.device, sizeof(evs_device)) != 0) {
            fine = write_run(context, file, rest, count);
            count = 0;
        }
        rest[count] = *tensor;
        rest[count++].offset = PyLong_AsUnsignedLongLongMask(PyList_GetItem(offsets, i));
    }
    fine = fine && (count == 0 || write_run(context, file, rest, count));
    PyMem_Free(rest);
    return fine;
}

bool write_file(evs_header *header, evs_context *context, PyObject *lay_out) {
    PyObject *laid_out = call_lay_out(header, lay_out), *offsets = NULL;
    int file = -1;
    const bool fine = laid_out &&
                      PyArg_ParseTuple(laid_out, "iO!", &file, &PyList_Type, &offsets) &&
                      write_rest(header, context, file, offsets);
    Py_XDECREF(laid_out);
    return fine;
}

typedef struct lent {
    evs_optimizer_options options;
    evs_loss_scale loss_scale;
    param_list list;
} lent;

static bool read_lent(PyObject *tuple, lent *l) {
    const evs_device host = {EVS_CPU, 0};
    PyObject *hypers = NULL, *descs = NULL, *totals = NULL, *scale = NULL;
    if (!PyArg_ParseTuple(tuple, "O!O!O!O", &PyList_Type, &hypers, &PyList_Type, &descs,
                          &PyDict_Type, &totals, &scale))
        return false;
    evs_group *groups = allocate(PyList_Size(hypers), sizeof *groups);
    l->options.groups = groups;
    l->options.num_groups = PyList_Size(hypers);
    bool fine = groups && read_params(descs, host, &l->list) &&
                read_state(totals, &l->options.state, &l->options.num_state) &&
                read_loss_scale(scale, &l->loss_scale, &l->options);
    l->options.skip_spikes = PyDict_GetItemString(totals, "recent_norms") != NULL;
    l->options.params = l->list.params;
    l->options.num_params = l->list.count;
    for (Py_ssize_t i = 0; fine && i < l->options.num_groups; i++)
        fine = read_group(PyList_GetItem(hypers, i), host, &groups[i]);
    return fine;
}

static void release_lent(lent *l) {
    release_params(&l->list);
    PyMem_Free((void *)l->options.groups);
    PyMem_Free((void *)l->options.state);
}

static PyObject *save_lent(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *tuple = NULL, *lay_out = NULL;
    int with_weights = 0;
    lent l = {.options = EVS_OPTIMIZER_OPTIONS_INIT};
    evs_header header = {0};
    const bool fine = PyArg_ParseTuple(args, "OpO", &tuple, &with_weights, &lay_out) &&
                      read_lent(tuple, &l) &&
                      succeeded(evs_pack_lent(&l.options, with_weights, &header)) &&
                      write_file(&header, NULL, lay_out);
    evs_free_header(&header);
    release_lent(&l);
    return fine ? Py_NewRef(Py_None) : NULL;
}

static PyObject *check_lent(const lent *l, evs_header *header, int file, bool with_weights) {
    int64_t *sources = allocate(l->list.count, sizeof *sources);
    evs_group *groups = allocate(l->options.num_groups, sizeof *groups);
    PyObject *result = NULL;
    if (sources && groups &&
        succeeded(evs_check_for_lent(&l->options, header, file, with_weights, sources, groups))) {
        PyObject *options = PyList_New(0);
        for (int64_t i = 0; i < l->options.num_groups; i++)
            append(&options, list_group(&groups[i]));
        result = Py_BuildValue("NN", list_of(sources, l->list.count), options);
    }
    PyMem_Free(sources);
    PyMem_Free(groups);
    return result;
}

static PyObject *check_for_lent(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *tuple = NULL, *contents = NULL;
    int with_weights = 0, file = -1;
    lent l = {.options = EVS_OPTIMIZER_OPTIONS_INIT};
    evs_header header = {0};
    const bool fine = PyArg_ParseTuple(args, "OpiO", &tuple, &with_weights, &file, &contents) &&
                      read_lent(tuple, &l) && read_header(contents, &header);
    PyObject *result = fine ? check_lent(&l, &header, file, with_weights) : NULL;
    evs_free_header(&header);
    release_lent(&l);
    return result;
}

PyMethodDef file_functions[] = {{"save_lent", save_lent, METH_VARARGS, NULL},
                                {"check_for_lent", check_for_lent, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};
