/* Where other threads are. */
#include "stacks.h"
#include "call.h"

enum { MAX_FRAMES = 128 };
static const double LEAD_S = 0.006, SAMPLING_INTERVAL_S = 0.000021, HALF_A_MICROSECOND = 5e-7;

static PyObject *F_BACK, *F_GLOBALS, *F_LASTI;

static PyObject *line_of(PyObject *frame) {
    int line = PyFrame_GetLineNumber((PyFrameObject *)frame);
    if (line >= 0) return PyLong_FromLong(line);
    PyObject *offset = PyObject_GetAttr(frame, F_LASTI), *inverted = offset ? PyNumber_Invert(offset) : NULL;
    Py_XDECREF(offset);
    return inverted;
}

static PyObject *stack_of(PyObject *frame) {
    PyObject *stack = PyList_New(0);
    Py_INCREF(frame);
    while (stack && frame && frame != Py_None && PyList_Size(stack) < MAX_FRAMES) {
        PyObject *code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame), *line = line_of(frame);
        PyObject *globals = line ? PyObject_GetAttr(frame, F_GLOBALS) : NULL;
        PyObject *entry = globals ? PyTuple_Pack(3, code, line, globals) : NULL;
        PyObject *back = entry && PyList_Append(stack, entry) == 0 ? PyObject_GetAttr(frame, F_BACK) : NULL;
        PyObject *held[] = {code, line, globals, entry, frame};
        for (size_t i = 0; i < sizeof held / sizeof *held; i++) Py_XDECREF(held[i]);
        frame = back;
    }
    if (!frame) Py_CLEAR(stack);
    Py_XDECREF(frame);
    return stack;
}

/* No Python code runs in here, so no other thread moves, or sees that collection is off. */
PyObject *stacks_of(PyObject *module, PyObject *threads) {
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

/* 1 if it was cut short, 0 if not, and -1 on an error. */
static int rest_for(PyObject *wait, double seconds) {
    PyObject *is_cut = seconds > 0 ? PyObject_CallFunction(wait, "Od", Py_True, seconds) : Py_NewRef(Py_False);
    Py_XDECREF(is_cut);
    return is_cut ? is_cut == Py_True : -1;
}

static double interval(void) {
    PyObject *get = PySys_GetObject("getswitchinterval"), *seconds = get ? PyObject_CallNoArgs(get) : NULL;
    double found = seconds ? PyFloat_AsDouble(seconds) : 0;
    Py_XDECREF(seconds);
    return PyErr_Clear(), found;
}

static void set_interval(double seconds) {
    PyObject *set = PySys_GetObject("setswitchinterval");
    /* It is cut to whole microseconds. */
    Py_XDECREF(set ? PyObject_CallFunction(set, "d", seconds + 1e-9) : NULL);
    PyErr_Clear();
}

static double seconds_until(int64_t time) { return (double)(time - real_now()) / 1e9; }

static int is_sampling(double seconds) {
    return seconds > SAMPLING_INTERVAL_S - HALF_A_MICROSECOND && seconds < SAMPLING_INTERVAL_S + HALF_A_MICROSECOND;
}

/* The sample, None if the wait was cut short, or NULL on an error. */
static PyObject *sample_after(double rest, Core *core, PyObject *wait, PyObject *threads) {
    int64_t due = real_now() + (int64_t)(rest * 1e9);
    int is_cut = rest_for(wait, rest - LEAD_S);
    if (is_cut) return is_cut < 0 ? NULL : Py_NewRef(Py_None);
    double lead = seconds_until(due), usual = interval();
    if (!is_sampling(usual)) core->usual_interval_s = usual;
    if (usual > SAMPLING_INTERVAL_S) set_interval(SAMPLING_INTERVAL_S);
    is_cut = rest_for(wait, lead);
    PyObject *stacks = is_cut ? NULL : stacks_of(NULL, threads);
    Error error = take_error();
    int64_t time = now(core);
    if (is_sampling(interval())) set_interval(core->usual_interval_s);
    if (!stacks) return is_cut > 0 ? Py_NewRef(Py_None) : put_back(error);
    return Py_BuildValue("LNdO", (long long)time, stacks, -seconds_until(due), lead < LEAD_S / 4 ? Py_True : Py_False);
}

/* With no Python code between its waits, it holds the GIL only for the samples themselves. */
PyObject *sample_stacks(PyObject *module, PyObject *args) {
    PyObject *core, *wait, *rests, *threads;
    if (!PyArg_ParseTuple(args, "O!OO!O!", CoreType, &core, &wait, &PyList_Type, &rests, &PyList_Type, &threads)) return NULL;
    PyObject *samples = PyList_New(0);
    for (Py_ssize_t i = 0; samples && i < PyList_Size(rests); i++) {
        double rest = PyFloat_AsDouble(PyList_GetItem(rests, i));
        PyObject *sample = PyErr_Occurred() ? NULL : sample_after(rest, (Core *)core, wait, threads);
        int is_cut = sample == Py_None;
        if (!sample || (!is_cut && PyList_Append(samples, sample) < 0)) Py_CLEAR(samples);
        Py_XDECREF(sample);
        if (is_cut) break;
    }
    return samples;
}

int intern_stack_names(void) {
    return (F_BACK = PyUnicode_InternFromString("f_back")) && (F_GLOBALS = PyUnicode_InternFromString("f_globals")) &&
           (F_LASTI = PyUnicode_InternFromString("f_lasti"));
}
