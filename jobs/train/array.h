/* An f32 array that stays where the kernels run: in host memory for a CPU, else on the device. */
#ifndef JOBS_TRAIN_ARRAY_H
#define JOBS_TRAIN_ARRAY_H

#include "cli/job.h"
#include "files/block.h"

/* All zeros is an absent one. */
struct array {
    struct block block; /* on a device, its tensor holds a cl_mem */
    void *queue;        /* NULL in host memory */
};

static inline DLTensor *array_tensor(struct array *array) {
    return array->block.tensor.data ? &array->block.tensor : NULL;
}

/* Filled with zeros. Free it even if this fails. */
bool array_create(struct array *array, struct job *job, shardloss_context *context,
                  const struct shape *shape);
void array_free(struct array *array);

/* Lends the values to the host, to read and write. Returns NULL on failure. */
float *array_map(struct array *array, struct failure *failure);
/* Takes them back. Accepts NULL. */
void array_unmap(struct array *array, float *values);

#endif
