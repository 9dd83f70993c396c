/* The tensors of one call of the loss's family, and quick ways to fill them. */
#ifndef JOBS_BENCH_BATCH_H
#define JOBS_BENCH_BATCH_H

#include "bench/case.h"

/* The kinds of op. Those up to BACKWARD have a target. */
enum kind {
    LOSS,
    LOSS_GRAD,
    THREE_ALLREDUCE,
    STEPS,
    ENQUEUE,
    BACKWARD,
    SOFTMAX,
    LOG_SOFTMAX,
    SOFTMAX_BACKWARD,
    LOG_SOFTMAX_BACKWARD,
    TOPK
};

static inline bool has_target(enum kind kind) {
    return kind <= BACKWARD;
}

static inline bool is_queued(enum kind kind) {
    return kind == STEPS || kind == ENQUEUE;
}

static inline bool is_softmax_backward(enum kind kind) {
    return kind == SOFTMAX_BACKWARD || kind == LOG_SOFTMAX_BACKWARD;
}

static inline bool is_backward(enum kind kind) {
    return kind == BACKWARD || is_softmax_backward(kind);
}

/* A tensor like the logits is `outer` x the shard's classes x `inner`. */
struct layout {
    int64_t outer, inner;
    int64_t outer_stride, class_stride;
};

static inline int64_t row_offset(const struct layout *layout, int64_t row) {
    return row / layout->inner * layout->outer_stride + row % layout->inner;
}

/* A tensor that the op does not use is NULL. */
struct batch {
    enum kind kind;
    struct layout layout;
    struct tensor *logits;
    struct tensor *other;  /* soft targets, the teacher, or the gradient of the output */
    struct tensor *output; /* the logits, when in place */
    struct tensor *kept;   /* on a device, the logits before a call overwrites them */
    struct tensor *labels, *label_weights, *class_weights, *row_weights;
    struct tensor *row_upstream; /* of each of entropy, log_probs and lse */
    struct tensor *row_loss, *entropy, *log_probs, *lse;
    struct tensor *top_classes, *top_log_probs;       /* the argmax is a top 1 */
    struct tensor *reduced_loss, *message, *messages; /* of the queued ops */
    void *pool, *other_pool;

    shardloss_problem problem;
    shardloss_results results;
    shardloss_upstream upstream;
    shardloss_steps steps;
    struct baseline *baseline;
};

/* Sets the case's state and passes. */
bool batch_prepare(struct bench_case *c);

/* batch_prepare's last step: fills the inputs that no call overwrites. */
bool batch_fill(struct bench_case *c);

/* New logits and labels, no two rows alike. On a device, the same ones each time. */
bool batch_refresh(struct bench_case *c, int64_t iteration);

/* A batch for the check: every input repeats after this many rows, so that a reference for those
 * few serves for every entry. A prime, since tiles and vectors of rows come in powers of two. */
enum { PERIOD = 7 };
bool batch_repeat(struct bench_case *c);

#endif
