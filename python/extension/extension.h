/* What the files of evenstep._core call of each other. A bool is false when it has raised. */
#ifndef EVS_PYTHON_EXTENSION_H
#define EVS_PYTHON_EXTENSION_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "dlpack.h"
#include "evenstep.h"

/* objects.c */
extern PyObject *grad_name, *offset_name; /* "grad" and "storage_offset" */
bool succeeded(evs_status status);
void *allocate(Py_ssize_t count, size_t size); /* zeroed; release it with PyMem_Free */
int64_t *read_places(PyObject *list);          /* likewise; NULL when it has raised */
void free_instance(PyObject *self);
/* Takes the item's reference. On a failure the list goes, and stays NULL. */
void append(PyObject **list, PyObject *item);
PyObject *list_of(const int64_t *numbers, Py_ssize_t count);

/* arrays.c */
typedef struct array {
    evs_tensor tensor;
    const dl_exchange *exchange; /* NULL: it came through __dlpack__ */
    PyObject *capsule;           /* which then keeps it alive; the reader releases it */
} array;

/* The table of the object's type, or NULL. Every tensor of PyTorch's has one. */
const dl_exchange *find_exchange(PyObject *object);

bool read_array(PyObject *object, const char *name, bool written, array *result);

void release_arrays(array *arrays, Py_ssize_t count);

/* As read_array, for a caller that asks starts_at_null itself. */
bool borrow_array(PyObject *object, const char *name, bool written, array *result);

/* Whether the address is only an offset: PyTorch gives such for freed storage and for wrappers. */
bool starts_at_null(PyObject *object, const evs_tensor *tensor);

/* Calls a function of evenstep._dlpack. The format must make a tuple. */
PyObject *ask_dlpack_module(const char *function, const char *format, ...);

/* A complex tensor becomes a real one with a last dimension of two. */
void view_as_real(evs_tensor *tensor);

/* old_torch.c. NULL unless it is a tensor of PyTorch's. */
const dl_exchange *old_torch_exchange(PyObject *object);

/* contexts.c. The context is this thread's, for that device and stream. */
evs_context *thread_context(evs_device device, void *stream);
int parse_device(PyObject *pair, void *device);

/* The stream on which to work with these arrays, after their producers' queued work, and the
 * thread's context for it. */
bool choose_stream(const array *arrays, Py_ssize_t count, void **stream);
evs_context *begin_call(const array *arrays, Py_ssize_t count);

/* Raises if the call failed, and lets producers that know no stream of ours see its result. */
bool end_call(evs_context *context, evs_status status, const array *arrays, Py_ssize_t count);

/* The module's functions and types, by file. */
extern PyMethodDef primitive_functions[], machine_functions[], schema_functions[],
    snapshot_functions[], file_functions[], watching_functions[];
extern PyType_Spec optimizer_spec, array_optimizer_spec, snapshot_spec;
bool add_schema(PyObject *module);

#endif
