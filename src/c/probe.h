/* Probe: a timed stand-in for a function, which adds no frame to a traceback. */

typedef PyObject *(*Vectorcall)(PyObject *callable, PyObject *const *args, size_t count, PyObject *keywords);

typedef struct {
    PyObject_HEAD
    Vectorcall vectorcall;
    Span *span;
    PyObject *function, *describe;
    PyObject *identifier_settings; /* borrowed from `describe`, if `identifier` made that */
    int enter_op, leave_op, hidden;
} Probe;

static PyObject *MethodType, *BuiltInId;

/* Calls without a tuple and a dict of the arguments. It is in the stable ABI from 3.12 on, and
 * 3.11 has it just the same, so it is looked up when the module loads. */
static Vectorcall call_with_vector;
#define HAVE_VECTORCALL (1UL << 11)
#define COUNT_OF(count) ((count) & ~((size_t)1 << (8 * sizeof(size_t) - 1)))

/* `settings` are the two arguments of `identifier`. -1 on an error. */
static int64_t identity_of(PyObject *settings, PyObject *subject) {
    PyObject *low = PyObject_CallNoArgs(PyTuple_GetItem(settings, 0));
    if (!low) return -1;
    PyObject *high = PyObject_GetAttr(subject, PyTuple_GetItem(settings, 1));
    if (!high) PyErr_Clear();
    int64_t identity = (int64_t)((uintptr_t)subject & 0xFFFFFFFF) << 2 | (high != Py_False) << 1 | (low == Py_True);
    Py_DECREF(low);
    Py_XDECREF(high);
    return identity;
}

static PyObject *identify(PyObject *settings, PyObject *subject) {
    int64_t identity = identity_of(settings, subject);
    return identity < 0 ? NULL : PyLong_FromLongLong(identity);
}

static PyObject *identifier(PyObject *module, PyObject *settings) {
    static PyMethodDef definition = METHOD("identify", identify, METH_O, NULL);
    PyObject *low, *high;
    return PyArg_ParseTuple(settings, "OU", &low, &high) ? PyCFunction_NewEx(&definition, settings, NULL) : NULL;
}

/* The two usual descriptions need no Python call, which would double the probe's cost. */
static int64_t description_of(Probe *probe, PyObject *first) {
    if (probe->describe == BuiltInId) return (int64_t)(uintptr_t)first;
    if (probe->identifier_settings) return identity_of(probe->identifier_settings, first);
    PyObject *value = PyObject_CallFunctionObjArgs(probe->describe, first, NULL);
    int64_t description = value ? PyLong_AsLongLong(value) : -1;
    Py_XDECREF(value);
    return description;
}

/* 1 if the span was entered, 0 if the call is not timed. `first` may be NULL. */
static int probe_enter(Probe *probe, PyObject *first, Mark *mark) {
    Track *track;
    int outcome = ready(probe->span->core, probe->span->blocked_by, &track);
    if (outcome <= 0) return outcome;
    *mark = (Mark){probe->enter_op, 0, 0};
    if (first && is_set(probe->describe)) mark->value = description_of(probe, first);
    if (mark->value == -1 && PyErr_Occurred()) return -1;
    return enter(probe->span, track, mark->op ? *mark : PLAIN);
}

static PyObject *probe_leave(Probe *probe, PyObject *result, Mark mark) {
    if (result) {
        if (leave(probe->span, (Mark){probe->leave_op, 0, probe->enter_op ? 0 : mark.value}) < 0) Py_CLEAR(result);
        return result;
    }
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    leave(probe->span, PLAIN);
    PyErr_Restore(type, value, traceback);
    return NULL;
}

static PyObject *probe_vectorcall(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords) {
    Probe *probe = (Probe *)self;
    Mark mark;
    int entered = probe_enter(probe, COUNT_OF(count) ? args[0] : NULL, &mark);
    if (entered <= 0) return entered ? NULL : call_with_vector(probe->function, args, count, keywords);
    return probe_leave(probe, call_with_vector(probe->function, args, count, keywords), mark);
}

static PyObject *probe_call(Probe *probe, PyObject *args, PyObject *kwargs) {
    Mark mark;
    int entered = probe_enter(probe, PyTuple_Size(args) ? PyTuple_GetItem(args, 0) : NULL, &mark);
    if (entered <= 0) return entered ? NULL : PyObject_Call(probe->function, args, kwargs);
    return probe_leave(probe, PyObject_Call(probe->function, args, kwargs), mark);
}

static PyObject *probe_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *span, *function, *describe;
    int enter_op, leave_op, hidden;
    if (!PyArg_ParseTuple(args, "O!OiiOp", SpanType, &span, &function, &enter_op, &leave_op, &describe, &hidden))
        return NULL;
    Probe *probe = (Probe *)PyType_GenericAlloc(type, 0);
    if (!probe) return NULL;
    probe->vectorcall = call_with_vector ? probe_vectorcall : NULL;
    probe->span = (Span *)Py_NewRef(span);
    probe->function = Py_NewRef(function);
    probe->describe = Py_NewRef(describe);
    if (PyCFunction_Check(describe) && PyCFunction_GetFunction(describe) == identify)
        probe->identifier_settings = PyCFunction_GetSelf(describe);
    probe->enter_op = enter_op, probe->leave_op = leave_op, probe->hidden = hidden;
    return (PyObject *)probe;
}

static void probe_dealloc(Probe *probe) {
    Py_DECREF(probe->span);
    Py_DECREF(probe->function);
    Py_DECREF(probe->describe);
    release((PyObject *)probe);
}

static PyObject *probe_get(Probe *probe, PyObject *instance, PyObject *owner) {
    if (is_set(instance)) return PyObject_CallFunctionObjArgs(MethodType, probe, instance, NULL);
    return Py_NewRef(probe->hidden ? probe->function : (PyObject *)probe);
}

static PyObject *probe_getattr(Probe *probe, PyObject *name) {
    if (!PyUnicode_CompareWithASCIIString(name, "__wrapped__")) return Py_NewRef(probe->function);
    int own = !PyUnicode_CompareWithASCIIString(name, "__get__") || !PyUnicode_CompareWithASCIIString(name, "__call__") ||
              !PyUnicode_CompareWithASCIIString(name, "__class__");
    return own ? PyObject_GenericGetAttr((PyObject *)probe, name) : PyObject_GetAttr(probe->function, name);
}

static PyMemberDef probe_members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Probe, vectorcall), READONLY}, {NULL},
};

static PyType_Slot probe_slots[] = {
    {Py_tp_members, probe_members},
    {Py_tp_new, probe_new}, {Py_tp_dealloc, probe_dealloc}, {Py_tp_call, probe_call},
    {Py_tp_descr_get, probe_get}, {Py_tp_getattro, probe_getattr}, {0},
};
