/* The input of `shardloss loss`: files that describe one problem, read a block of rows at a time.
 */
#ifndef JOBS_CLI_BATCH_H
#define JOBS_CLI_BATCH_H

#include "cli/job.h"
#include "files/block.h"
#include "files/tiling.h"

enum input {
    /* Like the logits. */
    LOGITS,
    SOFT_TARGETS,
    TEACHER,
    /* Per row. */
    LABELS,
    LABEL_WEIGHTS,
    ROW_WEIGHTS,
    CLASS_WEIGHTS,
    INPUTS
};

struct batch {
    /* Set by the caller. With no logits and no labels, the batch is a built-in one. */
    const char *specs[INPUTS];
    bool multi_label;
    shardloss_problem problem; /* its tensors are the latest block's */

    /* Set by batch_open. Per-row files have the rows' axes, and one for a row's entries. */
    struct tensor_file files[INPUTS];
    struct layout rows; /* the logits' without the class axis */
    int64_t shard;      /* columns on this rank, from problem.start */
    int64_t labels_a_row;
    double weight; /* of all rows: what their mean divides by */
    struct block blocks[INPUTS];
};

/* Opens the files, and checks their shapes and every label. Close it even if this fails. */
bool batch_open(struct batch *batch, const struct job *job, struct failure *failure);
void batch_close(struct batch *batch);

/* The same blocks on every rank. The caller needs `extra` bytes more for each row. */
struct tiling batch_tiling(const struct batch *batch, int ranks, int64_t extra);

/* This rank's part of those rows, in a tensor like the logits. */
struct box batch_shard_box(const struct batch *batch, const struct box *rows);

/* Points the problem to those rows. */
bool batch_read(struct batch *batch, const struct box *rows, struct failure *failure);

/* One label a row, and no other target. */
bool batch_has_plain_labels(const struct batch *batch);

/* Of row `row` in the latest block. */
bool batch_row_ignored(const struct batch *batch, int64_t row);
double batch_row_weight(const struct batch *batch, int64_t row);

#endif
