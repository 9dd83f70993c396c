/* The one table of the options and tensors that Python can name. */
#ifndef SHARDLOSS_PYTHON_FIELDS_H
#define SHARDLOSS_PYTHON_FIELDS_H

#include <stddef.h>

typedef enum field_kind {
    TENSOR,
    TENSOR_LIST,
    INTEGER, /* of 4 or 8 bytes */
    REAL,
    REALS,
    CHOICE, /* an enum, given by name */
    TEXT,
    ADDRESS,
    OBJECT, /* a borrowed PyObject, for callbacks */
    /* These are set by a call. */
    INTEGER_ANSWER,
    REAL_ANSWER,
    TEXT_ANSWER
} field_kind;

typedef struct field {
    const char *key;
    size_t offset; /* within `arguments` */
    size_t bytes;
    field_kind kind;
    const char *choices[3]; /* in the enum's order */
} field;

extern const field fields[];
extern const size_t field_count;

#endif
