/* Works through a batch block by block, saving what was asked for and adding up the rest. */
#ifndef JOBS_CLI_EVALUATION_H
#define JOBS_CLI_EVALUATION_H

#include "cli/batch.h"
#include "cli/outputs.h"

enum result {
    /* Like the logits. */
    GRAD,
    SOFTMAX,
    LOG_SOFTMAX,
    /* Per row. */
    ROW_LOSS,
    ROW_Z_LOSS,
    LOG_PROBS,
    ENTROPY,
    LSE,
    ARGMAX,
    /* Per row, with one more axis. */
    TOP_CLASSES,
    TOP_LOG_PROBS,
    RESULTS
};

struct request {
    const char *save[RESULTS]; /* files, or NULL */
    bool entropy;
    bool accuracy;
    int64_t top_k;
    double factor; /* that turns the sum of the rows' losses into the reduced loss */
};

/* Sums over the rows that are not ignored. */
struct totals {
    int64_t count, correct, correct_in_top_k;
    double loss, z_loss, entropy;
    /* With one label a row and no other target: -log p of the label, and 1, by the row's weight. */
    double surprise, surprise_weight;
};

/* Collective. */
bool evaluate_batch(struct job *job, struct batch *batch, const struct request *request,
                    struct totals *totals);

#endif
