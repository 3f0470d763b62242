/* The module stepwatch._recorder._hot. */
#include "loader.h"
#include "memo.h"
#include "outline.h"
#include "probe.h"
#include "replay.h"
#include "stacks.h"

#define FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)
static PyType_Spec specs[] = {
    {"stepwatch._recorder._hot.Core", sizeof(Core), 0, FLAGS, core_slots},
    {"stepwatch._recorder._hot.Span", sizeof(Span), 0, Py_TPFLAGS_DEFAULT, span_slots},
    /* As a method descriptor, a probe is called without a bound method being made for it. */
    {"stepwatch._recorder._hot.Probe", sizeof(Probe), 0,
     FLAGS | Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_HAVE_GC | HAVE_VECTORCALL, probe_slots},
    {"stepwatch._recorder._hot.BoundOnce", sizeof(BoundOnce), 0, FLAGS, bound_once_slots},
    {"stepwatch._recorder._hot.Memo", sizeof(Memo), 0, FLAGS, memo_slots},
    {"stepwatch._recorder._hot.FastPath", sizeof(FastPath), 0, FLAGS, fast_path_slots},
    {"stepwatch._recorder._hot.Replayer", sizeof(Replayer), 0, FLAGS | Py_TPFLAGS_HAVE_GC, replayer_slots},
    {"stepwatch._recorder._hot.OutlineCache", sizeof(OutlineCache), 0, FLAGS, outline_cache_slots},
};

static PyMethodDef functions[] = {
    METHOD("stacks_of", stacks_of, METH_O, NULL),
    METHOD("sample_stacks", sample_stacks, METH_VARARGS, NULL),
    METHOD("advise", advise, METH_VARARGS, NULL),
    {NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_hot", NULL, -1, functions};

static PyObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, (PyTypeObject *)type) < 0) Py_CLEAR(type);
    return type;
}

static PyObject *imported(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *found = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return found;
}

PyMODINIT_FUNC PyInit__hot(void) {
    call_with_vector = (Vectorcall)exported("PyObject_Vectorcall");
    if (!((MethodType = imported("types", "MethodType")) && (GeneratorType = imported("types", "GeneratorType")) &&
          (CallFailed = imported("stepwatch._recorder.hot_types", "CallFailed")) && prepare_memos() &&
          intern_loader_names() && intern_stack_names()))
        return NULL;
    PyObject *module = PyModule_Create(&definition), *stand_in;
    if (module && !((CoreType = add_type(module, &specs[0])) && (SpanType = add_type(module, &specs[1])) &&
                    (ProbeType = add_type(module, &specs[2])) && (stand_in = add_type(module, &specs[3])) &&
                    (MemoType = add_type(module, &specs[4])) && (FastPathType = add_type(module, &specs[5])) &&
                    (ReplayerType = add_type(module, &specs[6])) && add_type(module, &specs[7]) &&
                    bind_once(stand_in, "__enter__", 0) && bind_once(stand_in, "__exit__", 1)))
        Py_CLEAR(module);
    return module;
}
