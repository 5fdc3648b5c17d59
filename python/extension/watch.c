/* Watch: whether all that a plan was built from is still as it was.
 *
 * A plan holds raw addresses, and PyTorch's users may rebind any tensor or edit any list between
 * two steps. Not checking would write to freed memory. The GPU waits meanwhile, so it is quick.
 *
 * It holds no references, so state that a user drops is freed at once. An object is touched only
 * after its address has been found again in a live container. If another has taken that address,
 * and looks the same, the plan is as good for it. */
#include "extension.h"

/* A list of words. The same walk either records them or compares with them. */
typedef struct trace {
    uint64_t *words;
    size_t length, capacity;
    bool recording, differs;
} trace;

typedef struct watched {
    PyObject *object;
    bool is_shard; /* a DTensor: the data is its local tensor's */
    const dl_exchange *exchange;
    const void *innards; /* where a tensor's shape was last seen: only ever prefetched */
} watched;

typedef struct watch {
    PyObject ob_base;
    watched *objects; /* the containers, then the tensors, then the idle parameters */
    Py_ssize_t containers, tensors, idle;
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
    if (t->recording)
        record(t, word);
    else if (t->length == t->capacity || t->words[t->length++] != word)
        t->differs = true;
}

static inline void note_object(trace *t, const void *object) {
    note(t, (uintptr_t)object);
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
    note_object(t, Py_TYPE(container));
}

static inline void note_data(trace *t, watched *entry, PyObject *object) {
    note_object(t, Py_TYPE(object));
    if (t->differs)
        return;
    dl_tensor tensor;
    PyObject *capsule = NULL;
    bool writable = true;
    if (entry->exchange ? entry->exchange->borrow_tensor(object, &tensor) != 0
                        : !export_array(object, &tensor, &capsule, &writable)) {
        if (!t->recording && PyErr_ExceptionMatches(PyExc_Exception))
            PyErr_Clear(); /* planning anew will say what is wrong with it */
        t->differs = true;
        return;
    }
    entry->innards = tensor.shape;
    note(t, (uintptr_t)tensor.data + tensor.byte_offset);
    note(t, (uint64_t)tensor.ndim << 48 | (uint64_t)tensor.device_type << 32 |
                (uint64_t)tensor.device_id << 16 | (uint64_t)tensor.code << 8 | tensor.bits);
    for (int32_t d = 0; d < tensor.ndim; d++) {
        note(t, (uint64_t)tensor.shape[d]);
        note(t, tensor.strides ? (uint64_t)tensor.strides[d] : 0);
    }
    Py_XDECREF(capsule);
}

static inline void note_tensor(trace *t, watched *entry) {
    if (!entry->is_shard) {
        note_data(t, entry, entry->object);
        return;
    }
    note_object(t, Py_TYPE(entry->object));
    PyObject *local = t->differs ? NULL : PyObject_GetAttr(entry->object, local_name);
    if (local && t->recording)
        entry->exchange = find_exchange(local);
    if (local)
        note_data(t, entry, local);
    else
        t->differs = true;
    Py_XDECREF(local);
}

/* After a forward and a backward pass, none of these objects is in a cache. */
static void note_tensors(trace *t, watched *tensors, Py_ssize_t count) {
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
    for (Py_ssize_t i = 0; !t->differs && i < self->containers; i++)
        note_container(t, self->objects[i].object);
    note_tensors(t, self->objects + self->containers, self->tensors);
    const watched *idle = self->objects + self->containers + self->tensors;
    for (Py_ssize_t i = 0; !t->differs && i < self->idle; i++) {
        PyObject *grad = PyObject_GetAttr(idle[i].object, grad_name);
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

/* Returns the end of what it wrote. */
static watched *list_objects(watched *next, PyObject *tuple) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        PyObject *object = PyTuple_GetItem(tuple, i);
        *next++ = (watched){object, PyObject_HasAttr((PyObject *)Py_TYPE(object), local_name),
                            find_exchange(object), NULL};
    }
    return next;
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
    self->containers = PyTuple_Size(containers);
    self->tensors = PyTuple_Size(tensors);
    self->idle = PyTuple_Size(idle);
    self->recorded.recording = true;
    self->objects = allocate(self->containers + self->tensors + self->idle, sizeof *self->objects);
    if (self->objects) {
        list_objects(list_objects(list_objects(self->objects, containers), tensors), idle);
        walk(self, roots, &self->recorded);
    }
    if (self->objects && !PyErr_Occurred())
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static void destroy(PyObject *object) {
    watch *self = (watch *)object;
    PyMem_Free(self->objects);
    PyMem_Free(self->recorded.words);
    free_instance(object);
}

static PyMethodDef methods[] = {{"unchanged", unchanged, METH_O, NULL}, {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {{Py_tp_new, create},
                              {Py_tp_dealloc, destroy},

                              {Py_tp_methods, methods},
                              {0, NULL}};

PyType_Spec watch_spec = {"evenstep._core.Watch", sizeof(watch), 0, Py_TPFLAGS_DEFAULT, slots};
