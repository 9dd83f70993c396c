/* A tensor in a file: x.npy, x.safetensors or x.safetensors:NAME. */
#ifndef JOBS_FILES_TENSOR_H
#define JOBS_FILES_TENSOR_H

#include <limits.h>

#include <jansson.h>

#include "files/file.h"
#include "files/layout.h"

/* All zeros is a closed one. */
struct tensor_file {
    struct file file;
    struct layout layout;
};

static inline bool tensor_is_open(const struct tensor_file *tensor) {
    return tensor->file.name != NULL;
}

/* Copies the path in `spec` to `path`, of PATH_MAX bytes. Returns the NAME in it, or NULL. */
const char *tensor_split_spec(const char *spec, char *path);

/* Opens it for reading, and checks its header against its size. It keeps the pointer `spec`.
 * Close it even if this fails. */
bool tensor_open(struct tensor_file *tensor, const char *spec, struct failure *failure);

/* The same for the tensor `name` in the file of `spec`, with its metadata as in safetensors.h. */
bool tensor_open_named(struct tensor_file *tensor, const char *spec, const char *name,
                       json_t **metadata, struct failure *failure);

/* Refuses an output that would replace an input. Either may be NULL. */
bool tensor_spare(const char *input, const char *output, struct failure *failure);

/* The header of a file that is open already, in whichever format its first bytes show. */
bool tensor_read_header(struct tensor_file *tensor, const char *name, json_t **metadata,
                        struct failure *failure);

void tensor_close(struct tensor_file *tensor);

#endif
