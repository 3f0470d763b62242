/* Memo: gives a call's mark without running Python, once its place in the code has been described. */
#include "memo.h"

PyObject *MemoType;
static PyObject *F_BACK, *F_LASTI, *TRAINING, *SHAPE;

static uint64_t mixed_with_identity(uint64_t key, PyObject *owned) {
    Py_XDECREF(owned);
    return mixed(key, (uintptr_t)owned);
}

static int offset_by_attribute(PyObject *frame) {
    PyObject *offset = PyObject_GetAttr(frame, F_LASTI);
    int found = offset ? (int)PyLong_AsLong(offset) : -1;
    Py_XDECREF(offset);
    return found;
}

static PyObject *caller_by_attribute(PyObject *frame) { return PyObject_GetAttr(frame, F_BACK); }

/* Python's own functions take the place of these, where it has them. */
static int (*offset_in)(PyObject *frame) = offset_by_attribute;
static PyObject *(*caller_of)(PyObject *frame) = caller_by_attribute;

uint64_t key_of_place(Core *core, int frames, PyObject *subject) {
    uint64_t key = mixed(mixed(1, (uint64_t)core->memo_epoch), thread_key());
    if (subject) key = mixed(mixed(key, (uintptr_t)subject), (uintptr_t)Py_TYPE(subject));
    PyObject *frame = frames > 0 ? Py_XNewRef((PyObject *)PyEval_GetFrame()) : NULL;
    while (is_set(frame)) {
        PyObject *callee = frame;
        key = mixed_with_identity(key, (PyObject *)PyFrame_GetCode((PyFrameObject *)callee));
        key = mixed(key, (uint64_t)offset_in(callee));
        frame = --frames ? caller_of(callee) : NULL;
        Py_DECREF(callee);
    }
    Py_XDECREF(frame);
    return key;
}

/* Never 0, which marks an empty slot. It may leave an error set. */
static uint64_t key_of(Memo *memo, Arguments *given) {
    PyObject *subject = memo->by_subject ? positional_at(given, 0) : NULL;
    uint64_t key = key_of_place(memo->core, memo->frames, subject);
    if (subject && memo->grad_enabled && !PyErr_Occurred()) {
        key = mixed_with_identity(key, PyObject_CallNoArgs(memo->grad_enabled));
        if (!PyErr_Occurred()) key = mixed_with_identity(key, PyObject_GetAttr(subject, TRAINING));
    }
    return key | 1;
}

static int64_t length_at(PyObject *shape, Py_ssize_t axis) {
    PyObject *length = axis < PyTuple_Size(shape) ? PyTuple_GetItem(shape, axis) : NULL;
    return length && PyLong_CheckExact(length) ? PyLong_AsLongLong(length) : 0;
}

static PyObject *shape_of(Memo *memo, PyObject *tensor) {
    PyObject *is_observed = PyObject_CallFunctionObjArgs(memo->is_observed, tensor, NULL);
    Py_XDECREF(is_observed);
    if (is_observed == Py_False) return PyObject_GetAttr(tensor, SHAPE);
    return is_observed ? PyObject_CallFunctionObjArgs(memo->shape_of, tensor, NULL) : NULL;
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
        PyObject *shape = input && (PyObject *)Py_TYPE(input) == memo->tensor ? shape_of(memo, input) : NULL;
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
    PyObject *core, *describe, *tensors = NULL;
    int frames, by_subject;
    if (!PyArg_ParseTuple(args, "O!Oip|O!", CoreType, &core, &describe, &frames, &by_subject, &PyTuple_Type, &tensors))
        return NULL;
    Memo *memo = (Memo *)PyType_GenericAlloc(type, 0);
    if (!memo) return NULL;
    memo->core = (Core *)Py_NewRef(core), memo->describe = Py_NewRef(describe), memo->tensors = Py_XNewRef(tensors);
    memo->frames = frames, memo->by_subject = by_subject;
    if (tensors && !PyArg_ParseTuple(tensors, "OOOO", &memo->grad_enabled, &memo->tensor, &memo->is_observed, &memo->shape_of))
        Py_CLEAR(memo);
    return (PyObject *)memo;
}

static void memo_dealloc(Memo *memo) {
    for (int i = 0; i < MEMO_SLOTS; i++) Py_XDECREF(memo->slots[i].argument);
    Py_DECREF(memo->core);
    Py_DECREF(memo->describe);
    Py_XDECREF(memo->tensors);
    release((PyObject *)memo);
}

int prepare_memos(void) {
    void *get_offset = exported("PyFrame_GetLasti"), *get_caller = exported("PyFrame_GetBack");
    if (get_offset) offset_in = (int (*)(PyObject *))get_offset;
    if (get_caller) caller_of = (PyObject * (*)(PyObject *)) get_caller;
    return (F_BACK = PyUnicode_InternFromString("f_back")) && (F_LASTI = PyUnicode_InternFromString("f_lasti")) &&
           (TRAINING = PyUnicode_InternFromString("training")) && (SHAPE = PyUnicode_InternFromString("shape"));
}

PyType_Slot memo_slots[] = {
    {Py_tp_new, memo_new}, {Py_tp_dealloc, memo_dealloc}, {Py_tp_call, memo_call}, {0},
};
