/* The hot path: read the clock, move in the phase tree, append a record.
 *
 * twin.py is the same thing in Python, and documents the contract. The GIL guards all state
 * here; `take` alone lets go of it, for a buffer that it has swapped out.
 */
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

enum { OFF, ON, ARMED };
enum { MAX_DEPTH = 64, MAX_NODES = 8192, MAX_NAMES = 4096, MAX_TRACKS = 1024 };
enum { PLANES = 25, PRESSURE = 1 << 16 };

typedef struct {
    int64_t time, value;
    uint32_t subject;
    uint16_t node, track;
    uint8_t op;
} Record;

typedef struct { uint16_t parent, name, first_child, next_sibling; } Node;
typedef struct { uint16_t name, node; unsigned bit, bits; } Frame;
typedef struct { long op; uint32_t subject; int64_t value; } Mark;

typedef struct {
    unsigned long thread;
    uint16_t number;
    int depth, too_deep;
    int64_t moved_at;
    Frame stack[MAX_DEPTH + 1]; /* stack[0] is the root */
    int64_t own[MAX_NODES];
} Track;

typedef struct {
    PyObject_HEAD
    int state, taking, node_count, track_count;
    unsigned seen;
    Py_ssize_t count, capacity;
    int64_t dropped, dropped_at;
    Record *records, *spare;
    Track *last_track;
    PyObject *clock, *spans, *make_span, *decorate, *wake, *on_pressure, *observer, *on_edge;
    Node nodes[MAX_NODES];
    Track *tracks[MAX_TRACKS];
} Core;

typedef struct {
    PyObject_HEAD
    Core *core;
    int name;
    unsigned bit, blocked_by;
    PyObject *bound[2]; /* its __enter__ and __exit__, once a `with` has asked for them */
} Span;

typedef PyObject *(*Vectorcall)(PyObject *callable, PyObject *const *args, size_t count, PyObject *keywords);

typedef struct {
    PyObject_HEAD
    Vectorcall vectorcall;
    Span *span;
    PyObject *function, *describe;
    int enter_op, leave_op, hidden;
} Probe;

static PyObject *CoreType, *SpanType, *MethodType;
static const Mark PLAIN = {0, 0, 0};

static int is_set(PyObject *callback) { return callback && callback != Py_None; }

static int call_for_effect(PyObject *callback) {
    Py_INCREF(callback);
    PyObject *result = PyObject_CallNoArgs(callback);
    Py_DECREF(callback);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static void release(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

/* ---- Clock, tree and buffer ---- */

static int64_t now(Core *core) {
    if (is_set(core->clock)) {
        PyObject *reading = PyObject_CallNoArgs(core->clock);
        int64_t time = reading ? PyLong_AsLongLong(reading) : 0;
        Py_XDECREF(reading);
        if (PyErr_Occurred()) PyErr_WriteUnraisable(core->clock);
        return time;
    }
#if defined(_WIN32)
    static LARGE_INTEGER frequency;
    LARGE_INTEGER ticks;
    if (!frequency.QuadPart) QueryPerformanceFrequency(&frequency);
    QueryPerformanceCounter(&ticks);
    return ticks.QuadPart / frequency.QuadPart * 1000000000 +
           ticks.QuadPart % frequency.QuadPart * 1000000000 / frequency.QuadPart;
#elif defined(__APPLE__)
    return (int64_t)clock_gettime_nsec_np(CLOCK_UPTIME_RAW);
#else
    struct timespec reading;
    clock_gettime(CLOCK_MONOTONIC, &reading);
    return (int64_t)reading.tv_sec * 1000000000 + reading.tv_nsec;
#endif
}

/* NULL, with no error set, for a thread beyond the limit. */
static Track *own_track(Core *core) {
    unsigned long thread = PyThread_get_thread_ident();
    if (core->last_track && core->last_track->thread == thread) return core->last_track;
    for (int i = 0; i < core->track_count; i++)
        if (core->tracks[i]->thread == thread) return core->last_track = core->tracks[i];
    Track *track = core->track_count < MAX_TRACKS ? calloc(1, sizeof(Track)) : NULL;
    if (!track) return NULL;
    core->tracks[core->track_count++] = track;
    track->thread = thread;
    track->number = (uint16_t)core->track_count;
    return core->last_track = track;
}

static uint16_t child_of(Core *core, uint16_t parent, uint16_t name) {
    Node *nodes = core->nodes;
    if (!name || nodes[parent].name == name) return parent;
    for (uint16_t child = nodes[parent].first_child; child; child = nodes[child].next_sibling)
        if (nodes[child].name == name) return child;
    /* A full tree goes flat: there is always room for each name under the root. */
    if (parent && core->node_count >= MAX_NODES - MAX_NAMES) return child_of(core, 0, name);
    uint16_t child = (uint16_t)core->node_count++;
    nodes[child] = (Node){parent, name, 0, nodes[parent].first_child};
    return nodes[parent].first_child = child;
}

static void push(Core *core, Track *track, uint16_t name, unsigned bit) {
    Frame below = track->stack[track->depth++];
    track->stack[track->depth] = (Frame){name, child_of(core, below.node, name), bit, below.bits | bit};
}

static int append(Core *core, int64_t time, uint16_t track, uint16_t node, Mark mark) {
    if (core->count == core->capacity) {
        if (!core->dropped++) core->dropped_at = now(core);
        return 0;
    }
    core->records[core->count++] = (Record){time, mark.value, mark.subject, node, track, (uint8_t)mark.op};
    return core->count == PRESSURE && is_set(core->on_pressure) ? call_for_effect(core->on_pressure) : 0;
}

static int record(Core *core, Track *track, uint16_t left, Mark mark) {
    int64_t time = now(core);
    if (left) track->own[left] += time - track->moved_at;
    track->moved_at = time;
    return append(core, time, track->number, track->stack[track->depth].node, mark);
}

static int observe(Core *core, Mark mark) {
    if (!is_set(core->observer)) return 0;
    PyObject *observer = core->observer;
    Py_INCREF(observer);
    PyObject *result = PyObject_CallFunction(observer, "lkL", mark.op, (unsigned long)mark.subject, (long long)mark.value);
    Py_DECREF(observer);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* 1 and the thread's track if a span with these blockers would be recorded, 0 if not. */
static int ready(Core *core, unsigned blocked_by, Track **track) {
    if (core->state == ARMED && is_set(core->wake) && call_for_effect(core->wake) < 0) return -1;
    if (core->state != ON || !(*track = own_track(core))) return 0;
    return !((*track)->stack[(*track)->depth].bits & blocked_by);
}

static int tell_of_edge(Span *span, PyObject *enters) {
    PyObject *listener = span->core->on_edge;
    if (!is_set(listener)) return 1;
    Py_INCREF(listener);
    PyObject *result = PyObject_CallFunction(listener, "iO", (int)span->name, enters);
    Py_DECREF(listener);
    Py_XDECREF(result);
    return result ? 1 : -1;
}

static int enter(Span *span, Track *track, Mark mark) {
    Core *core = span->core;
    if (observe(core, mark) < 0) return -1;
    core->seen |= span->bit;
    uint16_t left = track->stack[track->depth].node;
    if (track->depth == MAX_DEPTH) track->too_deep++;
    else push(core, track, (uint16_t)span->name, span->bit);
    return record(core, track, left, mark) < 0 ? -1 : tell_of_edge(span, Py_True);
}

static int leave(Span *span, Mark mark) {
    Core *core = span->core;
    Track *track = core->state == ON ? own_track(core) : NULL;
    if (!track) return 0;
    if (observe(core, mark) < 0) return -1;
    uint16_t left = track->stack[track->depth].node;
    if (track->too_deep) {
        track->too_deep--;
    } else {
        int top = track->depth, at = top;
        while (at && track->stack[at].name != span->name) at--;
        if (!at) return 0;
        /* Spans may overlap: those above stay open, one level lower. */
        for (track->depth = at - 1; at < top; at++)
            push(core, track, track->stack[at + 1].name, track->stack[at + 1].bit);
    }
    return record(core, track, left, mark) < 0 ? -1 : tell_of_edge(span, Py_False);
}

static int parse_mark(PyObject *const *args, Py_ssize_t count, Mark *mark) {
    *mark = PLAIN;
    if (count > 0) mark->op = PyLong_AsLong(args[0]);
    if (count > 1 && !PyErr_Occurred()) mark->subject = (uint32_t)PyLong_AsUnsignedLongMask(args[1]);
    if (count > 2 && !PyErr_Occurred()) mark->value = PyLong_AsLongLong(args[2]);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *as_bool(int outcome) { return outcome < 0 ? NULL : PyBool_FromLong(outcome); }

/* ---- Core ---- */

static PyObject *core_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"capacity", NULL};
    Py_ssize_t capacity = 1 << 20;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|n", names, &capacity)) return NULL;
    if (capacity < 1) return PyErr_Format(PyExc_ValueError, "capacity must be positive");
    Core *core = (Core *)PyType_GenericAlloc(type, 0);
    if (!core) return NULL;
    core->capacity = capacity;
    core->node_count = 1;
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
                        core->on_edge};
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
    Track *track;
    if (parse_mark(args, count, &mark) < 0) return NULL;
    int outcome = ready(core, 0, &track);
    if (outcome > 0 && (observe(core, mark) < 0 || record(core, track, track->stack[track->depth].node, mark) < 0))
        return NULL;
    return as_bool(outcome);
}

static PyObject *core_put(Core *core, PyObject *const *args, Py_ssize_t count) {
    Mark mark;
    if (count != 4) return PyErr_Format(PyExc_TypeError, "put() takes four arguments");
    int64_t time = PyLong_AsLongLong(args[0]);
    if (PyErr_Occurred() || parse_mark(args + 1, 3, &mark) < 0) return NULL;
    if (core->state == ON && append(core, time, 0, 0, mark) < 0) return NULL;
    Py_RETURN_NONE;
}

static void make_deltas(Record *records, Py_ssize_t count, Record *any) {
    uint64_t before = 0;
    for (Record *r = records; r < records + count; r++) {
        uint64_t delta = (uint64_t)r->time - before;
        before = (uint64_t)r->time;
        r->time = (int64_t)((delta << 1) ^ (0 - (delta >> 63)));
        any->time |= r->time, any->value |= r->value, any->subject |= r->subject;
        any->node |= r->node, any->track |= r->track, any->op |= r->op;
    }
}

#define COLUMN(field, width) \
    for (int byte = 0; byte < width; byte++) \
        *offset++ = (int)offsetof(Record, field) + (little_endian ? byte : width - 1 - byte)

/* The planes of format.pack_rows. Returns their length in bytes. */
static Py_ssize_t pack(Record *records, Py_ssize_t count, uint8_t *out) {
    const uint16_t one = 1;
    int little_endian = *(const uint8_t *)&one, offsets[PLANES], *offset = offsets, used = 0;
    COLUMN(time, 8); COLUMN(value, 8); COLUMN(subject, 4); COLUMN(node, 2); COLUMN(track, 2); COLUMN(op, 1);
    Record any = {0};
    make_deltas(records, count, &any);
    uint32_t mask = 0;
    for (int plane = 0; plane < PLANES; plane++)
        if (((uint8_t *)&any)[offsets[plane]]) mask |= 1u << plane, offsets[used++] = offsets[plane];
    for (int byte = 0; byte < 4; byte++) *out++ = (uint8_t)(mask >> 8 * byte);
    for (Py_ssize_t i = 0; i < count; i++)
        for (int plane = 0; plane < used; plane++) out[plane * count + i] = ((uint8_t *)&records[i])[offsets[plane]];
    return 4 + used * count;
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
        track->depth = track->too_deep = 0, track->moved_at = 0;
        memset(track->own, 0, (size_t)core->node_count * sizeof *track->own);
    }
    core->node_count = 1, core->nodes[0].first_child = 0;
    core->count = 0, core->dropped = 0, core->seen = 0, core->taking = 0;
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

#define METHOD(name, function, flags, doc) {name, (PyCFunction)(void (*)(void))function, flags, doc}

static PyMethodDef core_methods[] = {
    METHOD("phase", core_phase, METH_FASTCALL | METH_KEYWORDS,
           "phase($self, name)\n--\n\nA named span, as a `with` block or a decorator. Phases nest."),
    METHOD("now", core_now, METH_NOARGS, NULL),
    METHOD("mark", core_mark, METH_FASTCALL, NULL),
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
    {"seen", T_UINT, offsetof(Core, seen), 0},
    {"spans", T_OBJECT, offsetof(Core, spans), READONLY},
    {"clock", T_OBJECT, offsetof(Core, clock), 0},
    {"make_span", T_OBJECT, offsetof(Core, make_span), 0},
    {"decorate", T_OBJECT, offsetof(Core, decorate), 0},
    {"wake", T_OBJECT, offsetof(Core, wake), 0},
    {"on_pressure", T_OBJECT, offsetof(Core, on_pressure), 0},
    {"observer", T_OBJECT, offsetof(Core, observer), 0},
    {"on_edge", T_OBJECT, offsetof(Core, on_edge), 0},
    {NULL},
};

static PyType_Slot core_slots[] = {
    {Py_tp_new, core_new}, {Py_tp_dealloc, core_dealloc},
    {Py_tp_methods, core_methods}, {Py_tp_members, core_members}, {0},
};

/* ---- Span ---- */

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
    return as_bool(outcome > 0 ? enter(span, track, mark) : outcome);
}

static PyObject *span_leave(Span *span, PyObject *const *args, Py_ssize_t count) {
    Mark mark;
    return parse_mark(args, count, &mark) < 0 ? NULL : as_bool(leave(span, mark));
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

static PyType_Slot span_slots[] = {
    {Py_tp_new, span_new}, {Py_tp_dealloc, span_dealloc}, {Py_tp_call, span_call},
    {Py_tp_methods, span_methods}, {Py_tp_members, span_members}, {0},
};

/* Stands for __enter__ or __exit__, and binds each span once. Making and freeing two bound
 * methods would be a fifth of what a `with` block costs. */
typedef struct {
    PyObject_HEAD
    PyObject *method;
    int slot;
} BoundOnce;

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

static PyType_Slot bound_once_slots[] = {{Py_tp_descr_get, bound_once_get}, {0}};

static int bind_once(PyObject *type, const char *name, int slot) {
    BoundOnce *stand_in = (BoundOnce *)PyType_GenericAlloc((PyTypeObject *)type, 0);
    if (!stand_in) return 0;
    stand_in->slot = slot;
    stand_in->method = PyObject_GetAttrString(SpanType, name); /* kept for good, as the type is */
    int is_done = stand_in->method && PyObject_SetAttrString(SpanType, name, (PyObject *)stand_in) == 0;
    Py_DECREF(stand_in);
    return is_done;
}

/* ---- Probe: a timed stand-in for a function, which adds no frame to a traceback ---- */

/* Calls without a tuple and a dict of the arguments. It is in the stable ABI from 3.12 on, and
 * 3.11 has it just the same, so it is looked up when the module loads. */
static Vectorcall call_with_vector;
#define HAVE_VECTORCALL (1UL << 11)
#define COUNT_OF(count) ((count) & ~((size_t)1 << (8 * sizeof(size_t) - 1)))

/* 1 if the span was entered, 0 if the call is not timed. `first` may be NULL. */
static int probe_enter(Probe *probe, PyObject *first, Mark *mark) {
    Track *track;
    int outcome = ready(probe->span->core, probe->span->blocked_by, &track);
    if (outcome <= 0) return outcome;
    *mark = (Mark){probe->enter_op, 0, 0};
    if (first && is_set(probe->describe)) {
        PyObject *value = call_with_vector ? call_with_vector(probe->describe, &first, 1, NULL)
                                           : PyObject_CallFunctionObjArgs(probe->describe, first, NULL);
        if (!value) return -1;
        mark->value = PyLong_AsLongLong(value);
        Py_DECREF(value);
        if (mark->value == -1 && PyErr_Occurred()) return -1;
    }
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

/* ---- Module ---- */

#define FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)
static PyType_Spec specs[] = {
    {"stepwatch._recorder._hot.Core", sizeof(Core), 0, FLAGS, core_slots},
    {"stepwatch._recorder._hot.Span", sizeof(Span), 0, Py_TPFLAGS_DEFAULT, span_slots},
    /* As a method descriptor, a probe is called without a bound method being made for it. */
    {"stepwatch._recorder._hot.Probe", sizeof(Probe), 0, FLAGS | Py_TPFLAGS_METHOD_DESCRIPTOR | HAVE_VECTORCALL, probe_slots},
    {"stepwatch._recorder._hot.BoundOnce", sizeof(BoundOnce), 0, FLAGS, bound_once_slots},
};

static PyObject *identify(PyObject *module, PyObject *const *args, Py_ssize_t count) {
    if (count != 3) return PyErr_Format(PyExc_TypeError, "identify() takes three arguments");
    PyObject *low = PyObject_CallNoArgs(args[0]);
    if (!low) return NULL;
    PyObject *high = PyObject_GetAttr(args[2], args[1]);
    if (!high) PyErr_Clear();
    long long identity = (long long)((uintptr_t)args[2] & 0xFFFFFFFF) << 2 | (high != Py_False) << 1 | (low == Py_True);
    Py_DECREF(low);
    Py_XDECREF(high);
    return PyLong_FromLongLong(identity);
}

#define MAX_FRAMES 128

static PyObject *stack_of(PyObject *frame) {
    PyObject *stack = PyList_New(0);
    Py_INCREF(frame);
    while (stack && frame && frame != Py_None && PyList_Size(stack) < MAX_FRAMES) {
        PyObject *code = PyObject_GetAttrString(frame, "f_code");
        PyObject *line = code ? PyObject_GetAttrString(frame, "f_lineno") : NULL;
        if (line == Py_None) {
            PyObject *offset = PyObject_GetAttrString(frame, "f_lasti");
            Py_DECREF(line);
            line = offset ? PyNumber_Invert(offset) : NULL;
            Py_XDECREF(offset);
        }
        PyObject *globals = line ? PyObject_GetAttrString(frame, "f_globals") : NULL;
        PyObject *entry = globals ? PyTuple_Pack(3, code, line, globals) : NULL;
        PyObject *back = entry && PyList_Append(stack, entry) == 0 ? PyObject_GetAttrString(frame, "f_back") : NULL;
        Py_XDECREF(code);
        Py_XDECREF(line);
        Py_XDECREF(globals);
        Py_XDECREF(entry);
        Py_DECREF(frame);
        frame = back;
    }
    if (!frame) Py_CLEAR(stack);
    Py_XDECREF(frame);
    return stack;
}

/* No Python code runs in here, so no other thread moves, or sees that collection is off. */
static PyObject *stacks_of(PyObject *module, PyObject *threads) {
    int was_collecting = PyGC_Disable();
    PyObject *current_frames = PySys_GetObject("_current_frames");
    PyObject *frames = current_frames ? PyObject_CallNoArgs(current_frames) : PyDict_New();
    Py_ssize_t count = frames ? PyList_Size(threads) : -1;
    PyObject *stacks = count >= 0 ? PyList_New(count) : NULL;
    for (Py_ssize_t i = 0; stacks && i < count; i++) {
        PyObject *frame = PyDict_GetItem(frames, PyList_GetItem(threads, i));
        PyObject *stack = stack_of(frame ? frame : Py_None);
        if (!stack || PyList_SetItem(stacks, i, stack) < 0) Py_CLEAR(stacks);
    }
    Py_XDECREF(frames);
    if (was_collecting) PyGC_Enable();
    return stacks;
}

static PyMethodDef functions[] = {
    METHOD("identify", identify, METH_FASTCALL, NULL), METHOD("stacks_of", stacks_of, METH_O, NULL), {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_hot", NULL, -1, functions};

static PyObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, (PyTypeObject *)type) < 0) Py_CLEAR(type);
    return type;
}

PyMODINIT_FUNC PyInit__hot(void) {
#ifndef _WIN32
    call_with_vector = (Vectorcall)dlsym(RTLD_DEFAULT, "PyObject_Vectorcall");
#endif
    PyObject *binder;
    PyObject *types = PyImport_ImportModule("types");
    MethodType = types ? PyObject_GetAttrString(types, "MethodType") : NULL;
    Py_XDECREF(types);
    PyObject *module = MethodType ? PyModule_Create(&definition) : NULL;
    if (module && !((CoreType = add_type(module, &specs[0])) && (SpanType = add_type(module, &specs[1])) &&
                    add_type(module, &specs[2]) && (binder = add_type(module, &specs[3])) &&
                    bind_once(binder, "__enter__", 0) && bind_once(binder, "__exit__", 1)))
        Py_CLEAR(module);
    return module;
}
