/* The type Memo. */
#pragma once
#include "call.h"
#include "core.h"

enum { MEMO_SLOTS = 4096, COLUMNS_SHIFT = 46, MOST_COLUMNS = (1 << 17) - 1 };

typedef struct {
    uint64_t key;
    int64_t value;
    PyObject *argument; /* the position or keyword of the tensor whose shape is recorded, or NULL */
    int counts_down;
} Slot;

typedef struct {
    PyObject_HEAD
    Core *core;
    PyObject *describe, *tensors;
    PyObject *grad_enabled, *tensor, *is_observed, *shape_of; /* the items of `tensors`, or NULL */
    int frames, by_subject;
    Slot slots[MEMO_SLOTS];
} Memo;

extern PyObject *MemoType;
extern PyType_Slot memo_slots[];

static inline uint64_t mixed(uint64_t key, uint64_t part) {
    key = (key ^ part) * 0x9E3779B97F4A7C15u;
    return key ^ key >> 32;
}

/* Of this thread, the places in its innermost frames, and a subject or NULL. It may leave an error set. */
uint64_t key_of_place(Core *core, int frames, PyObject *subject);
int recall(Memo *memo, Arguments *given, uint64_t *key, Mark *mark);
int prepare_memos(void);
