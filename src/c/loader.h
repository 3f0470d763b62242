/* The type FastPath. */
#pragma once
#include "call.h"
#include "span.h"

typedef struct { unsigned long thread; int64_t time, cpu; } Reading;

typedef struct {
    PyObject_HEAD
    int kind;
    Span *span;
    PyObject *known, *advice, *size_of;
    Reading reading; /* of the CPU clock */
    int64_t brief_ns;
} FastPath;

extern PyObject *FastPathType;
extern PyType_Slot fast_path_slots[];

/* 1 and the function's result, which is NULL on an error; or 0 if the advice must be asked. */
int take_fast_path(FastPath *fast_path, PyObject *function, Arguments *given, PyObject **result);
int intern_loader_names(void);
