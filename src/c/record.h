/* The recorder's state, and the moves that append to it. An int result is -1 on an error. */
#pragma once
#include "common.h"

enum { OFF, ON, ARMED };
enum { UNASKED, OWNER, HELPER }; /* a helper records on the track of the thread that it works for */
enum { MAX_DEPTH = 64, MAX_NODES = 8192, MAX_NAMES = 4096, MAX_TRACKS = 1024 };
enum { WAKES_NO_RUN = 1 << 30 };      /* among a span's blockers */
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
    int depth, too_deep, role;
    int64_t moved_at;
    Frame stack[MAX_DEPTH + 1]; /* stack[0] is the root */
    int64_t own[MAX_NODES];
} Track;

typedef struct {
    PyObject_HEAD
    int state, every_step, taking, node_count, track_count;
    unsigned seen, shared_bits, probed;
    Py_ssize_t count, capacity, countdown, memo_epoch;
    int64_t dropped, dropped_at, cost_ns;
    double usual_interval_s;
    struct Replay *learning; /* of the advice that is running on `learning_thread`, or NULL */
    unsigned long learning_thread;
    Record *records, *spare;
    Track *last_track;
    unsigned long last_key;
    PyObject *clock, *spans, *make_span, *decorate, *wake, *on_pressure, *observer, *on_edge, *is_helper, *on_fault;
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

static const Mark PLAIN = {0, 0, 0};

/* Tells threads apart. After a tensor operation the caches are cold, and a call into the
 * interpreter and on into libc would be a quarter of a span's cost. */
static inline unsigned long thread_key(void) {
#if defined(__linux__) && defined(__x86_64__) && defined(__GNUC__)
    unsigned long control_block;
    __asm__("mov %%fs:0, %0" : "=r"(control_block));
    return control_block;
#else
    return PyThread_get_thread_ident();
#endif
}

int forgive(Core *core);
int64_t real_now(void);
/* A clock that stands still for the time that is already counted as our cost. */
static inline int64_t uncounted_ns(Core *core) { return real_now() - core->cost_ns; }
int64_t now(Core *core);
Track *own_track(Core *core);
Track *known_track(Core *core);
int append(Core *core, int64_t time, uint16_t track, uint16_t node, Mark mark);
int record(Core *core, Track *track, uint16_t left, Mark mark);
int observe(Core *core, Mark mark);
int ready(Core *core, unsigned blocked_by, Track **track);
int enter(Span *span, Track *track, Mark mark);
int leave(Span *span, Mark mark);
int mark_in_place(Core *core, Mark mark);
int parse_mark(PyObject *const *args, Py_ssize_t count, Mark *mark);
PyObject *as_bool(int outcome);
