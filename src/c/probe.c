/* Probe: a stand-in for a function. It adds no frame to the stack, and none of its faults get out. */
#include "probe.h"
#include "loader.h"
#include "memo.h"
#include "replay.h"

PyObject *ProbeType, *MethodType, *GeneratorType, *CallFailed;

/* Forgives an advice's fault, and closes the spans that it had opened. */
static int drop_advice(Core *core, int depth) {
    if (forgive(core) < 0) return -1;
    Track *track = core->state == ON ? own_track(core) : NULL;
    if (!track || track->depth <= depth) return 0;
    uint16_t left = track->stack[track->depth].node;
    track->depth = depth;
    return record(core, track, left, PLAIN);
}

static PyObject *tell_of_result(Core *core, PyObject *generator, PyObject *result, int depth, Replay *replay) {
    PyObject *other = NULL;
    int has_failed = PyIter_Send(generator, result, &other) == PYGEN_ERROR;
    if (replay) replay->is_invalid |= has_failed || (is_set(other) && other != result);
    if (has_failed && drop_advice(core, depth) < 0) Py_CLEAR(result);
    if (is_set(other)) {
        PyObject *original = result;
        result = other, other = original;
    }
    Py_XDECREF(other);
    return result;
}

static PyObject *tell_of_error(Core *core, PyObject *generator, int depth) {
    Error error = take_error();
    PyErr_NormalizeException(&error.type, &error.value, &error.traceback);
    Py_XDECREF(PyObject_CallMethod(generator, "throw", "(N)", PyObject_CallFunctionObjArgs(CallFailed, error.value, NULL)));
    if (PyErr_ExceptionMatches(CallFailed) || PyErr_ExceptionMatches(PyExc_StopIteration)) PyErr_Clear();
    else if (PyErr_Occurred()) drop_advice(core, depth);
    return put_back(error);
}

/* A replay, if there is one, learns what the advice records. */
static PyObject *call_under_advice(Probe *probe, Arguments *given, Replay *replay) {
    Core *core = probe->core;
    int64_t since = real_now();
    int depth = core->last_track && core->last_key == thread_key() ? core->last_track->depth : MAX_DEPTH;
    start_learning(core, replay);
    PyObject *advice = Py_NewRef(probe->advice), *generator = call_with(advice, given), *asked = NULL, *result = NULL;
    Py_DECREF(advice);
    PySendResult began = generator ? PYGEN_RETURN : PYGEN_ERROR;
    if (generator && (PyObject *)Py_TYPE(generator) == GeneratorType) began = PyIter_Send(generator, Py_None, &asked);
    stop_learning(core, replay);
    Arguments other = {NULL, 0, NULL, NULL};
    if (began == PYGEN_NEXT && is_set(asked)) {
        if (PyArg_Parse(asked, "(O!O!)", &PyTuple_Type, &other.positional, &PyDict_Type, &other.keywords)) given = &other;
        else began = PYGEN_ERROR;
    }
    core->cost_ns += real_now() - since;
    if (began != PYGEN_ERROR || drop_advice(core, depth) == 0) result = call_with(probe->function, given);
    if (replay) replay->before = replay->count, replay->is_invalid |= began == PYGEN_ERROR || given == &other || !result;
    if (began == PYGEN_NEXT) {
        since = real_now();
        start_learning(core, replay);
        result = result ? tell_of_result(core, generator, result, depth, replay) : tell_of_error(core, generator, depth);
        stop_learning(core, replay);
        core->cost_ns += real_now() - since;
    }
    Py_XDECREF(asked);
    Py_XDECREF(generator);
    return result;
}

static PyObject *call_advised(Probe *probe, Arguments *given) {
    if (!is_set(probe->advice)) return call_with(probe->function, given);
    if (probe->unadvised > 0) return probe->unadvised--, call_with(probe->function, given);
    PyObject *advice = Py_NewRef(probe->advice), *kind = (PyObject *)Py_TYPE(advice), *result;
    uint64_t key;
    if (kind != ReplayerType) {
        if (kind != FastPathType || !take_fast_path((FastPath *)advice, probe->function, given, &result))
            result = call_under_advice(probe, given, NULL);
    } else if (!repeat_replay((Replayer *)advice, probe->function, given, &key, &result)) {
        Replay replay = {key};
        result = call_under_advice(probe, given, &replay);
        keep_replay((Replayer *)advice, &replay);
    }
    Py_DECREF(advice);
    return result;
}

static int describe_call(Probe *probe, Arguments *given, Mark *mark) {
    uint64_t key;
    if (!is_set(probe->describe)) return 0;
    if ((PyObject *)Py_TYPE(probe->describe) == MemoType && recall((Memo *)probe->describe, given, &key, mark)) return 0;
    int64_t since = real_now();
    PyObject *description = call_with(probe->describe, given);
    probe->core->cost_ns += real_now() - since;
    unsigned long subject = 0;
    long long value = 0;
    int is_known = description && PyArg_Parse(description, "(kL)", &subject, &value);
    Py_XDECREF(description);
    mark->subject = (uint32_t)subject, mark->value = value;
    return is_known ? 0 : forgive(probe->core);
}

/* On cold caches a probe costs ten times what it does in a row, so some real calls are timed. */
enum { TIMED_EVERY = 31, LONGEST_NS = 20000 };

static void count_cost(Core *core, int64_t since) {
    int64_t took = uncounted_ns(core) - since;
    if (took > 0 && took < LONGEST_NS) core->cost_ns += took * TIMED_EVERY;
}

static PyObject *run_probe(Probe *probe, Arguments *given) {
    Mark mark = {probe->enter_op, 0, 0};
    Track *track;
    int is_timed = probe->span ? ready(probe->core, probe->span->blocked_by, &track) : 0;
    if (is_timed <= 0) return is_timed ? NULL : call_advised(probe, given);
    int is_costed = ++probe->core->probed % TIMED_EVERY == 0;
    int64_t since = is_costed ? uncounted_ns(probe->core) : 0;
    if (describe_call(probe, given, &mark) < 0 || enter(probe->span, track, mark.op ? mark : PLAIN) < 0) return NULL;
    if (is_costed) count_cost(probe->core, since);
    PyObject *result = call_advised(probe, given);
    if (!result) {
        Error error = take_error();
        leave(probe->span, PLAIN);
        return put_back(error);
    }
    if (probe->enter_op) mark = PLAIN;
    mark.op = probe->leave_op;
    if (is_costed) since = uncounted_ns(probe->core);
    if (leave(probe->span, mark) < 0) Py_CLEAR(result);
    if (is_costed) count_cost(probe->core, since);
    return result;
}

static PyObject *probe_vectorcall(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords) {
    return run_probe((Probe *)self, &(Arguments){args, (Py_ssize_t)(count & (SIZE_MAX >> 1)), NULL, keywords});
}

static PyObject *probe_call(Probe *probe, PyObject *args, PyObject *kwargs) {
    return run_probe(probe, &(Arguments){NULL, PyTuple_Size(args), args, kwargs});
}

static PyObject *probe_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"core", "function", "span", "enter", "leave", "describe", "hidden", "own", NULL};
    PyObject *core, *function, *span = NULL, *describe = NULL, *own = NULL;
    int enter_op = 0, leave_op = 0, hidden = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O|OiiOpO!", names, CoreType, &core, &function, &span, &enter_op,
                                     &leave_op, &describe, &hidden, &PyDict_Type, &own))
        return NULL;
    if (is_set(span) && (PyObject *)Py_TYPE(span) != SpanType) return PyErr_Format(PyExc_TypeError, "span must be a Span");
    Probe *probe = (Probe *)PyType_GenericAlloc(type, 0);
    if (!probe) return NULL;
    probe->vectorcall = call_with_vector ? probe_vectorcall : NULL;
    probe->core = (Core *)Py_NewRef(core), probe->function = Py_NewRef(function);
    probe->span = is_set(span) ? (Span *)Py_NewRef(span) : NULL;
    probe->describe = Py_XNewRef(describe), probe->own = Py_XNewRef(own);
    probe->enter_op = enter_op, probe->leave_op = leave_op, probe->hidden = hidden;
    return (PyObject *)probe;
}

static int probe_traverse(Probe *probe, visitproc visit, void *arg) {
    PyObject *held[] = {(PyObject *)Py_TYPE(probe), probe->function, probe->describe, probe->advice, probe->own};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) Py_VISIT(held[i]);
    return 0;
}

static int probe_clear(Probe *probe) {
    Py_CLEAR(probe->advice);
    return 0;
}

static void probe_dealloc(Probe *probe) {
    PyObject_GC_UnTrack(probe);
    if (probe->weak_references) PyObject_ClearWeakRefs((PyObject *)probe);
    PyObject *held[] = {(PyObject *)probe->core, (PyObject *)probe->span, probe->function, probe->describe,
                        probe->advice, probe->own, (PyObject *)Py_TYPE(probe)};
    PyObject_GC_Del(probe);
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) Py_XDECREF(held[i]);
}

static PyObject *probe_get(Probe *probe, PyObject *instance, PyObject *owner) {
    if (is_set(instance)) return PyObject_CallFunctionObjArgs(MethodType, probe, instance, NULL);
    return Py_NewRef(probe->hidden ? probe->function : (PyObject *)probe);
}

static PyObject *probe_getattr(Probe *probe, PyObject *name) {
    PyObject *own = probe->own ? PyDict_GetItem(probe->own, name) : NULL;
    if (own) return Py_NewRef(own);
    int is_the_call = !PyUnicode_CompareWithASCIIString(name, "__get__") || !PyUnicode_CompareWithASCIIString(name, "__call__");
    return is_the_call ? PyObject_GenericGetAttr((PyObject *)probe, name) : PyObject_GetAttr(probe->function, name);
}

static int probe_setattr(Probe *probe, PyObject *name, PyObject *value) { return PyObject_SetAttr(probe->function, name, value); }

static PyObject *probe_repr(Probe *probe) { return PyObject_Repr(probe->function); }

PyObject *advise(PyObject *module, PyObject *args) {
    Probe *probe;
    PyObject *advice;
    Py_ssize_t unadvised = 0;
    if (!PyArg_ParseTuple(args, "O!O|n", ProbeType, &probe, &advice, &unadvised)) return NULL;
    PyObject *replaced = probe->advice;
    probe->advice = Py_NewRef(advice), probe->unadvised = unadvised;
    Py_XDECREF(replaced);
    Py_RETURN_NONE;
}

static PyMemberDef probe_members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Probe, vectorcall), READONLY},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Probe, weak_references), READONLY},
    {NULL},
};

PyType_Slot probe_slots[] = {
    {Py_tp_members, probe_members}, {Py_tp_new, probe_new}, {Py_tp_dealloc, probe_dealloc},
    {Py_tp_traverse, probe_traverse}, {Py_tp_clear, probe_clear}, {Py_tp_call, probe_call},
    {Py_tp_descr_get, probe_get}, {Py_tp_getattro, probe_getattr}, {Py_tp_setattro, probe_setattr},
    {Py_tp_repr, probe_repr}, {0},
};
