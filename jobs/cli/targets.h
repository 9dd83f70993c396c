/* What `loss` and `train` share: class weights, and files of labels. */
#ifndef JOBS_CLI_TARGETS_H
#define JOBS_CLI_TARGETS_H

#include <math.h>

#include "files/block.h"

/* As in the library, a mean over no weight is 0, unless a row is NaN. */
static inline double mean_of(double sum, double weight) {
    return weight != 0 || isnan(sum) ? sum / weight : 0;
}

/* Reads `classes` weights into `weights`, as f64. */
bool class_weights_read(struct block *weights, const struct tensor_file *file, int64_t classes,
                        struct failure *failure);

/* Gives a per-row file the shape that layout_as_rows describes, or says why it does not fit the
 * rows of the file named `owner`. */
bool fit_to_rows(struct tensor_file *file, const struct shape *rows, bool keep_last,
                 const char *owner, struct failure *failure);

bool labels_check_type(const struct tensor_file *file, struct failure *failure);

/* Checks a block of TYPE_I64 labels, whose last axis holds a row's. It starts at `first_row`. */
bool labels_check(const struct block *labels, const struct tensor_file *file, int64_t first_row,
                  int64_t classes, int64_t ignore_index, struct failure *failure);

#endif
