/* The header of the safetensors format. */
#ifndef JOBS_FILES_SAFETENSORS_H
#define JOBS_FILES_SAFETENSORS_H

#include <jansson.h>

#include "files/file.h"
#include "files/layout.h"

/* Finds the tensor `name`, or with NULL the only one. On success the tensors fill the rest of the
 * file exactly. If `metadata` is not NULL, it gets a reference to the file's, or NULL. */
bool safetensors_read_header(const struct file *file, const char *name, struct layout *layout,
                             json_t **metadata, struct failure *failure);

/* Returns a header of *size bytes for row-major tensors, and sets their offsets. The caller frees
 * it. The names are distinct, and UTF-8. `metadata` is an object of strings, or NULL. */
char *safetensors_make_header(int count, const char *const *names, struct layout *const *layouts,
                              json_t *metadata, int64_t *size);

#endif
