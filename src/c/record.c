/* Read the clock, move in the phase tree, append a record. */
#include "record.h"

/* Hands the error that is set to `on_fault`: 0, or -1 if one is still set. A Ctrl-C always is. */
int forgive(Core *core) {
    if (!is_set(core->on_fault) || !PyErr_ExceptionMatches(PyExc_Exception)) return -1;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    PyObject *result = PyObject_CallFunctionObjArgs(core->on_fault, error, NULL);
    PyObject *held[] = {type, error, traceback, result};
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) Py_XDECREF(held[i]);
    return result ? 0 : -1;
}

/* Takes over what a callback returned: 0, or -1 on an error that is not forgiven. */
static int after_callback(Core *core, PyObject *callback, PyObject *result) {
    Py_DECREF(callback);
    Py_XDECREF(result);
    return result ? 0 : forgive(core);
}

static int call_for_effect(Core *core, PyObject *callback) {
    Py_INCREF(callback);
    return after_callback(core, callback, PyObject_CallNoArgs(callback));
}

int64_t real_now(void) {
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

int64_t now(Core *core) {
    if (!is_set(core->clock)) return real_now();
    PyObject *reading = PyObject_CallNoArgs(core->clock);
    int64_t time = reading ? PyLong_AsLongLong(reading) : 0;
    Py_XDECREF(reading);
    if (PyErr_Occurred()) PyErr_WriteUnraisable(core->clock);
    return time;
}

static Track *track_of_thread(Core *core) {
    unsigned long thread = PyThread_get_thread_ident();
    for (int i = 0; i < core->track_count; i++)
        if (core->tracks[i]->thread == thread) return core->tracks[i];
    Track *track = core->track_count < MAX_TRACKS ? calloc(1, sizeof(Track)) : NULL;
    if (!track) return NULL;
    core->tracks[core->track_count++] = track;
    track->thread = thread;
    track->number = (uint16_t)core->track_count;
    return track;
}

static int role_of_thread(Core *core) {
    if (!is_set(core->is_helper)) return OWNER;
    PyObject *answer = PyObject_CallNoArgs(core->is_helper);
    if (!answer) PyErr_WriteUnraisable(core->is_helper);
    Py_XDECREF(answer);
    return answer == Py_True ? HELPER : OWNER;
}

/* Of the tracks with a shared span open, the one that moved last. */
static Track *helped_track(Core *core) {
    Track *found = NULL;
    for (int i = 0; i < core->track_count; i++) {
        Track *track = core->tracks[i];
        int shares = track->stack[track->depth].bits & core->shared_bits;
        if (shares && (!found || track->moved_at > found->moved_at)) found = track;
    }
    return found;
}

/* NULL, with no error set, for a thread beyond the limit and for a helper of nobody. */
Track *own_track(Core *core) {
    if (core->last_track && core->last_key == thread_key()) return core->last_track;
    Track *track = track_of_thread(core);
    if (track && track->role == UNASKED) track->role = role_of_thread(core);
    if (track && track->role == HELPER) return helped_track(core);
    core->last_key = thread_key();
    return core->last_track = track;
}

/* The same for a thread that has recorded on a track of its own. It makes none. */
Track *known_track(Core *core) {
    if (core->last_track && core->last_key == thread_key()) return core->last_track;
    unsigned long thread = PyThread_get_thread_ident();
    for (int i = 0; i < core->track_count; i++)
        if (core->tracks[i]->thread == thread && core->tracks[i]->role == OWNER) return core->tracks[i];
    return NULL;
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

int append(Core *core, int64_t time, uint16_t track, uint16_t node, Mark mark) {
    if (core->count == core->capacity) {
        if (!core->dropped++) core->dropped_at = now(core);
        return 0;
    }
    core->records[core->count++] = (Record){time, mark.value, mark.subject, node, track, (uint8_t)mark.op};
    return core->count == PRESSURE && is_set(core->on_pressure) ? call_for_effect(core, core->on_pressure) : 0;
}

int record(Core *core, Track *track, uint16_t left, Mark mark) {
    int64_t time = now(core);
    if (left) track->own[left] += time - track->moved_at;
    track->moved_at = time;
    return append(core, time, track->number, track->stack[track->depth].node, mark);
}

int observe(Core *core, Mark mark) {
    if (!is_set(core->observer)) return 0;
    PyObject *observer = core->observer;
    Py_INCREF(observer);
    int64_t began = real_now();
    PyObject *result = PyObject_CallFunction(observer, "lkL", mark.op, (unsigned long)mark.subject, (long long)mark.value);
    core->cost_ns += real_now() - began;
    return after_callback(core, observer, result);
}

/* 1 and the thread's track if a span with these blockers would be recorded, 0 if not. */
int ready(Core *core, unsigned blocked_by, Track **track) {
    int wakes = core->state == ARMED && is_set(core->wake) && !(blocked_by & WAKES_NO_RUN);
    if (wakes && call_for_effect(core, core->wake) < 0) return -1;
    if (core->state != ON || !(*track = own_track(core))) return 0;
    return !((*track)->stack[(*track)->depth].bits & blocked_by);
}

static int tell_of_edge(Span *span, PyObject *enters) {
    PyObject *listener = span->core->on_edge;
    if (!is_set(listener)) return 1;
    Py_INCREF(listener);
    PyObject *result = PyObject_CallFunction(listener, "iO", (int)span->name, enters);
    return after_callback(span->core, listener, result) < 0 ? -1 : 1;
}

int enter(Span *span, Track *track, Mark mark) {
    Core *core = span->core;
    if (observe(core, mark) < 0) return -1;
    core->seen |= span->bit;
    uint16_t left = track->stack[track->depth].node;
    if (track->depth == MAX_DEPTH) track->too_deep++;
    else push(core, track, (uint16_t)span->name, span->bit);
    return record(core, track, left, mark) < 0 ? -1 : tell_of_edge(span, Py_True);
}

int leave(Span *span, Mark mark) {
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

int mark_in_place(Core *core, Mark mark) {
    Track *track;
    int outcome = ready(core, 0, &track);
    if (outcome <= 0) return outcome;
    return observe(core, mark) < 0 || record(core, track, track->stack[track->depth].node, mark) < 0 ? -1 : 1;
}

int parse_mark(PyObject *const *args, Py_ssize_t count, Mark *mark) {
    *mark = PLAIN;
    if (count > 0) mark->op = PyLong_AsLong(args[0]);
    if (count > 1 && !PyErr_Occurred()) mark->subject = (uint32_t)PyLong_AsUnsignedLongMask(args[1]);
    if (count > 2 && !PyErr_Occurred()) mark->value = PyLong_AsLongLong(args[2]);
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *as_bool(int outcome) { return outcome < 0 ? NULL : PyBool_FromLong(outcome); }
