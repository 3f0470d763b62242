/* Core: the recorder, as Python sees it. */
#include "core.h"
#include "pack.h"
#include "replay.h"

PyObject *CoreType;

static PyObject *core_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"capacity", NULL};
    Py_ssize_t capacity = 1 << 20;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|n", names, &capacity)) return NULL;
    if (capacity < 1) return PyErr_Format(PyExc_ValueError, "capacity must be positive");
    Core *core = (Core *)PyType_GenericAlloc(type, 0);
    if (!core) return NULL;
    core->capacity = capacity;
    core->node_count = 1, core->usual_interval_s = 0.005;
    /* Address space only: a page costs memory once a record is written to it. */
    core->records = calloc((size_t)capacity, sizeof(Record));
    core->spare = calloc((size_t)capacity, sizeof(Record));
    core->spans = PyDict_New();
    if (core->records && core->spare && core->spans) return (PyObject *)core;
    Py_DECREF(core);
    return PyErr_NoMemory();
}

static void core_dealloc(Core *core) {
    for (int i = 0; i < core->track_count; i++) free(core->tracks[i]);
    free(core->records);
    free(core->spare);
    PyObject *held[] = {core->clock, core->spans, core->make_span, core->decorate, core->wake, core->on_pressure, core->observer,
                        core->on_edge, core->is_helper, core->on_fault};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) Py_XDECREF(held[i]);
    release((PyObject *)core);
}

static PyObject *core_phase(Core *core, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
    int by_keyword = !count && keywords && PyTuple_Size(keywords) == 1 &&
                     !PyUnicode_CompareWithASCIIString(PyTuple_GetItem(keywords, 0), "name");
    if (!by_keyword && (count != 1 || keywords))
        return PyErr_Format(PyExc_TypeError, "phase() takes one argument: the phase's name");
    PyObject *span = PyDict_GetItemWithError(core->spans, args[0]);
    if (span) return Py_NewRef(span);
    if (PyErr_Occurred()) return NULL;
    return PyObject_CallMethod((PyObject *)core, "make_span", "(O)", args[0]);
}

static PyObject *core_now(Core *core, PyObject *unused) { return PyLong_FromLongLong(now(core)); }

static PyObject *core_mark(Core *core, PyObject *const *args, Py_ssize_t count) {
    Mark mark;
    if (parse_mark(args, count, &mark) < 0) return NULL;
    return as_bool(learn_move(core, mark_in_place(core, mark), (Move){MARKS, NULL, mark}));
}

static PyObject *core_put(Core *core, PyObject *const *args, Py_ssize_t count) {
    Mark mark;
    if (count != 4) return PyErr_Format(PyExc_TypeError, "put() takes four arguments");
    int64_t time = PyLong_AsLongLong(args[0]);
    if (PyErr_Occurred() || parse_mark(args + 1, 3, &mark) < 0) return NULL;
    if (core->state == ON && append(core, time, 0, 0, mark) < 0) return NULL;
    Py_RETURN_NONE;
}

static PyObject *core_take(Core *core, PyObject *unused) {
    int64_t time = now(core);
    if (core->taking) return Py_NewRef(Py_None);
    Py_ssize_t count = core->count, length;
    uint8_t *packed = malloc(4 + (size_t)count * PLANES);
    if (!packed) return PyErr_NoMemory();
    int64_t dropped = core->dropped, until = dropped ? core->dropped_at : time;
    Record *records = core->records;
    core->records = core->spare, core->spare = records;
    core->count = 0, core->dropped = 0, core->taking = 1;
    Py_BEGIN_ALLOW_THREADS
    length = pack(records, count, packed);
    Py_END_ALLOW_THREADS
    core->taking = 0;
    PyObject *taken = Py_BuildValue("LLnLy#", (long long)time, (long long)until, count, (long long)dropped, packed, length);
    free(packed);
    return taken;
}

static PyObject *core_reset(Core *core, PyObject *unused) {
    /* Tracks are cleared and never freed: another thread may hold one across a callback. */
    for (int i = 0; i < core->track_count; i++) {
        Track *track = core->tracks[i];
        track->depth = track->too_deep = 0, track->moved_at = 0, track->role = UNASKED;
        memset(track->own, 0, (size_t)core->node_count * sizeof *track->own);
    }
    core->node_count = 1, core->nodes[0].first_child = 0;
    core->count = 0, core->dropped = 0, core->seen = 0, core->taking = 0, core->last_track = NULL;
    core->countdown = 0, core->cost_ns = 0, core->memo_epoch++, core->learning = NULL;
    Py_RETURN_NONE;
}

static PyObject *core_nodes(Core *core, PyObject *unused) {
    Py_ssize_t count = core->node_count;
    PyObject *nodes = PyList_New(count);
    for (Py_ssize_t i = 0; nodes && i < count; i++) {
        PyObject *node = Py_BuildValue("ii", core->nodes[i].parent, core->nodes[i].name);
        if (!node || PyList_SetItem(nodes, i, node) < 0) Py_CLEAR(nodes);
    }
    return nodes;
}

static PyObject *core_own_times(Core *core, PyObject *unused) {
    Track *track = own_track(core);
    int64_t time = now(core);
    Py_ssize_t count = core->node_count;
    PyObject *times = PyList_New(count);
    for (Py_ssize_t i = 0; times && i < count; i++) {
        int64_t own = track ? track->own[i] : 0;
        if (track && i && i == track->stack[track->depth].node) own += time - track->moved_at;
        PyObject *item = PyLong_FromLongLong(own);
        if (!item || PyList_SetItem(times, i, item) < 0) Py_CLEAR(times);
    }
    return times;
}

static PyObject *core_track(Core *core, PyObject *unused) {
    Track *track = own_track(core);
    return PyLong_FromLong(track ? track->number : 0);
}

static PyObject *core_threads(Core *core, PyObject *unused) {
    Py_ssize_t count = core->track_count;
    PyObject *threads = PyList_New(count);
    for (Py_ssize_t i = 0; threads && i < count; i++) {
        PyObject *item = Py_BuildValue("kL", core->tracks[i]->thread, (long long)core->tracks[i]->moved_at);
        if (!item || PyList_SetItem(threads, i, item) < 0) Py_CLEAR(threads);
    }
    return threads;
}

static PyObject *core_inside(Core *core, PyObject *bits) {
    unsigned long wanted = PyLong_AsUnsignedLongMask(bits);
    if (PyErr_Occurred()) return NULL;
    Track *track = own_track(core);
    return PyBool_FromLong(track && (track->stack[track->depth].bits & wanted));
}

static PyMethodDef core_methods[] = {
    METHOD("phase", core_phase, METH_FASTCALL | METH_KEYWORDS,
           "phase($self, name)\n--\n\nA named span, as a `with` block or a decorator. Phases nest."),
    METHOD("now", core_now, METH_NOARGS, NULL),
    METHOD("mark", core_mark, METH_FASTCALL, NULL),
    METHOD("repeat", core_repeat, METH_VARARGS | METH_KEYWORDS, NULL),
    METHOD("put", core_put, METH_FASTCALL, NULL),
    METHOD("take", core_take, METH_NOARGS, NULL),
    METHOD("reset", core_reset, METH_NOARGS, NULL),
    METHOD("nodes", core_nodes, METH_NOARGS, NULL),
    METHOD("own_times", core_own_times, METH_NOARGS, NULL),
    METHOD("track", core_track, METH_NOARGS, NULL),
    METHOD("threads", core_threads, METH_NOARGS, NULL),
    METHOD("inside", core_inside, METH_O, NULL),
    {NULL},
};

static PyMemberDef core_members[] = {
    {"state", T_INT, offsetof(Core, state), 0},
    {"every_step", T_INT, offsetof(Core, every_step), 0},
    {"seen", T_UINT, offsetof(Core, seen), 0},
    {"spans", T_OBJECT, offsetof(Core, spans), READONLY},
    {"clock", T_OBJECT, offsetof(Core, clock), 0},
    {"make_span", T_OBJECT, offsetof(Core, make_span), 0},
    {"decorate", T_OBJECT, offsetof(Core, decorate), 0},
    {"wake", T_OBJECT, offsetof(Core, wake), 0},
    {"on_pressure", T_OBJECT, offsetof(Core, on_pressure), 0},
    {"observer", T_OBJECT, offsetof(Core, observer), 0},
    {"is_helper", T_OBJECT, offsetof(Core, is_helper), 0},
    {"countdown", T_PYSSIZET, offsetof(Core, countdown), 0},
    {"memo_epoch", T_PYSSIZET, offsetof(Core, memo_epoch), 0},
    {"cost_ns", T_LONGLONG, offsetof(Core, cost_ns), 0},
    {"usual_interval_s", T_DOUBLE, offsetof(Core, usual_interval_s), READONLY},
    {"shared_bits", T_UINT, offsetof(Core, shared_bits), 0},
    {"on_fault", T_OBJECT, offsetof(Core, on_fault), 0},
    {"on_edge", T_OBJECT, offsetof(Core, on_edge), 0},
    {NULL},
};

PyType_Slot core_slots[] = {
    {Py_tp_new, core_new}, {Py_tp_dealloc, core_dealloc},
    {Py_tp_methods, core_methods}, {Py_tp_members, core_members}, {0},
};
