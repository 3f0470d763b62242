/* Span: a phase, as a `with` block or with its two ends apart. */
#include "span.h"
#include "replay.h"

PyObject *SpanType;

static PyObject *span_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *core;
    int name;
    unsigned bit, blocked_by;
    if (!PyArg_ParseTuple(args, "O!iII", CoreType, &core, &name, &bit, &blocked_by)) return NULL;
    if (name < 0 || name >= MAX_NAMES) return PyErr_Format(PyExc_ValueError, "no such name: %d", name);
    Span *span = (Span *)PyType_GenericAlloc(type, 0);
    if (!span) return NULL;
    span->core = (Core *)Py_NewRef(core);
    span->name = name, span->bit = bit, span->blocked_by = blocked_by;
    return (PyObject *)span;
}

static void span_dealloc(Span *span) {
    Py_DECREF(span->core);
    Py_XDECREF(span->bound[0]);
    Py_XDECREF(span->bound[1]);
    release((PyObject *)span);
}

static PyObject *span_ready(Span *span, PyObject *unused) {
    Track *track;
    return as_bool(ready(span->core, span->blocked_by, &track));
}

static PyObject *span_enter(Span *span, PyObject *const *args, Py_ssize_t count) {
    Mark mark;
    Track *track;
    if (parse_mark(args, count, &mark) < 0) return NULL;
    int outcome = ready(span->core, span->blocked_by, &track);
    return as_bool(learn_move(span->core, outcome > 0 ? enter(span, track, mark) : outcome, (Move){ENTERS, span, mark}));
}

static PyObject *span_leave(Span *span, PyObject *const *args, Py_ssize_t count) {
    Mark mark;
    if (parse_mark(args, count, &mark) < 0) return NULL;
    return as_bool(learn_move(span->core, leave(span, mark), (Move){LEAVES, span, mark}));
}

static PyObject *span_with_enter(Span *span, PyObject *unused) {
    Track *track;
    int outcome = ready(span->core, span->blocked_by, &track);
    if (outcome > 0) outcome = enter(span, track, PLAIN);
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *span_with_exit(Span *span, PyObject *const *args, Py_ssize_t count) {
    return leave(span, PLAIN) < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *span_call(Span *span, PyObject *args, PyObject *kwargs) {
    PyObject *function;
    if (!PyArg_ParseTuple(args, "O", &function)) return NULL;
    return PyObject_CallMethod((PyObject *)span->core, "decorate", "OO", span, function);
}

static PyMethodDef span_methods[] = {
    METHOD("ready", span_ready, METH_NOARGS, NULL),
    METHOD("enter", span_enter, METH_FASTCALL, NULL),
    METHOD("leave", span_leave, METH_FASTCALL, NULL),
    METHOD("__enter__", span_with_enter, METH_NOARGS, NULL),
    METHOD("__exit__", span_with_exit, METH_FASTCALL, NULL),
    {NULL},
};

static PyMemberDef span_members[] = {{"name", T_INT, offsetof(Span, name), READONLY}, {NULL}};

PyType_Slot span_slots[] = {
    {Py_tp_new, span_new}, {Py_tp_dealloc, span_dealloc}, {Py_tp_call, span_call},
    {Py_tp_methods, span_methods}, {Py_tp_members, span_members}, {0},
};

static PyObject *bound_once_get(BoundOnce *self, PyObject *instance, PyObject *owner) {
    if (!instance || (PyObject *)Py_TYPE(instance) != SpanType) return Py_NewRef(self->method);
    Span *span = (Span *)instance;
    if (!span->bound[self->slot]) {
        /* To an equal span: one that held methods bound to itself would never be freed. */
        PyObject *bound = PyObject_CallMethod(
            self->method, "__get__", "(N)",
            PyObject_CallFunction(SpanType, "OiII", span->core, span->name, span->bit, span->blocked_by));
        if (!bound || span->bound[self->slot]) return bound;
        span->bound[self->slot] = bound;
    }
    return Py_NewRef(span->bound[self->slot]);
}

PyType_Slot bound_once_slots[] = {{Py_tp_descr_get, bound_once_get}, {0}};

int bind_once(PyObject *type, const char *name, int slot) {
    BoundOnce *stand_in = (BoundOnce *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (!stand_in) return 0;
    stand_in->slot = slot;
    stand_in->method = PyObject_GetAttrString(SpanType, name); /* kept for good, as the type is */
    int is_done = stand_in->method && PyObject_SetAttrString(SpanType, name, (PyObject *)stand_in) == 0;
    Py_DECREF(stand_in);
    return is_done;
}
