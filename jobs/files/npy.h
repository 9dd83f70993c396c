/* The header of NumPy's .npy format, versions 1 to 3. */
#ifndef JOBS_FILES_NPY_H
#define JOBS_FILES_NPY_H

#include "files/file.h"
#include "files/layout.h"

#define NPY_MAGIC "\x93NUMPY"

/* On success the tensor fills the rest of the file exactly. */
bool npy_read_header(const struct file *file, struct layout *layout, struct failure *failure);

/* Returns a header of *size bytes, and sets the tensor's offset. The caller frees it. */
char *npy_make_header(struct layout *layout, int64_t *size);

#endif
