/* Optimizer: the library's, over the parameters of one device. Python owns all the tensors, and
 * makes sure with a Snapshot that they are still where they were. */
#ifndef EVS_PYTHON_OPTIMIZER_H
#define EVS_PYTHON_OPTIMIZER_H

#include "structs.h"

typedef struct optimizer {
    PyObject ob_base;
    evs_device device;
    evs_context *context;
    evs_optimizer *optimizer;
    evs_step_options options;
    PyObject *is_neg;         /* Tensor.is_neg */
    PyTypeObject *plain_type; /* Tensor, if plain_is_neg is known */
    PyCFunction plain_is_neg;
    PyObject *staging; /* the one tensor that it keeps alive: copies use it until the end */
    bool *filled;      /* for each place, whether a parameter is there */
    Py_ssize_t places;
    bool shares_sums;
    bool running; /* without the GIL, in some thread */
} optimizer;

/* optimizer.c */
bool is_free(const optimizer *self);
bool set_stream(optimizer *self, PyObject *stream);
bool set_groups(optimizer *self, PyObject *hypers, evs_device scalars); /* where those may stay */
bool set_options(optimizer *self, PyObject *tuple);
bool read_workspace(PyObject *object, evs_workspace *workspace); /* None is no memory */

/* Other threads run between the first and either of the others, which raise if the call in between
 * has failed. */
PyThreadState *begin_running(optimizer *self);
bool has_run(optimizer *self, PyThreadState *thread, evs_status status);
PyObject *end_running(optimizer *self, PyThreadState *thread, evs_status status);

/* buckets.c: the methods for gradients that come one by one. */
PyObject *use_stream(PyObject *object, PyObject *stream);
PyObject *set_grad(PyObject *object, PyObject *args);
PyObject *collect(PyObject *object, PyObject *args);
PyObject *recall(PyObject *object, PyObject *args);
PyObject *open_step(PyObject *object, PyObject *no_args);
PyObject *apply_bucket(PyObject *object, PyObject *args);
PyObject *end_step(PyObject *object, PyObject *no_args);

/* watching.c */
PyObject *reads_grads(PyObject *object, PyObject *for_report);
PyObject *grad_norms(PyObject *object, PyObject *no_args);
PyObject *read_skip(PyObject *object, PyObject *no_args);
PyObject *restart_journal(PyObject *object, PyObject *args);
PyObject *report(PyObject *object, PyObject *no_args);
PyObject *optimizer_checksum(PyObject *object, PyObject *no_args);

#endif
