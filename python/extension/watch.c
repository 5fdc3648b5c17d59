/* Watch: whether all that a plan was built from is still as it was.
 *
 * A plan holds raw addresses, and PyTorch's users may rebind any tensor or edit any list between
 * two steps. Not checking would write to freed memory. The GPU waits meanwhile, so it is quick. */
#include "extension.h"

/* A list of words. The same walk either records them or compares with them. */
typedef struct trace {
    uint64_t *words;
    size_t length, capacity;
    bool differs;
    PyObject *seen; /* only while recording: keeps the objects, and so their addresses, alive */
} trace;

typedef struct watched_tensor {
    PyObject *object;
    const dl_exchange *exchange;
    const void *innards; /* where its shape was last seen: only ever prefetched */
} watched_tensor;

typedef struct watch {
    PyObject ob_base;
    PyObject *containers, *tensor_objects, *idle; /* tuples */
    watched_tensor *tensors;
    trace recorded;
} watch;

static void record(trace *t, uint64_t word) {
    if (t->length == t->capacity) {
        uint64_t *grown = PyMem_Realloc(t->words, (2 * t->capacity + 64) * sizeof *grown);
        if (!grown) {
            t->differs = !PyErr_NoMemory();
            return;
        }
        t->words = grown;
        t->capacity = 2 * t->capacity + 64;
    }
    t->words[t->length++] = word;
}

static inline void note(trace *t, uint64_t word) {
    if (t->seen)
        record(t, word);
    else if (t->length == t->capacity || t->words[t->length++] != word)
        t->differs = true;
}

static inline void note_object(trace *t, PyObject *object) {
    note(t, (uintptr_t)object);
    if (t->seen && PyList_Append(t->seen, object) != 0)
        t->differs = true;
}

static void note_container(trace *t, PyObject *container) {
    if (PyDict_CheckExact(container) || PyDict_Check(container)) {
        PyObject *key = NULL;
        PyObject *value = NULL;
        for (Py_ssize_t place = 0; PyDict_Next(container, &place, &key, &value);) {
            note_object(t, key);
            note_object(t, value);
        }
    } else if (PyList_Check(container)) {
        for (Py_ssize_t i = 0, size = PyList_Size(container); i < size; i++)
            note_object(t, PyList_GetItem(container, i));
    }
    note_object(t, container);
}

static inline void note_tensor(trace *t, watched_tensor *watched) {
    dl_tensor tensor;
    PyObject *capsule = NULL;
    bool writable = true;
    if (watched->exchange ? watched->exchange->borrow_tensor(watched->object, &tensor) != 0
                          : !export_array(watched->object, &tensor, &capsule, &writable)) {
        if (!t->seen && PyErr_ExceptionMatches(PyExc_Exception))
            PyErr_Clear(); /* planning anew will say what is wrong with it */
        t->differs = true;
        return;
    }
    watched->innards = tensor.shape;
    note(t, (uintptr_t)tensor.data + tensor.byte_offset);
    note(t, (uint64_t)tensor.ndim << 48 | (uint64_t)tensor.device_type << 32 |
                (uint64_t)tensor.device_id << 16 | (uint64_t)tensor.code << 8 | tensor.bits);
    for (int32_t d = 0; d < tensor.ndim; d++) {
        note(t, (uint64_t)tensor.shape[d]);
        note(t, tensor.strides ? (uint64_t)tensor.strides[d] : 0);
    }
    Py_XDECREF(capsule);
}

/* After a forward and a backward pass, none of these objects is in a cache. */
static void note_tensors(trace *t, watched_tensor *tensors, Py_ssize_t count) {
    enum { AHEAD = 6 };
    for (Py_ssize_t i = 0; !t->differs && i < count; i++) {
        if (i + AHEAD < count && tensors[i + AHEAD].innards) {
            const char *innards = tensors[i + AHEAD].innards;
            __builtin_prefetch(tensors[i + AHEAD].object);
            for (int offset = -64; offset <= 128; offset += 64)
                __builtin_prefetch(innards + offset);
        }
        note_tensor(t, &tensors[i]);
    }
}

static void walk(const watch *self, PyObject *roots, trace *t) {
    for (Py_ssize_t i = 0, size = PyList_Size(roots); !t->differs && i < size; i++)
        note_container(t, PyList_GetItem(roots, i));
    for (Py_ssize_t i = 0, size = PyTuple_Size(self->containers); !t->differs && i < size; i++)
        note_container(t, PyTuple_GetItem(self->containers, i));
    note_tensors(t, self->tensors, PyTuple_Size(self->tensor_objects));
    for (Py_ssize_t i = 0, size = PyTuple_Size(self->idle); !t->differs && i < size; i++) {
        PyObject *grad = PyObject_GetAttr(PyTuple_GetItem(self->idle, i), grad_name);
        t->differs = grad != Py_None;
        Py_XDECREF(grad);
    }
}

static PyObject *unchanged(PyObject *object, PyObject *roots) {
    const watch *self = (watch *)object;
    trace t = {.words = self->recorded.words, .capacity = self->recorded.length};
    walk(self, roots, &t);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(!t.differs && t.length == t.capacity);
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    (void)kwargs;
    PyObject *roots = NULL, *containers = NULL, *tensors = NULL, *idle = NULL;
    if (!PyArg_ParseTuple(args, "O!O!O!O!", &PyList_Type, &roots, &PyTuple_Type, &containers,
                          &PyTuple_Type, &tensors, &PyTuple_Type, &idle))
        return NULL;
    watch *self = (watch *)PyType_GenericAlloc(type, 0);
    if (!self)
        return NULL;
    self->containers = Py_NewRef(containers);
    self->tensor_objects = Py_NewRef(tensors);
    self->idle = Py_NewRef(idle);
    self->recorded.seen = PyList_New(0);
    self->tensors = allocate(PyTuple_Size(tensors), sizeof *self->tensors);
    for (Py_ssize_t i = 0; self->tensors && i < PyTuple_Size(tensors); i++) {
        PyObject *tensor = PyTuple_GetItem(tensors, i);
        self->tensors[i] = (watched_tensor){tensor, find_exchange(tensor), NULL};
    }
    if (self->tensors && self->recorded.seen)
        walk(self, roots, &self->recorded);
    if (self->tensors && self->recorded.seen && !PyErr_Occurred())
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

/* A parameter's hook may refer to its optimizer, so the collector must see through a watch. */
static int traverse(PyObject *object, visitproc visit, void *arg) {
    const watch *self = (watch *)object;
    PyObject *held[] = {(PyObject *)Py_TYPE(object), self->containers, self->tensor_objects,
                        self->idle, self->recorded.seen};
    for (size_t i = 0; i < sizeof held / sizeof(PyObject *); i++)
        Py_VISIT(held[i]);
    return 0;
}

static void destroy(PyObject *object) {
    watch *self = (watch *)object;
    PyObject_GC_UnTrack(object);
    Py_XDECREF(self->containers);
    Py_XDECREF(self->tensor_objects);
    Py_XDECREF(self->idle);
    Py_XDECREF(self->recorded.seen);
    PyMem_Free(self->tensors);
    PyMem_Free(self->recorded.words);
    free_instance(object);
}

static PyMethodDef methods[] = {{"unchanged", unchanged, METH_O, NULL}, {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {{Py_tp_new, create},
                              {Py_tp_dealloc, destroy},
                              {Py_tp_traverse, traverse},
                              {Py_tp_methods, methods},
                              {0, NULL}};

PyType_Spec watch_spec = {"evenstep._core.Watch", sizeof(watch), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
