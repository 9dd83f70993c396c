#include "arguments.h"

#include <string.h>

#include "fields.h"

static PyObject *numbers; /* of the fields, by key */

PyObject *arguments_index(void) {
    numbers = PyDict_New();
    for (size_t i = 0; numbers && i < field_count; i++) {
        PyObject *number = PyLong_FromSize_t(i);
        if (!number || PyDict_SetItemString(numbers, fields[i].key, number) != 0)
            Py_CLEAR(numbers);
        Py_XDECREF(number);
    }
    return Py_XNewRef(numbers);
}

static const field *field_of(PyObject *key) {
    PyObject *number = PyDict_GetItem(numbers, key);
    if (!number)
        PyErr_Format(PyExc_TypeError, "there is no option named %R", key);
    return number ? &fields[PyLong_AsSize_t(number)] : NULL;
}

/* Takes over the reference, which may be NULL after an error. */
static bool hold(arguments *all, PyObject *object) {
    bool held = object && PyList_Append(all->held, object) == 0;
    Py_XDECREF(object);
    return held;
}

static void *allocate(arguments *all, size_t bytes) {
    PyObject *memory = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes + 1);
    return hold(all, memory) ? memset(PyByteArray_AsString(memory), 0, bytes) : NULL;
}

static DLTensor *host_tensor(arguments *all, PyObject *description) {
    PyObject *address, *shape, *strides, *owner;
    DLDataType type = {.lanes = 1};
    if (!PyArg_ParseTuple(description, "ObbO!O!O", &address, &type.code, &type.bits, &PyTuple_Type,
                          &shape, &PyTuple_Type, &strides, &owner))
        return NULL;
    int axes = (int)PyTuple_Size(shape);
    DLTensor *tensor = allocate(all, sizeof *tensor + 2 * sizeof(int64_t) * axes);
    if (!tensor)
        return NULL;
    int64_t *lengths = (int64_t *)(tensor + 1);
    *tensor =
        (DLTensor){PyLong_AsVoidPtr(address), {kDLCPU, 0}, axes, type, lengths, lengths + axes, 0};
    for (int i = 0; i < axes; i++) {
        tensor->shape[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
        tensor->strides[i] = PyLong_AsLongLong(PyTuple_GetItem(strides, i));
    }
    return PyErr_Occurred() ? NULL : tensor;
}

static bool read_tensor(arguments *all, PyObject *value, PyObject *describe, DLTensor **tensor) {
    PyObject *description = PyObject_CallFunctionObjArgs(describe, value, NULL);
    if (!hold(all, description))
        return false;
    *tensor = PyTuple_Check(description) ? host_tensor(all, description)
                                         : PyCapsule_GetPointer(description, "dltensor");
    return *tensor != NULL;
}

static bool read_list(arguments *all, PyObject *value, PyObject *describe, tensor_list *list) {
    PyObject *items = PySequence_Tuple(value);
    if (!hold(all, items))
        return false;
    list->count = (int)PyTuple_Size(items);
    list->tensors = allocate(all, list->count * sizeof(void *));
    for (int i = 0; list->tensors && i < list->count; i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        if (item != Py_None && !read_tensor(all, item, describe, &list->tensors[i]))
            return false;
    }
    return list->tensors != NULL;
}

static bool read_integer(PyObject *value, size_t bytes, void *place) {
    int overflow = 0;
    long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow || (bytes == sizeof(int) && number != (int)number))
        PyErr_Format(PyExc_ValueError, "%R is out of range", value);
    else if (bytes == sizeof(int))
        *(int *)place = (int)number;
    else
        *(int64_t *)place = number;
    return !PyErr_Occurred();
}

static bool read_reals(arguments *all, PyObject *value, Py_ssize_t count, double *place) {
    PyObject *items = PySequence_Tuple(value);
    if (hold(all, items) && PyTuple_Size(items) != count)
        PyErr_Format(PyExc_ValueError, "%R is not %zd numbers", value, count);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        place[i] = PyFloat_AsDouble(PyTuple_GetItem(items, i));
    return !PyErr_Occurred();
}

static bool read_choice(PyObject *value, const field *which, int *place) {
    const char *const *names = which->choices;
    for (int i = 0; PyUnicode_Check(value) && i < 3 && names[i]; i++)
        if (PyUnicode_CompareWithASCIIString(value, names[i]) == 0) {
            *place = i;
            return true;
        }
    PyErr_Format(PyExc_ValueError, "%R is not one of %s, %s%s%s", value, names[0], names[1],
                 names[2] ? ", " : "", names[2] ? names[2] : "");
    return false;
}

static bool read_field(arguments *all, const field *which, PyObject *value, PyObject *describe) {
    void *place = (char *)all + which->offset;
    switch (which->kind) {
    case TENSOR:
        return read_tensor(all, value, describe, place);
    case TENSOR_LIST:
        return read_list(all, value, describe, place);
    case INTEGER:
        return read_integer(value, which->bytes, place);
    case REALS:
        return read_reals(all, value, (Py_ssize_t)(which->bytes / sizeof(double)), place);
    case CHOICE:
        return read_choice(value, which, place);
    case REAL:
        *(double *)place = PyFloat_AsDouble(value);
        break;
    case TEXT:
        *(const char **)place = PyUnicode_AsUTF8AndSize(value, NULL);
        break;
    case ADDRESS:
        *(void **)place = PyLong_AsVoidPtr(value);
        break;
    case OBJECT:
        *(PyObject **)place = value;
        break;
    default:
        all->has_answers = true;
    }
    return !PyErr_Occurred();
}

static void name_the_field(const field *which) {
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return;
    PyObject *type, *cause, *traceback;
    PyErr_Fetch(&type, &cause, &traceback);
    PyErr_NormalizeException(&type, &cause, &traceback);
    const char *dot = strchr(which->key, '.');
    PyErr_Format(PyExc_ValueError, "%s: %S", dot ? dot + 1 : which->key, cause);
    Py_XDECREF(type);
    Py_XDECREF(cause);
    Py_XDECREF(traceback);
}

bool arguments_read(arguments *all, PyObject *dict, PyObject *describe) {
    static const arguments defaults = {
        .config = SHARDLOSS_CONFIG_INIT,
        .collective = SHARDLOSS_COLLECTIVE_INIT,
        .info = SHARDLOSS_INFO_INIT,
        .problem = SHARDLOSS_PROBLEM_INIT,
        .upstream = SHARDLOSS_UPSTREAM_INIT,
        .results = SHARDLOSS_RESULTS_INIT,
        .steps = SHARDLOSS_STEPS_INIT,
        .layer = SHARDLOSS_LINEAR_INIT,
        .sample = SHARDLOSS_SAMPLE_INIT,
    };
    *all = defaults;
    all->held = PyList_New(0);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; all->held && PyDict_Next(dict, &at, &key, &value);) {
        const field *which = field_of(key);
        if (!which)
            return false;
        if (value != Py_None && !read_field(all, which, value, describe)) {
            name_the_field(which);
            return false;
        }
    }
    return all->held != NULL;
}

static PyObject *answer_of(const field *which, const void *place) {
    if (which->kind == REAL_ANSWER)
        return PyFloat_FromDouble(*(const double *)place);
    if (which->kind == INTEGER_ANSWER)
        return PyLong_FromLongLong(which->bytes == sizeof(int) ? *(const int *)place
                                                               : *(const int64_t *)place);
    const char *text = *(const char *const *)place;
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

bool arguments_answer(const arguments *all, PyObject *dict) {
    PyObject *key, *value;
    for (Py_ssize_t at = 0; all->has_answers && PyDict_Next(dict, &at, &key, &value);) {
        const field *which = field_of(key);
        if (which && which->kind < INTEGER_ANSWER)
            continue;
        PyObject *answer = which ? answer_of(which, (const char *)all + which->offset) : NULL;
        bool set = answer && PyDict_SetItem(dict, key, answer) == 0;
        Py_XDECREF(answer);
        if (!set)
            return false;
    }
    return true;
}

void arguments_release(arguments *all) {
    Py_CLEAR(all->held);
}
