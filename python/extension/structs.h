/* From Python's tuples, evenstep.torch._types' Hyper and ParamDesc, to the library's structs.
 * Nothing here keeps a tensor alive. */
#ifndef EVS_PYTHON_STRUCTS_H
#define EVS_PYTHON_STRUCTS_H

#include "evenstep_bindings.h"
#include "extension.h"

/* structs.c. Complex numbers count as pairs of real ones. */
bool read_tensor(PyObject *object, const char *name, evs_tensor *tensor);

bool read_number(PyObject *object, const char *name, double *number);

/* An f32 or f64 tensor on that GPU stays there; all else is read now. `scalar` starts as a host's.
 */
bool read_scalar(PyObject *object, const char *name, evs_device device, evs_scalar *scalar);

/* The list is allocated here, and the names belong to the dict. */
bool read_state(PyObject *dict, const evs_named_tensor **state, int64_t *count);

/* From None, or a tuple of the first scale and, if they aren't the defaults, the next three fields.
 */
bool read_loss_scale(PyObject *object, evs_loss_scale *scale, evs_optimizer_options *options);

/* What an evs_param points at. */
typedef struct param_tensors {
    evs_tensor direction, sums[EVS_GAPS];
} param_tensors;

typedef struct param_list {
    evs_param *params;
    param_tensors *tensors;
    Py_ssize_t count;
} param_list;

/* None stands for an empty place. The list is to be released, after a failure too. */
bool read_params(PyObject *descs, evs_device device, param_list *list);
void release_params(param_list *list);

typedef bool group_reader(PyObject *hyper, evs_device device, evs_group *group);
evs_optimizer *create_optimizer(evs_context *context, evs_device device, group_reader *read,
                                PyObject *hypers, PyObject *descs, PyObject *totals,
                                evs_optimizer_options options);

/* files.c. evenstep/_files.py says what a header and `lay_out` are. A header is to be freed in any
 * case. With no context, each tensor is read through one of its own device. */
bool read_header(PyObject *object, evs_header *header);
bool write_file(evs_header *header, evs_context *context, PyObject *lay_out);

/* schema.c */
bool read_group(PyObject *hyper, evs_device device, evs_group *group);

/* The options that its rule has, as pairs of a name and a value. */
PyObject *list_group(const evs_group *group);

/* Only what decides the state. The rest comes with each step, as a schedule has left it. */
bool read_bare_group(PyObject *hyper, evs_device device, evs_group *group);

#endif
