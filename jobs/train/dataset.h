/* Rows of features with a label each: two memory-mapped files, or a synthetic problem. */
#ifndef JOBS_TRAIN_DATASET_H
#define JOBS_TRAIN_DATASET_H

#include "files/tensor.h"

struct mapped_tensor {
    struct tensor_file tensor;
    char *bytes; /* the whole file */
};

/* It starts as all zeros. */
struct dataset {
    int64_t rows, width;
    int64_t classes;
    uint64_t fingerprint; /* of the shape and the labels */
    struct mapped_tensor features, labels;
    uint64_t stream; /* of synthetic rows */
};

/* Checks every label. With classes = 0, the largest label sets it. Close it even if this fails. */
bool dataset_open(struct dataset *data, const char *features, const char *labels, int64_t classes,
                  int64_t ignore_index, struct failure *failure);
void dataset_close(struct dataset *data);

/* Every stream has the same classes, and rows of its own. */
struct dataset dataset_synthetic(uint64_t stream, int64_t rows, int64_t width, int64_t classes);

/* Copies those rows' labels, and their features unless `features` is NULL. */
bool dataset_gather(const struct dataset *data, const int64_t *rows, int64_t count, int64_t *labels,
                    float *features, struct failure *failure);

/* Position `position` of an endless order, which has each of `rows` rows once an epoch. */
int64_t shuffled_row(uint64_t seed, int64_t rows, int64_t position);

#endif
