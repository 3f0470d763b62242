/* Calls: their arguments, passing them on, and keeping their errors. */
#include "call.h"

/* Borrowed. NULL, with no error set, if the call has no such argument. */
PyObject *positional_at(Arguments *given, Py_ssize_t at) {
    if (at < 0 || at >= given->count) return NULL;
    return given->positional ? PyTuple_GetItem(given->positional, at) : given->vector[at];
}

PyObject *keyword_named(Arguments *given, PyObject *name) {
    if (!given->keywords) return NULL;
    if (given->positional) return PyDict_GetItem(given->keywords, name);
    for (Py_ssize_t i = 0, count = PyTuple_Size(given->keywords); i < count; i++)
        if (!PyUnicode_Compare(PyTuple_GetItem(given->keywords, i), name)) return given->vector[given->count + i];
    return NULL;
}

/* Calls without a tuple and a dict of the arguments. It is in the stable ABI from 3.12 on, and
 * 3.11 has it just the same, so it is looked up when the module loads. */
Vectorcall call_with_vector;

PyObject *call_with(PyObject *callable, Arguments *given) {
    if (given->positional) return PyObject_Call(callable, given->positional, given->keywords);
    return call_with_vector(callable, given->vector, (size_t)given->count, given->keywords);
}

Error take_error(void) {
    Error error;
    PyErr_Fetch(&error.type, &error.value, &error.traceback);
    return error;
}

/* After a call that failed: its error stands, unless one has come since, such as a Ctrl-C. */
PyObject *put_back(Error error) {
    if (!PyErr_Occurred()) return PyErr_Restore(error.type, error.value, error.traceback), NULL;
    Py_XDECREF(error.type);
    Py_XDECREF(error.value);
    Py_XDECREF(error.traceback);
    return NULL;
}
