/* Memo: gives a call's mark without running Python, once its place in the code has been described. */
#include "memo.h"

PyObject *MemoType;
static PyObject *F_BACK, *F_LASTI, *TRAINING, *SHAPE;

static uint64_t mixed_with_identity(uint64_t key, PyObject *owned) {
    Py_XDECREF(owned);
    return mixed(key, (uintptr_t)owned);
}

uint64_t key_of_place(Core *core, int frames, PyObject *subject) {
    uint64_t key = mixed(mixed(1, (uint64_t)core->memo_epoch), thread_key());
    if (subject) key = mixed(mixed(key, (uintptr_t)subject), (uintptr_t)Py_TYPE(subject));
    PyObject *frame = frames > 0 ? Py_XNewRef((PyObject *)PyEval_GetFrame()) : NULL;
    while (frames-- && is_set(frame) && !PyErr_Occurred()) {
        key = mixed_with_identity(key, (PyObject *)PyFrame_GetCode((PyFrameObject *)frame));
        PyObject *offset = PyObject_GetAttr(frame, F_LASTI), *callee = frame;
        if (offset) key = mixed(key, (uint64_t)PyLong_AsLong(offset));
        frame = offset && frames ? PyObject_GetAttr(callee, F_BACK) : NULL;
        Py_XDECREF(offset);
        Py_DECREF(callee);
    }
    Py_XDECREF(frame);
    return key;
}

/* Never 0, which marks an empty slot. It may leave an error set. */
static uint64_t key_of(Memo *memo, Arguments *given) {
    PyObject *subject = memo->by_subject ? positional_at(given, 0) : NULL;
    uint64_t key = key_of_place(memo->core, memo->frames, subject);
    if (subject && is_set(memo->grad_enabled) && !PyErr_Occurred()) {
        key = mixed_with_identity(key, PyObject_CallNoArgs(memo->grad_enabled));
        if (!PyErr_Occurred()) key = mixed_with_identity(key, PyObject_GetAttr(subject, TRAINING));
    }
    return key | 1;
}

static int64_t length_at(PyObject *shape, Py_ssize_t axis) {
    PyObject *length = axis < PyTuple_Size(shape) ? PyTuple_GetItem(shape, axis) : NULL;
    return length && PyLong_CheckExact(length) ? PyLong_AsLongLong(length) : 0;
}

/* 1 and the mark, or 0 if `describe` must be asked. It leaves no error set. */
int recall(Memo *memo, Arguments *given, uint64_t *key, Mark *mark) {
    *key = key_of(memo, given);
    Slot slot = memo->slots[(*key >> 1) % MEMO_SLOTS];
    if (PyErr_Occurred()) return PyErr_Clear(), *key = 0, 0;
    if (slot.key != *key || (slot.counts_down && memo->core->countdown <= 0)) return 0;
    mark->subject = 0, mark->value = slot.value;
    if (slot.argument) {
        PyObject *input = PyLong_Check(slot.argument) ? positional_at(given, PyLong_AsSsize_t(slot.argument))
                                                      : keyword_named(given, slot.argument);
        PyObject *shape = input && (PyObject *)Py_TYPE(input) == memo->tensor ? PyObject_GetAttr(input, SHAPE) : NULL;
        int64_t rows = shape && PyTuple_Check(shape) ? length_at(shape, 0) : 0, columns = rows ? length_at(shape, 1) : 0;
        Py_XDECREF(shape);
        if (rows <= 0 || PyErr_Occurred()) return PyErr_Clear(), 0;
        mark->subject = (uint32_t)rows;
        if (columns <= MOST_COLUMNS) mark->value |= columns << COLUMNS_SHIFT;
    }
    memo->core->countdown -= slot.counts_down;
    return 1;
}

static int remember(Memo *memo, uint64_t key, PyObject *repeat) {
    long long value;
    PyObject *argument;
    int counts_down;
    if (!PyArg_ParseTuple(repeat, "LOp", &value, &argument, &counts_down)) return -1;
    Slot *slot = &memo->slots[(key >> 1) % MEMO_SLOTS];
    PyObject *replaced = slot->argument;
    *slot = (Slot){key, value, is_set(argument) ? Py_NewRef(argument) : NULL, counts_down};
    Py_XDECREF(replaced);
    return 0;
}

static PyObject *memo_call(Memo *memo, PyObject *args, PyObject *kwargs) {
    Arguments given = {NULL, PyTuple_Size(args), args, kwargs};
    uint64_t key;
    Mark mark;
    if (recall(memo, &given, &key, &mark)) return Py_BuildValue("kL", (unsigned long)mark.subject, (long long)mark.value);
    PyObject *frame = (PyObject *)PyEval_GetFrame(), *subject, *value, *repeat, *answer = NULL;
    PyObject *keywords = kwargs ? Py_NewRef(kwargs) : PyDict_New();
    PyObject *told = keywords ? PyObject_CallFunctionObjArgs(memo->describe, frame ? frame : Py_None, args, keywords, NULL) : NULL;
    if (told && PyArg_ParseTuple(told, "OOO", &subject, &value, &repeat) &&
        !(key && is_set(repeat) && remember(memo, key, repeat) < 0))
        answer = PyTuple_Pack(2, subject, value);
    Py_XDECREF(keywords);
    Py_XDECREF(told);
    return answer;
}

static PyObject *memo_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *core, *describe, *grad_enabled, *tensor;
    int frames, by_subject;
    if (!PyArg_ParseTuple(args, "O!OipOO", CoreType, &core, &describe, &frames, &by_subject, &grad_enabled, &tensor))
        return NULL;
    Memo *memo = (Memo *)PyType_GenericAlloc(type, 0);
    if (!memo) return NULL;
    memo->core = (Core *)Py_NewRef(core), memo->describe = Py_NewRef(describe);
    memo->grad_enabled = Py_NewRef(grad_enabled), memo->tensor = Py_NewRef(tensor);
    memo->frames = frames, memo->by_subject = by_subject;
    return (PyObject *)memo;
}

static void memo_dealloc(Memo *memo) {
    for (int i = 0; i < MEMO_SLOTS; i++) Py_XDECREF(memo->slots[i].argument);
    Py_DECREF(memo->core);
    Py_DECREF(memo->describe);
    Py_DECREF(memo->grad_enabled);
    Py_DECREF(memo->tensor);
    release((PyObject *)memo);
}

int intern_memo_names(void) {
    return (F_BACK = PyUnicode_InternFromString("f_back")) && (F_LASTI = PyUnicode_InternFromString("f_lasti")) &&
           (TRAINING = PyUnicode_InternFromString("training")) && (SHAPE = PyUnicode_InternFromString("shape"));
}

PyType_Slot memo_slots[] = {
    {Py_tp_new, memo_new}, {Py_tp_dealloc, memo_dealloc}, {Py_tp_call, memo_call}, {0},
};
