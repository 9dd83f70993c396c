/* shardloss._native: calls the library with the GIL released. _native.pyi describes it. */
#include "arguments.h"

#include <string.h>
#include <sys/mman.h>

#define CAPSULE "shardloss_context"

/* A callback's exception stays set, and is raised when the library returns. */
static shardloss_status call_back(PyObject *peers, const char *method, const char *format, ...) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred()) {
        va_list values;
        va_start(values, format);
        PyObject *tuple = Py_VaBuildValue(format, values);
        va_end(values);
        PyObject *function = tuple ? PyObject_GetAttrString(peers, method) : NULL;
        Py_XDECREF(function ? PyObject_CallObject(function, tuple) : NULL);
        Py_XDECREF(function);
        Py_XDECREF(tuple);
    }
    shardloss_status status = SHARDLOSS_OK;
    if (PyErr_Occurred())
        status = PyErr_ExceptionMatches(PyExc_TimeoutError)      ? SHARDLOSS_TIMEOUT
                 : PyErr_ExceptionMatches(PyExc_ConnectionError) ? SHARDLOSS_COLLECTIVE_ERROR
                                                                 : SHARDLOSS_INVALID_ARGUMENT;
    PyGILState_Release(gil);
    return status;
}

static unsigned long long number_of(const void *address) {
    return (uintptr_t)address;
}

static shardloss_status allgather(void *peers, const void *mine, void *all, size_t bytes) {
    return call_back(peers, "allgather", "KKn", number_of(mine), number_of(all), (Py_ssize_t)bytes);
}

static shardloss_status sum(void *peers, float *values, size_t count) {
    return call_back(peers, "sum", "Kn", number_of(values), (Py_ssize_t)count);
}

static void *start_of(const DLTensor *flat) {
    return (char *)flat->data + flat->byte_offset;
}

static shardloss_status allgather_tensor(void *peers, const DLTensor *mine, DLTensor *all) {
    return allgather(peers, start_of(mine), start_of(all), mine->shape[0] * mine->dtype.bits / 8);
}

static shardloss_status sum_tensor(void *peers, DLTensor *values) {
    return sum(peers, start_of(values), values->shape[0]);
}

/* The functions that Python calls by name, each with what follows the context. */
#define FUNCTIONS(X)                                                                               \
    X(enqueue, &a->problem, &a->upstream, &a->results, &a->steps, a->call.output)                  \
    X(emit, &a->problem, &a->upstream, &a->steps, a->call.output)                                  \
    X(size_steps, &a->problem, &a->results, &a->steps)                                             \
    X(context_set_queue, a->config.queue)                                                          \
    X(forward, &a->problem, &a->results)                                                           \
    X(backward, &a->problem, a->results.saved, a->results.saved_size, &a->upstream,                \
      a->call.output)                                                                              \
    X(loss_grad, &a->problem, &a->upstream, &a->results, a->call.output)                           \
    X(softmax, &a->problem, NULL, a->call.output)                                                  \
    X(log_softmax, &a->problem, NULL, a->call.output)                                              \
    X(softmax_backward, &a->problem, a->steps.output_gradient, a->call.output)                     \
    X(log_softmax_backward, &a->problem, a->steps.output_gradient, a->call.output)                 \
    X(topk, &a->problem, a->call.k, a->results.top_classes, a->results.top_log_probs)              \
    X(size_linear, &a->layer, &a->problem, &a->results, &a->steps)                                 \
    X(linear_enqueue, &a->layer, &a->problem, &a->upstream, &a->results, &a->steps)                \
    X(linear_backward, &a->layer, &a->problem, &a->upstream, &a->steps)                            \
    X(scale_gradient, a->call.factor, a->call.input, a->call.rest, a->call.output)                 \
    X(sample_classes, &a->problem, &a->sample)                                                     \
    X(multiplex, (const DLTensor *const *)a->call.heads.tensors, a->call.heads.count,              \
      a->call.index, a->call.output, NULL)                                                         \
    X(multiplex_grad, a->call.input, a->call.index, a->call.heads.tensors, a->call.heads.count,    \
      NULL)                                                                                        \
    X(agree, a->call.status, a->call.message)                                                      \
    X(context_set_threads, a->config.threads)                                                      \
    X(context_info, &a->info)

#define DEFINE(name, ...)                                                                          \
    static shardloss_status call_##name(shardloss_context *context, arguments *a) {                \
        return shardloss_##name(context, __VA_ARGS__);                                             \
    }
FUNCTIONS(DEFINE)

static shardloss_status call_check(shardloss_context *context, arguments *all) {
    (void)all;
    return shardloss_check(context);
}

typedef shardloss_status library_function(shardloss_context *, arguments *);

static library_function *function_named(const char *name) {
#define ENTRY(name, ...) {#name, call_##name},
    static const struct {
        const char *name;
        library_function *function;
    } functions[] = {FUNCTIONS(ENTRY){"check", call_check}};
    for (size_t i = 0; name && i < sizeof functions / sizeof *functions; i++)
        if (strcmp(name, functions[i].name) == 0)
            return functions[i].function;
    PyErr_SetString(PyExc_NotImplementedError, "the binding has no such function");
    return NULL;
}

/* Raises the status as its class of shardloss._errors, unless a callback has raised. */
static bool succeeded(shardloss_status status, const shardloss_context *context) {
    if (status != SHARDLOSS_OK && !PyErr_Occurred()) {
        PyObject *errors = PyImport_ImportModule("shardloss._errors");
        PyObject *type = errors ? PyObject_CallMethod(errors, "of_status", "i", status) : NULL;
        if (type)
            PyErr_Format(type, "%s", shardloss_message(context));
        Py_XDECREF(type);
        Py_XDECREF(errors);
    }
    return !PyErr_Occurred();
}

static PyObject *call(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    (void)module;
    if (count != 4 || !PyDict_Check(given[2]))
        return PyErr_Format(PyExc_TypeError, "expected a context, a name, a dict and a function");
    shardloss_context *context = PyCapsule_GetPointer(given[0], CAPSULE);
    library_function *function =
        context ? function_named(PyUnicode_AsUTF8AndSize(given[1], NULL)) : NULL;
    if (!function)
        return NULL;
    arguments all;
    bool done = arguments_read(&all, given[2], given[3]);
    if (done) {
        if (all.steps.user) {
            all.steps.allgather = allgather_tensor;
            all.steps.sum = sum_tensor;
        }
        PyThreadState *thread = PyEval_SaveThread();
        shardloss_status status = function(context, &all);
        PyEval_RestoreThread(thread);
        done = succeeded(status, context) && arguments_answer(&all, given[2]);
    }
    arguments_release(&all);
    return done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *create(PyObject *module, PyObject *given) {
    (void)module;
    PyObject *dict, *capsule = NULL;
    if (!PyArg_ParseTuple(given, "O!", &PyDict_Type, &dict))
        return NULL;
    arguments all;
    if (arguments_read(&all, dict, Py_None)) {
        all.collective.allgather = allgather;
        all.collective.sum = sum;
        all.config.collective = all.collective.user ? &all.collective : NULL;
        shardloss_context *context = NULL;
        PyThreadState *thread = PyEval_SaveThread();
        shardloss_status status = shardloss_context_create(&all.config, &context);
        PyEval_RestoreThread(thread);
        if (succeeded(status, context))
            capsule = PyCapsule_New(context, CAPSULE, NULL);
        if (!capsule)
            shardloss_context_destroy(context);
    }
    arguments_release(&all);
    return capsule;
}

static PyObject *destroy(PyObject *module, PyObject *capsule) {
    (void)module;
    shardloss_context *context = PyCapsule_GetPointer(capsule, CAPSULE);
    if (!context || PyCapsule_SetName(capsule, "destroyed") != 0)
        return NULL;
    shardloss_context_destroy(context);
    Py_RETURN_NONE;
}

static PyObject *saved_size(PyObject *module, PyObject *rows) {
    (void)module;
    long long count = PyLong_AsLongLong(rows);
    return PyErr_Occurred() ? NULL : PyLong_FromSize_t(shardloss_saved_size(count));
}

static PyObject *even_shard(PyObject *module, PyObject *given) {
    (void)module;
    long long total;
    int rank, ranks;
    int64_t start, count;
    if (!PyArg_ParseTuple(given, "Lii", &total, &rank, &ranks))
        return NULL;
    if (shardloss_even_shard(total, rank, ranks, &start, &count) != SHARDLOSS_OK)
        Py_RETURN_NONE;
    return Py_BuildValue("LL", (long long)start, (long long)count);
}

static PyObject *prefer_huge_pages(PyObject *module, PyObject *given) {
    (void)module;
    const uintptr_t page = 2 << 20;
    PyObject *address;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(given, "On", &address, &bytes))
        return NULL;
    char *start = PyLong_AsVoidPtr(address);
    size_t lead = -(uintptr_t)start % page;
    /* It is only advice, which a kernel without huge pages refuses. */
    if (start && (size_t)bytes >= lead + page)
        (void)madvise(start + lead, (bytes - lead) / page * page, MADV_HUGEPAGE);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL},
    {"create", create, METH_VARARGS, NULL},
    {"destroy", destroy, METH_O, NULL},
    {"saved_size", saved_size, METH_O, NULL},
    {"even_shard", even_shard, METH_VARARGS, NULL},
    {"prefer_huge_pages", prefer_huge_pages, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shardloss._native",
                                     .m_size = -1, .m_methods = methods};
    PyObject *keys = arguments_index();
    PyObject *module = keys ? PyModule_Create(&definition) : NULL;
    if (module && (PyModule_AddObjectRef(module, "keys", keys) != 0 ||
                   PyModule_AddStringConstant(module, "version", shardloss_version()) != 0))
        Py_CLEAR(module);
    Py_XDECREF(keys);
    return module;
}
