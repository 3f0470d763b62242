/* What every file of the hot path needs.
 *
 * _recorder/pure_python.py is the same thing in Python, and documents the contract. The GIL guards
 * all state here; `take` alone lets go of it, for a buffer that it has swapped out.
 */
#pragma once
#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <time.h>
#endif

/* Calls between our files stay direct, and no name of ours meets a library's. */
#ifdef __GNUC__
#pragma GCC visibility push(hidden)
#endif

#define METHOD(name, function, flags, doc) {name, (PyCFunction)(void (*)(void))function, flags, doc}

static inline int is_set(PyObject *callback) { return callback && callback != Py_None; }

/* A function of Python's that is not in the stable ABI of 3.10, or NULL. */
static inline void *exported(const char *name) {
#ifdef _WIN32
    return NULL;
#else
    return dlsym(RTLD_DEFAULT, name);
#endif
}

static inline void release(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}
