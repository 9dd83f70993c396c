/* One rank's shard of a batch, as the library takes it, and the check of what comes back. */
#ifndef TESTS_TRIAL_H
#define TESTS_TRIAL_H

#include "../support/contexts.h"
#include "../support/shards.h"
#include "batch.h"

typedef enum operation {
    FORWARD,
    BACKWARD,
    LOSS_GRAD,
    SOFTMAX,
    LOG_SOFTMAX,
    SOFTMAX_BACKWARD,
    LOG_SOFTMAX_BACKWARD,
    TOPK,
    OPERATIONS
} operation;

/* The calls that an operation is made by. $SHARDLOSS_TEST_ROUTE, `steps` or `enqueue`, replaces the
 * first. */
typedef enum route { BLOCKING, STEPS, ENQUEUE, ROUTES } route;

/* How the batch is laid out. All zeros but the shard: packed host tensors, and a shared context. */
typedef struct placement {
    shard shard;
    context_kind context;
    layout layout; /* if it is drawn, so are the forms and types of the per-row tensors */
    bool in_place;
    route route;
    bool waits; /* in a queued call */
} placement;

typedef enum row_output {
    ROW_LOSS,
    ROW_Z_LOSS,
    LOG_PROBS,
    ROW_ENTROPY,
    LSE,
    ROW_ARGMAX
} row_output;
enum { ROW_OUTPUTS = ROW_ARGMAX + 1 };

/* A test may change any of the arguments between trial_new and a call. */
typedef struct trial {
    const batch *batch;
    placement placement;
    shardloss_context *context;
    shardloss_problem problem;
    shardloss_results results;
    shardloss_upstream upstream;
    bool omit_results; /* passes NULL where that is allowed */
    tensor *logits, *output, *output_gradient;
    tensor *rows[ROW_OUTPUTS];
    int64_t k;
    tensor *top_classes, *top_log_probs;
    struct reference *reference;
    uint64_t digest; /* of everything that trial_run has checked */
} trial;

trial *trial_new(const batch *b, placement where);
void trial_ask_top(trial *t, int64_t k);
/* A new tensor like the logits, holding the shard of rows x vocab values, or nothing. */
tensor *trial_dense(const trial *t, DLDataType type, const double *values);

/* Collective, as are the rest. Makes the call, and nothing else. */
shardloss_status trial_call(trial *t, operation op);
/* Makes the call, and expects the reference's results, the same bits on all ranks, and no other
 * byte written. After a softmax in place, the problem's content says so. */
void trial_run(trial *t, operation op);
/* Expects one refusal on all ranks, with these words (see expect_status), and no byte written. */
void trial_refused(trial *t, operation op, const char *words);

bool trial_reports(const trial *t, operation op);

/* Compares the output with t->reference. */
void trial_check_output(const trial *t, operation op);

/* Compares the results with t->reference. Returns a digest of what must be the same on all ranks.
 */
uint64_t trial_check_results(const trial *t);

#endif
