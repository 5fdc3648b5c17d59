/* From Python's tuples, evenstep.torch._types' Hyper and ParamDesc, to the library's structs.
 * Nothing here keeps a tensor alive. */
#ifndef EVS_PYTHON_STRUCTS_H
#define EVS_PYTHON_STRUCTS_H

#include "extension.h"

/* structs.c. Complex numbers count as pairs of real ones. */
bool read_tensor(PyObject *object, const char *name, evs_tensor *tensor);

bool read_number(PyObject *object, const char *name, double *number);

/* An f32 or f64 tensor on that GPU stays there; all else is read now. `scalar` starts as a host's.
 */
bool read_scalar(PyObject *object, const char *name, evs_device device, evs_scalar *scalar);

typedef struct param_list {
    evs_param *params;
    evs_tensor *directions;
    Py_ssize_t count;
} param_list;

/* None stands for an empty place. The list is to be released, after a failure too. */
bool read_params(PyObject *descs, evs_device device, param_list *list);
void release_params(param_list *list);

evs_optimizer *create_optimizer(evs_context *context, evs_device device, PyObject *hypers,
                                PyObject *descs, PyObject *totals, evs_optimizer_options options);

/* schema.c */
bool read_group(PyObject *hyper, evs_device device, evs_group *group);

/* Only what decides the state. The rest comes with each step, as a schedule has left it. */
bool read_bare_group(PyObject *hyper, evs_device device, evs_group *group);

#endif
