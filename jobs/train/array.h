/* An f32 array that stays where the kernels run: in host memory for a CPU, else on the device. */
#ifndef JOBS_TRAIN_ARRAY_H
#define JOBS_TRAIN_ARRAY_H

#include "cli/job.h"
#include "files/block.h"

/* All zeros is an absent one. */
struct array {
    struct job *job;
    shardloss_context *context;
    struct shape shape; /* rows, or rows x width */
    DLTensor tensor;    /* points into this struct */
    bool on_device;
    struct block host; /* all the values, or beside a device's the latest piece */
};

static inline DLTensor *array_tensor(struct array *array) {
    return array->context ? &array->tensor : NULL;
}

/* Filled with zeros. Free it even if this fails. */
bool array_create(struct array *array, struct job *job, shardloss_context *context,
                  const struct shape *shape);
void array_free(struct array *array);

/* From now on it is only its first rows, which may be as many as it was created with. */
static inline void array_use_rows(struct array *array, int64_t rows) {
    array->shape.length[0] = rows;
}

/* The host works on a few rows at a time, so that a device's array needs no copy of its size. */
struct piece {
    struct box box;
    int64_t count;
    float *values;
};

/* Moves a piece, which starts as all zeros, to the next rows. False after the last. */
bool array_next_piece(const struct array *array, struct piece *piece);

/* Call the first before reading a piece's values, and the second after writing them. */
bool array_fetch(struct array *array, struct piece *piece);
bool array_store(struct array *array, struct piece *piece);

#endif
