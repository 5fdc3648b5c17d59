/* Snapshot: whether each parameter and its state still are as the library was told.
 *
 * The library holds raw addresses, and PyTorch's users may rebind any tensor or edit any list
 * between two steps. Not checking would write to freed memory. The GPU waits meanwhile, so it is
 * quick.
 *
 * It holds no references, so state that a user drops is freed at once. An object is touched only
 * after its address has been found again in a live container. If another has taken that address,
 * and looks the same, the library's description is as good for it. */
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

/* One parameter, in one block: the objects, and behind them the words. */
typedef struct place {
    PyObject *state;        /* its dict, or NULL */
    Py_ssize_t num_tensors; /* 0: the library doesn't have it */
    size_t state_words, words;
    watched tensors[];
} place;

typedef struct snapshot {
    PyObject ob_base;
    place **places; /* NULL where nothing is recorded */
    Py_ssize_t count;
    PyObject *local_name; /* of a DTensor's local tensor */
} snapshot;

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
        for (Py_ssize_t next = 0; PyDict_Next(container, &next, &key, &value);) {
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
    if (!entry->exchange || entry->exchange->borrow_tensor(object, &tensor) != 0) {
        if (!t->recording && PyErr_ExceptionMatches(PyExc_Exception))
            PyErr_Clear(); /* describing it anew will say what is wrong with it */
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
}

static inline void note_tensor(trace *t, watched *entry, PyObject *local_name) {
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

static void prefetch_tensors(const place *p) {
    for (Py_ssize_t i = 0; p && i < p->num_tensors; i++) {
        __builtin_prefetch(p->tensors[i].object);
        for (int offset = -64; p->tensors[i].innards && offset <= 128; offset += 64)
            __builtin_prefetch((const char *)p->tensors[i].innards + offset);
    }
}

static void prefetch_place(const place *p) {
    for (int offset = 0; p && offset < 512; offset += 64)
        __builtin_prefetch((const char *)p + offset);
}

/* Flattened, so that the trace stays in registers and the code for recording falls away. */
__attribute__((flatten)) static bool differs(const snapshot *self, place *p, bool with_tensors) {
    trace t = {.words = (uint64_t *)(p->tensors + p->num_tensors), .capacity = p->state_words};
    if (p->state)
        note_container(&t, p->state);
    if (t.differs || t.length != t.capacity || !with_tensors)
        return t.differs || t.length != t.capacity;
    t.capacity = p->words;
    for (Py_ssize_t i = 0; !t.differs && i < p->num_tensors; i++)
        note_tensor(&t, &p->tensors[i], self->local_name);
    return t.differs || t.length != t.capacity;
}

/* Appends the place to the list, which is cleared if that or the comparison has raised. */
static void report(PyObject **list, Py_ssize_t index) {
    PyObject *number = PyErr_Occurred() ? NULL : PyLong_FromSsize_t(index);
    if (!number || PyList_Append(*list, number) != 0)
        Py_CLEAR(*list);
    Py_XDECREF(number);
}

static bool is_as_recorded(const snapshot *self, Py_ssize_t index, bool present, bool thorough) {
    place *p = self->places[index];
    return p && (p->num_tensors || !present) && !differs(self, p, present || thorough);
}

/* The tensors of a parameter without a gradient aren't touched by the step, so they can wait. */
static PyObject *changed(PyObject *object, PyObject *args) {
    const snapshot *self = (snapshot *)object;
    PyObject *flags = NULL;
    int thorough = 0;
    if (!PyArg_ParseTuple(args, "Yp", &flags, &thorough))
        return NULL;
    if (PyByteArray_Size(flags) != self->count)
        return PyErr_Format(PyExc_ValueError, "present: must have a byte for each place");
    const char *present = PyByteArray_AsString(flags);
    PyObject *list = PyList_New(0);
    for (Py_ssize_t i = 0; list && i < self->count; i++) {
        /* After a forward and a backward pass, none of these objects is in a cache. */
        if (i + 4 < self->count && present[i + 4])
            prefetch_place(self->places[i + 4]);
        if (i + 2 < self->count && present[i + 2])
            prefetch_tensors(self->places[i + 2]);
        if (!is_as_recorded(self, i, present[i], thorough))
            report(&list, i);
    }
    return list;
}

static bool has_place(const snapshot *self, Py_ssize_t index) {
    return (index >= 0 && index < self->count) ||
           PyErr_Format(PyExc_IndexError, "place: there is no %zd", index);
}

static PyObject *changed_among(PyObject *object, PyObject *places) {
    const snapshot *self = (snapshot *)object;
    PyObject *list = PyList_New(0);
    for (Py_ssize_t i = 0; list && i < PyList_Size(places); i++) {
        const Py_ssize_t index = PyLong_AsSsize_t(PyList_GetItem(places, i));
        if (!has_place(self, index) || !is_as_recorded(self, index, true, true))
            report(&list, index);
    }
    return list;
}

static place *new_place(const snapshot *self, PyObject *state, PyObject *tensors) {
    const Py_ssize_t count = PyTuple_Size(tensors);
    const size_t head = sizeof(place) + (size_t)count * sizeof(watched);
    place *p = allocate(1, head);
    if (!p)
        return NULL;
    trace t = {.recording = true};
    if (state)
        note_container(&t, state);
    *p = (place){state, count, t.length, 0};
    for (Py_ssize_t i = 0; !t.differs && i < count; i++) {
        PyObject *tensor = PyTuple_GetItem(tensors, i);
        p->tensors[i] =
            (watched){tensor, PyObject_HasAttr((PyObject *)Py_TYPE(tensor), self->local_name),
                      find_exchange(tensor), NULL};
        note_tensor(&t, &p->tensors[i], self->local_name);
    }
    p->words = t.length;
    place *whole = t.differs ? NULL : PyMem_Realloc(p, head + t.length * sizeof *t.words);
    if (whole && t.length)
        memcpy((char *)whole + head, t.words, t.length * sizeof *t.words);
    if (!whole)
        PyMem_Free(p);
    PyMem_Free(t.words);
    return whole || PyErr_Occurred() ? whole : (place *)PyErr_NoMemory();
}

static bool forget(snapshot *self, Py_ssize_t index) {
    if (!has_place(self, index))
        return false;
    PyMem_Free(self->places[index]);
    self->places[index] = NULL;
    return true;
}

static PyObject *forget_place(PyObject *self, PyObject *index) {
    return forget((snapshot *)self, PyLong_AsSsize_t(index)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *record_place(PyObject *object, PyObject *args) {
    snapshot *self = (snapshot *)object;
    Py_ssize_t index = 0;
    PyObject *state = NULL, *tensors = NULL;
    if (!PyArg_ParseTuple(args, "nOO!", &index, &state, &PyTuple_Type, &tensors) ||
        !forget(self, index))
        return NULL;
    self->places[index] = new_place(self, state == Py_None ? NULL : state, tensors);
    return self->places[index] ? Py_NewRef(Py_None) : NULL;
}

static PyObject *create(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    (void)kwargs;
    Py_ssize_t count = 0;
    PyObject *local_name = NULL;
    snapshot *self = PyArg_ParseTuple(args, "nU", &count, &local_name)
                         ? (snapshot *)PyType_GenericAlloc(type, 0)
                         : NULL;
    if (!self)
        return NULL;
    self->local_name = Py_NewRef(local_name);
    self->places = allocate(count, sizeof(place *));
    self->count = self->places ? count : 0;
    if (self->places)
        return (PyObject *)self;
    Py_DECREF(self);
    return NULL;
}

static void destroy(PyObject *object) {
    snapshot *self = (snapshot *)object;
    for (Py_ssize_t i = 0; i < self->count; i++)
        PyMem_Free(self->places[i]);
    PyMem_Free(self->places);
    Py_XDECREF(self->local_name);
    free_instance(object);
}

static PyMethodDef methods[] = {{"changed", changed, METH_VARARGS, NULL},
                                {"changed_among", changed_among, METH_O, NULL},
                                {"forget", forget_place, METH_O, NULL},
                                {"record", record_place, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};

static PyType_Slot slots[] = {
    {Py_tp_new, create}, {Py_tp_dealloc, destroy}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec snapshot_spec = {"evenstep._core.Snapshot", sizeof(snapshot), 0, Py_TPFLAGS_DEFAULT,
                             slots};

static PyObject *fingerprint(PyObject *module, PyObject *containers) {
    (void)module;
    trace t = {.recording = true};
    for (Py_ssize_t i = 0, size = PyList_Size(containers); i < size; i++)
        note_container(&t, PyList_GetItem(containers, i));
    PyObject *bytes = PyErr_Occurred()
                          ? NULL
                          : PyBytes_FromStringAndSize((const char *)t.words,
                                                      (Py_ssize_t)(t.length * sizeof *t.words));
    PyMem_Free(t.words);
    return bytes;
}

PyMethodDef snapshot_functions[] = {{"fingerprint", fingerprint, METH_O, NULL},
                                    {NULL, NULL, 0, NULL}};
