/* OutlineCache: answers for arguments whose containers and shapes it has seen, without running Python. */
#include "outline.h"
#include "memo.h"

enum { MOST_PARTS = 24 };

typedef struct { uint64_t key; int parts_left; PyObject *reader_of; } Walk;

static int add_part(Walk *walk, PyObject *part);

static int add_leaf(Walk *walk, PyObject *leaf) {
    PyObject *reader = PyObject_CallFunctionObjArgs(walk->reader_of, Py_TYPE(leaf), NULL);
    PyObject *facts = is_set(reader) ? PyObject_CallFunctionObjArgs(reader, leaf, NULL) : NULL;
    Py_hash_t hash = facts ? PyObject_Hash(facts) : -1;
    Py_XDECREF(reader);
    Py_XDECREF(facts);
    walk->key = mixed(walk->key, (uint64_t)hash);
    return hash != -1;
}

static int add_items(Walk *walk, PyObject *container) {
    PyObject *item;
    Py_ssize_t at = 0;
    int is_read = 1;
    if (PyDict_CheckExact(container))
        while (is_read && PyDict_Next(container, &at, NULL, &item)) is_read = add_part(walk, item);
    else if (PyList_CheckExact(container))
        while (is_read && at < PyList_Size(container)) is_read = add_part(walk, PyList_GetItem(container, at++));
    else
        while (is_read && at < PyTuple_Size(container)) is_read = add_part(walk, PyTuple_GetItem(container, at++));
    walk->key = mixed(walk->key, 1); /* where the container ends */
    return is_read;
}

/* 0 if it has no outline. It may leave an error set. */
static int add_part(Walk *walk, PyObject *part) {
    if (!walk->parts_left--) return 0;
    walk->key = mixed(walk->key, (uintptr_t)Py_TYPE(part));
    int is_container = PyTuple_CheckExact(part) || PyList_CheckExact(part) || PyDict_CheckExact(part);
    Py_INCREF(part); /* a reader may let another thread change its container */
    int is_read = is_container ? add_items(walk, part) : add_leaf(walk, part);
    Py_DECREF(part);
    return is_read;
}

static int add_keywords(Walk *walk, PyObject *kwargs) {
    PyObject *name;
    for (Py_ssize_t at = 0; PyDict_Next(kwargs, &at, &name, NULL);) walk->key = mixed(walk->key, (uint64_t)PyObject_Hash(name));
    return add_items(walk, kwargs);
}

static PyObject *cache_call(OutlineCache *cache, PyObject *args, PyObject *kwargs) {
    Walk walk = {1, MOST_PARTS, cache->reader_of};
    if (!add_items(&walk, args) || (kwargs && !add_keywords(&walk, kwargs))) {
        if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
        return PyErr_Clear(), PyObject_Call(cache->function, args, kwargs);
    }
    size_t at = walk.key % OUTLINES;
    if (cache->slots[at].answer && cache->slots[at].key == walk.key) return Py_NewRef(cache->slots[at].answer);
    PyObject *answer = PyObject_Call(cache->function, args, kwargs);
    if (!answer) return NULL;
    PyObject *replaced = cache->slots[at].answer;
    cache->slots[at].key = walk.key, cache->slots[at].answer = Py_NewRef(answer);
    Py_XDECREF(replaced);
    return answer;
}

static PyObject *cache_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *function, *reader_of;
    if (!PyArg_ParseTuple(args, "OO", &function, &reader_of)) return NULL;
    OutlineCache *cache = (OutlineCache *)PyType_GenericAlloc(type, 0);
    if (cache) cache->function = Py_NewRef(function), cache->reader_of = Py_NewRef(reader_of);
    return (PyObject *)cache;
}

static void cache_dealloc(OutlineCache *cache) {
    for (int i = 0; i < OUTLINES; i++) Py_XDECREF(cache->slots[i].answer);
    Py_DECREF(cache->function);
    Py_DECREF(cache->reader_of);
    release((PyObject *)cache);
}

PyType_Slot outline_cache_slots[] = {
    {Py_tp_new, cache_new}, {Py_tp_dealloc, cache_dealloc}, {Py_tp_call, cache_call}, {0},
};
