/* Replayer: notes the records that an advice makes around one call, and repeats them for like calls. */
#include "replay.h"
#include "memo.h"

enum { REPEATS = 255 }; /* after which the advice is asked again, and checks all else */

PyObject *ReplayerType;

static Replay copy_of(const Replay *replay) {
    for (int i = 0; i < CALLBACKS; i++) Py_XINCREF(replay->callbacks[i]);
    for (int i = 0; i < replay->count; i++) Py_XINCREF((PyObject *)replay->moves[i].span);
    return *replay;
}

static void let_go(Replay *replay) {
    for (int i = 0; i < CALLBACKS; i++) Py_XDECREF(replay->callbacks[i]);
    for (int i = 0; i < replay->count; i++) Py_XDECREF((PyObject *)replay->moves[i].span);
}

static void replace(Replay *slot, Replay replay) {
    Replay old = *slot;
    *slot = replay;
    let_go(&old);
}

static Replay *being_learnt(Core *core) { return core->learning_thread == thread_key() ? core->learning : NULL; }

void start_learning(Core *core, Replay *replay) {
    Replay *outer = being_learnt(core);
    if (outer) outer->is_invalid = 1;
    if (replay && core->learning) replay->is_invalid = 1;
    else if (replay) core->learning = replay, core->learning_thread = thread_key();
}

void stop_learning(Core *core, Replay *replay) {
    if (core->learning == replay) core->learning = NULL;
}

int learn_move(Core *core, int outcome, Move move) {
    Replay *replay = outcome > 0 ? being_learnt(core) : NULL;
    if (replay && replay->count == MOST_MOVES) {
        replay->is_invalid = 1;
    } else if (replay) {
        Py_XINCREF((PyObject *)move.span);
        replay->moves[replay->count++] = move;
    }
    return outcome;
}

PyObject *core_repeat(Core *core, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"begin", "end", "fail", "counts_down", NULL};
    PyObject *given[CALLBACKS] = {NULL};
    int counts_down = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "|$OOOp", names, &given[BEGIN], &given[END], &given[FAIL], &counts_down))
        return NULL;
    Replay *replay = core->state == ON ? being_learnt(core) : NULL;
    if (!replay || replay->repeats_left) Py_RETURN_NONE;
    replay->repeats_left = REPEATS, replay->counts_down = counts_down;
    for (int i = 0; i < CALLBACKS; i++) replay->callbacks[i] = is_set(given[i]) ? Py_NewRef(given[i]) : NULL;
    Py_RETURN_NONE;
}

/* The next replay with this key, from a slot on. */
static Replay *find(Replayer *replayer, uint64_t key, Replay *from) {
    for (; key && from < replayer->replays + REPLAYS; from++)
        if (from->key == key) return from;
    return NULL;
}

/* Two may share a key, so that an epoch's short last batch doesn't displace the usual one's. */
void keep_replay(Replayer *replayer, Replay *replay) {
    if (!replay->key || !replay->repeats_left || replay->is_invalid) {
        let_go(replay);
        return;
    }
    Replay *first = find(replayer, replay->key, replayer->replays);
    Replay *second = first ? find(replayer, replay->key, first + 1) : NULL;
    Replay *slot = first && !first->repeats_left ? first : second;
    replace(slot ? slot : &replayer->replays[replayer->next++ % REPLAYS], *replay);
}

/* 0 where nothing may be repeated. */
static uint64_t key_of(Replayer *replayer, Arguments *given) {
    Track *track = replayer->core->state == ON ? known_track(replayer->core) : NULL;
    if (!track) return 0;
    Frame top = track->stack[track->depth];
    uint64_t key = key_of_place(replayer->core, replayer->frames, replayer->by_subject ? positional_at(given, 0) : NULL);
    return PyErr_Occurred() ? PyErr_Clear(), 0 : mixed(mixed(key, top.node), top.bits) | 1;
}

/* Takes over what a callback returned: 1 if that is True, 0 if not, or -1 on an error that is not forgiven. */
static int is_true(Core *core, PyObject *answer) {
    Py_XDECREF(answer);
    return answer ? answer == Py_True : forgive(core);
}

static int make_moves(Core *core, Move *move, Move *end) {
    for (; move < end; move++) {
        Track *track;
        int outcome = move->kind == ENTERS ? ready(core, move->span->blocked_by, &track) : 0;
        if (outcome > 0) outcome = enter(move->span, track, move->mark);
        else if (move->kind == LEAVES) outcome = leave(move->span, move->mark);
        else if (move->kind == MARKS) outcome = mark_in_place(core, move->mark);
        if (outcome < 0) return -1;
    }
    return 0;
}

/* With an error set: leaves the spans that were entered before the call. */
static void give_up(Core *core, Replay *replay) {
    Error error = take_error();
    for (int i = replay->before; i-- && !PyErr_Occurred();)
        if (replay->moves[i].kind == ENTERS) leave(replay->moves[i].span, PLAIN);
    if (replay->callbacks[FAIL] && !PyErr_Occurred()) is_true(core, PyObject_CallNoArgs(replay->callbacks[FAIL]));
    put_back(error);
}

/* 1 if the moves after the call were the replay's, 0 if its callback made others, -1 on an error. */
static int finish(Core *core, Replay *replay, PyObject *result) {
    PyObject *end = replay->callbacks[END];
    int is_unlike = end ? is_true(core, PyObject_CallFunctionObjArgs(end, result, NULL)) : 0;
    if (is_unlike) return is_unlike < 0 ? -1 : 0;
    return make_moves(core, replay->moves + replay->before, replay->moves + replay->count) < 0 ? -1 : 1;
}

static int repeat(Core *core, Replay *kept, PyObject *function, Arguments *given, PyObject **result, int64_t since) {
    if (kept->counts_down && core->countdown <= 0) kept->repeats_left = 0;
    if (!kept->repeats_left) return 0;
    kept->repeats_left--;
    Replay replay = copy_of(kept); /* the call may come here again, and replace it */
    int fits = replay.callbacks[BEGIN] ? is_true(core, call_with(replay.callbacks[BEGIN], given)) : 1;
    *result = NULL;
    if (fits > 0) {
        core->countdown -= replay.counts_down;
        fits = make_moves(core, replay.moves, replay.moves + replay.before) < 0 ? -1 : 1;
    }
    core->cost_ns += uncounted_ns(core) - since;
    if (fits > 0 && (*result = call_with(function, given))) {
        since = uncounted_ns(core);
        int was_alike = finish(core, &replay, *result);
        if (was_alike <= 0) kept->repeats_left = 0;
        if (was_alike < 0) Py_CLEAR(*result);
        core->cost_ns += uncounted_ns(core) - since;
    }
    if (fits && !*result) give_up(core, &replay);
    let_go(&replay);
    return fits != 0;
}

int repeat_replay(Replayer *replayer, PyObject *function, Arguments *given, uint64_t *key, PyObject **result) {
    int64_t since = uncounted_ns(replayer->core);
    *key = key_of(replayer, given);
    for (Replay *kept = replayer->replays; (kept = find(replayer, *key, kept)); kept++)
        if (repeat(replayer->core, kept, function, given, result, since)) return 1;
    return 0;
}

static PyObject *replayer_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    static char *names[] = {"", "", "frames", "by_subject", NULL};
    PyObject *core, *advice;
    int frames = 0, by_subject = 0;
    if (!PyArg_ParseTupleAndKeywords(args, kwargs, "O!O|$ip", names, CoreType, &core, &advice, &frames, &by_subject)) return NULL;
    Replayer *replayer = (Replayer *)PyType_GenericAlloc(type, 0);
    if (!replayer) return NULL;
    replayer->core = (Core *)Py_NewRef(core), replayer->advice = Py_NewRef(advice);
    replayer->frames = frames, replayer->by_subject = by_subject;
    return (PyObject *)replayer;
}

static int replayer_traverse(Replayer *replayer, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE((PyObject *)replayer));
    Py_VISIT(replayer->advice);
    for (int i = 0; i < REPLAYS * CALLBACKS; i++) Py_VISIT(replayer->replays[i / CALLBACKS].callbacks[i % CALLBACKS]);
    return 0;
}

static int replayer_clear(Replayer *replayer) {
    for (int i = 0; i < REPLAYS; i++) replace(&replayer->replays[i], (Replay){0});
    return 0;
}

static void replayer_dealloc(Replayer *replayer) {
    PyObject_GC_UnTrack(replayer);
    replayer_clear(replayer);
    PyObject *held[] = {(PyObject *)replayer->core, replayer->advice, (PyObject *)Py_TYPE((PyObject *)replayer)};
    PyObject_GC_Del(replayer);
    for (size_t i = 0; i < sizeof held / sizeof *held; i++) Py_XDECREF(held[i]);
}

static PyObject *replayer_call(Replayer *replayer, PyObject *args, PyObject *kwargs) {
    return PyObject_Call(replayer->advice, args, kwargs);
}

PyType_Slot replayer_slots[] = {
    {Py_tp_new, replayer_new}, {Py_tp_dealloc, replayer_dealloc}, {Py_tp_traverse, replayer_traverse},
    {Py_tp_clear, replayer_clear}, {Py_tp_call, replayer_call}, {0},
};
