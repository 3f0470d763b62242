/* The type Replayer. */
#pragma once
#include "call.h"
#include "core.h"

enum { ENTERS, LEAVES, MARKS };
enum { BEGIN, END, FAIL, CALLBACKS };
enum { MOST_MOVES = 8, REPLAYS = 8 };

typedef struct {
    int kind;
    Span *span; /* NULL for a mark */
    Mark mark;
} Move;

/* What an advice did for one call. It owns its spans and callbacks. */
typedef struct Replay {
    uint64_t key;
    int repeats_left, is_invalid, counts_down;
    int count, before; /* its moves, and how many of them come before the call */
    PyObject *callbacks[CALLBACKS];
    Move moves[MOST_MOVES];
} Replay;

typedef struct {
    PyObject_HEAD
    Core *core;
    PyObject *advice;
    int frames, by_subject;
    unsigned next;
    Replay replays[REPLAYS];
} Replayer;

extern PyObject *ReplayerType;
extern PyType_Slot replayer_slots[];

/* 1 and the function's result, which is NULL on an error; or 0 if the advice must be asked. */
int repeat_replay(Replayer *replayer, PyObject *function, Arguments *given, uint64_t *key, PyObject **result);

/* Between these two, the thread's moves join the replay, which may be NULL. */
void start_learning(Core *core, Replay *replay);
void stop_learning(Core *core, Replay *replay);
/* Returns the move's outcome, as it was given. */
int learn_move(Core *core, int outcome, Move move);
/* Takes the replay over, and keeps it if the advice has asked for that. */
void keep_replay(Replayer *replayer, Replay *replay);

PyObject *core_repeat(Core *core, PyObject *args, PyObject *kwargs);
