/* FastPath: does what the advices of a loader do for each batch, once they have met the loader. */
#include "loader.h"

enum { FETCHING, INDEXING, MAKING };
enum { FETCH = 2, BATCH = 3, EXHAUSTED = 4, LOADED = 33 }; /* of _runfile/ops.py */
enum { UNKNOWN_SIZE = -1, BRIEF_NS = 100000, LONGEST_BRIEF_NS = 1000000, FRESH_NS = 4000000 };

PyObject *FastPathType;
static PyObject *NUMBER, *SIZES, *APPEND, *POPLEFT;

/* Takes over `number`. It leaves no error set. */
static int64_t integer_or(int64_t otherwise, PyObject *number) {
    int64_t value = number ? PyLong_AsLongLong(number) : otherwise;
    Py_XDECREF(number);
    return PyErr_Occurred() ? PyErr_Clear(), otherwise : value;
}

static int64_t take_size(PyObject *pass) {
    PyObject *sizes = PyObject_GetAttr(pass, SIZES);
    PyObject *size = sizes && PyObject_Size(sizes) > 0 ? PyObject_CallMethodObjArgs(sizes, POPLEFT, NULL) : NULL;
    Py_XDECREF(sizes);
    return integer_or(UNKNOWN_SIZE, size);
}

/* Returns the op that tells how the fetch failed. */
static long note_failure(PyObject *pass, Error error) {
    if (!PyErr_GivenExceptionMatches(error.type, PyExc_StopIteration)) return take_size(pass), 0;
    PyObject *closed = PyLong_FromLong(0);
    if (!closed || PyObject_SetAttr(pass, NUMBER, closed) < 0) PyErr_Clear();
    Py_XDECREF(closed);
    return EXHAUSTED;
}

static PyObject *fetch_failed(FastPath *fast_path, PyObject *pass, uint32_t number) {
    Error error = take_error();
    leave(fast_path->span, (Mark){note_failure(pass, error), number, 0});
    return put_back(error);
}

/* Inside another's fetch, such as a trainer's. */
static int fetch_untimed(PyObject *pass, PyObject *function, Arguments *given, PyObject **batch) {
    if ((*batch = call_with(function, given))) return take_size(pass), 1;
    Error error = take_error();
    note_failure(pass, error);
    return put_back(error), 1;
}

static int fetch(FastPath *fast_path, PyObject *pass, PyObject *function, Arguments *given, PyObject **batch) {
    Core *core = fast_path->span->core;
    Track *track;
    uint32_t number = (uint32_t)integer_or(0, PyObject_GetAttr(pass, NUMBER));
    if (core->state != ON || !(track = own_track(core))) return 0;
    if (track->stack[track->depth].bits & fast_path->span->blocked_by) return fetch_untimed(pass, function, given, batch);
    if (!number) return 0;
    if (enter(fast_path->span, track, (Mark){FETCH, number, 0}) < 0) return 1;
    if (!(*batch = call_with(function, given))) return fetch_failed(fast_path, pass, number), 1;
    int64_t size = take_size(pass);
    if (size == UNKNOWN_SIZE) {
        int64_t began = real_now();
        PyObject *told = PyObject_CallFunctionObjArgs(fast_path->size_of, *batch, NULL);
        core->cost_ns += real_now() - began;
        if (!told && forgive(core) < 0) {
            Py_CLEAR(*batch);
            Error error = take_error();
            leave(fast_path->span, PLAIN);
            return put_back(error), 1;
        }
        size = integer_or(UNKNOWN_SIZE, told);
    }
    if (leave(fast_path->span, (Mark){BATCH, number, size}) < 0) Py_CLEAR(*batch);
    return 1;
}

static PyObject *count_indices(PyObject *sizes, PyObject *indices) {
    Py_ssize_t count = indices && PyList_CheckExact(indices) ? PyList_Size(indices) : 0;
    if (!count || PyList_GetItem(indices, 0) == Py_None) return indices;
    PyObject *size = PyLong_FromSsize_t(count), *added = size ? PyObject_CallMethodObjArgs(sizes, APPEND, size, NULL) : NULL;
    if (!added) PyErr_Clear();
    Py_XDECREF(size);
    Py_XDECREF(added);
    return indices;
}

#ifdef CLOCK_THREAD_CPUTIME_ID
static int64_t cpu_now(void) {
    struct timespec reading;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &reading);
    return (int64_t)reading.tv_sec * 1000000000 + reading.tv_nsec;
}

/* The CPU clock takes a system call, so one reading serves a run of brief batches. */
static int time_making(FastPath *fast_path, PyObject *function, Arguments *given, PyObject **batch) {
    Core *core = fast_path->span->core;
    int64_t began = now(core);
    Reading last = fast_path->reading;
    if (last.thread != thread_key() || began < last.time || began - last.time > FRESH_NS)
        last = (Reading){thread_key(), began, cpu_now()};
    if (!(*batch = call_with(function, given)) || core->state != ON) return 1;
    int64_t ended = now(core), took = ended - began;
    /* A batch that is made this fast, or nearly as fast as one that didn't wait, waited for nothing. */
    int64_t cpu = took;
    if (took >= BRIEF_NS && (took >= fast_path->brief_ns || core->every_step)) {
        cpu = cpu_now() - last.cpu - (began - last.time);
        fast_path->brief_ns = took < LONGEST_BRIEF_NS && cpu > took - took / 8 ? took + took / 4 : 0;
        last = (Reading){0};
    }
    fast_path->reading = last;
    Mark mark = {LOADED, took / 1000 < UINT32_MAX ? (uint32_t)(took / 1000) : UINT32_MAX, cpu > 0 ? cpu / 1000 : 0};
    if (append(core, ended, 0, 0, mark) < 0) Py_CLEAR(*batch);
    return 1;
}
#else
static int time_making(FastPath *fast_path, PyObject *function, Arguments *given, PyObject **batch) { return 0; }
#endif

int take_fast_path(FastPath *fast_path, PyObject *function, Arguments *given, PyObject **result) {
    PyObject *identity = PyLong_FromVoidPtr(positional_at(given, 0));
    PyObject *kept = identity ? Py_XNewRef(PyDict_GetItem(fast_path->known, identity)) : NULL;
    Py_XDECREF(identity);
    if (!kept) return PyErr_Clear(), 0;
    int is_taken = 1;
    *result = NULL;
    if (fast_path->kind == FETCHING) is_taken = fetch(fast_path, kept, function, given, result);
    else if (fast_path->kind == INDEXING) *result = count_indices(kept, call_with(function, given));
    else is_taken = time_making(fast_path, function, given, result);
    Py_DECREF(kept);
    return is_taken;
}

static PyObject *fast_path_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *span, *known, *advice, *size_of = Py_None;
    int kind;
    if (!PyArg_ParseTuple(args, "iOO!O!|O", &kind, &advice, &PyDict_Type, &known, SpanType, &span, &size_of)) return NULL;
    FastPath *fast_path = (FastPath *)PyType_GenericAlloc(type, 0);
    if (!fast_path) return NULL;
    fast_path->kind = kind, fast_path->span = (Span *)Py_NewRef(span), fast_path->known = Py_NewRef(known);
    fast_path->advice = Py_NewRef(advice), fast_path->size_of = Py_NewRef(size_of);
    return (PyObject *)fast_path;
}

static void fast_path_dealloc(FastPath *fast_path) {
    PyObject *held[] = {(PyObject *)fast_path->span, fast_path->known, fast_path->advice, fast_path->size_of};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) Py_DECREF(held[i]);
    release((PyObject *)fast_path);
}

static PyObject *fast_path_call(FastPath *fast_path, PyObject *args, PyObject *kwargs) {
    return PyObject_Call(fast_path->advice, args, kwargs);
}

int intern_loader_names(void) {
    return (NUMBER = PyUnicode_InternFromString("number")) && (SIZES = PyUnicode_InternFromString("sizes")) &&
           (APPEND = PyUnicode_InternFromString("append")) && (POPLEFT = PyUnicode_InternFromString("popleft"));
}

PyType_Slot fast_path_slots[] = {
    {Py_tp_new, fast_path_new}, {Py_tp_dealloc, fast_path_dealloc}, {Py_tp_call, fast_path_call}, {0},
};
