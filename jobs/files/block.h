/* Moves a box of a tensor between its file and memory, touching no other part of the file.
 *
 * In memory the box has no gaps, this machine's byte order, and the file's order of axes, so that
 * nothing is ever transposed. */
#ifndef JOBS_FILES_BLOCK_H
#define JOBS_FILES_BLOCK_H

#include "files/tensor.h"

/* Memory that is reused from box to box. It starts as all zeros. */
struct block {
    DLTensor tensor; /* points into this struct */
    struct layout layout;
    size_t capacity;
};

/* Makes room for a box of `shape` from a tensor laid out as `like`. The values are undefined. */
bool block_prepare(struct block *block, const struct layout *like, const struct shape *shape,
                   struct failure *failure);
void block_free(struct block *block);

bool block_read(struct block *block, const struct tensor_file *tensor, const struct box *box,
                struct failure *failure);

/* Reads the box in row-major order, as TYPE_I64 (from integers) or TYPE_F64 (from any type). */
bool block_read_as(struct block *block, DLDataType type, const struct tensor_file *tensor,
                   const struct box *box, struct failure *failure);

/* The same for memory of the caller's. */
bool box_read(const struct tensor_file *tensor, const struct box *box, void *data,
              struct failure *failure);
bool box_write(const struct tensor_file *tensor, const struct box *box, void *data,
               struct failure *failure);

#endif
