/* A Python dict, read into the library's structs.
 *
 * A key names a field: "upstream.loss", "results.entropy", or without a prefix "labels" for those
 * of the problem. A value of None leaves the field's default. */
#ifndef SHARDLOSS_PYTHON_ARGUMENTS_H
#define SHARDLOSS_PYTHON_ARGUMENTS_H

#include <Python.h>
#include <stdbool.h>

#include <shardloss.h>

typedef struct tensor_list {
    DLTensor **tensors;
    int count;
} tensor_list;

/* What some functions take beside structs. */
typedef struct loose_arguments {
    DLTensor *output;
    DLTensor *input;
    DLTensor *index;
    tensor_list heads;
    DLTensor *factor;
    DLTensor *rest;
    int64_t k;
    int status;
    const char *message;
} loose_arguments;

/* Each function of the library takes its own part of these. */
typedef struct arguments {
    shardloss_config config;
    shardloss_collective collective;
    shardloss_info info;
    shardloss_problem problem;
    shardloss_upstream upstream;
    shardloss_results results;
    shardloss_steps steps;
    shardloss_linear layer;
    shardloss_sample sample;
    loose_arguments call;

    PyObject *held;   /* a list of what the fields point into */
    bool has_answers; /* the dict names fields that the call sets */
} arguments;

/* Returns a new dict of every key, with its field's number. Call it once, before the others. */
PyObject *arguments_index(void);

/* `describe` turns a tensor into a DLPack capsule, or into a tuple of its address, DLPack type
 * code, bits, shape, strides and owner. Release the arguments whatever this returns. */
bool arguments_read(arguments *all, PyObject *dict, PyObject *describe);

/* Replaces the values of the keys whose fields the call has set. */
bool arguments_answer(const arguments *all, PyObject *dict);

void arguments_release(arguments *all);

#endif
