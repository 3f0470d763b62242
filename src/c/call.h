/* A call that a probe passes on. */
#pragma once
#include "common.h"

typedef PyObject *(*Vectorcall)(PyObject *callable, PyObject *const *args, size_t count, PyObject *keywords);

/* A call's arguments: a vector and the names of its keywords, or else a tuple and a dict. */
typedef struct {
    PyObject *const *vector;
    Py_ssize_t count;
    PyObject *positional, *keywords;
} Arguments;

typedef struct { PyObject *type, *value, *traceback; } Error;

#define HAVE_VECTORCALL (1UL << 11)
extern Vectorcall call_with_vector;

PyObject *positional_at(Arguments *given, Py_ssize_t at);
PyObject *keyword_named(Arguments *given, PyObject *name);
PyObject *call_with(PyObject *callable, Arguments *given);
Error take_error(void);
PyObject *put_back(Error error);
