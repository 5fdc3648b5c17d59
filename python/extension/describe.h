/* The tuples are evenstep.torch._types' Hyper and Member. Nothing here keeps a tensor alive. */
#ifndef EVS_PYTHON_DESCRIBE_H
#define EVS_PYTHON_DESCRIBE_H

#include "extension.h"

/* Complex numbers count as pairs of real ones. */
bool read_tensor(PyObject *object, const char *name, evs_tensor *tensor);

bool read_number(PyObject *object, const char *name, double *number);

/* An f32 or f64 tensor on that GPU stays there; all else is read now. `scalar` starts as a host's.
 */
bool read_scalar(PyObject *object, const char *name, evs_device device, evs_scalar *scalar);

bool read_group(PyObject *hyper, evs_device device, evs_group *group);

evs_optimizer *create_optimizer(evs_context *context, evs_device device, PyObject *hypers,
                                PyObject *members, PyObject *totals, size_t workspace_limit);

#endif
