/* The type OutlineCache. */
#pragma once
#include "common.h"

enum { OUTLINES = 64 };

typedef struct {
    PyObject_HEAD
    PyObject *function, *reader_of;
    struct { uint64_t key; PyObject *answer; } slots[OUTLINES];
} OutlineCache;

extern PyType_Slot outline_cache_slots[];
