/* What `loss` and `train` share: the options of the loss, class weights, and files of labels. */
#ifndef JOBS_CLI_TARGETS_H
#define JOBS_CLI_TARGETS_H

#include <math.h>

#include "cli/options.h"
#include "files/block.h"

/* Entries of an option table, for a shardloss_problem and the name of its class weights' file. */
// clang-format off
#define LOSS_OPTIONS(problem, class_weights)                                                       \
    {"ignore-index", "N", "rows with this label count for nothing (default -100)",                 \
     .integer = &(problem).ignore_index},                                                          \
    {"label-smoothing", "E", "spread this share of the target over all classes",                   \
     .real = &(problem).label_smoothing, .range = ZERO_TO_ONE},                                    \
    {"z-loss", "FACTOR", "add FACTOR * lse^2 to each row",                                         \
     .real = &(problem).z_loss, .range = NOT_NEGATIVE},                                            \
    {"logit-scale", "S", "multiply the logits by S",                                               \
     .real = &(problem).logit_scale, .range = POSITIVE},                                           \
    {"softcap", "CAP", "then take CAP * tanh(logit / CAP)",                                        \
     .real = &(problem).softcap, .range = POSITIVE},                                               \
    {"class-weights", "FILE", "a weight for each class", .text = &(class_weights)}
// clang-format on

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
