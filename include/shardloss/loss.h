/* The loss, softmax, their gradients, and top-k. docs/mathematics.md has the formulas.
 *
 * Every call here is collective, and returns when its outputs are complete. If any rank's input
 * is bad, or the ranks disagree, every rank returns the same status and message, nothing is
 * written, and the context stays usable. The exception is a backward call with saved records,
 * which sends nothing. queued.h has the same operations as steps that do not wait.
 *
 * One axis of the logits holds this rank's shard of the classes. The other axes, in row-major
 * order, number the rows. Two kinds of tensor go with them:
 *   - "like the logits": the same shape, with strides of its own. An output also has their type.
 *     Naming the logits as the output works in place; other overlaps are errors.
 *   - "per row": the rows' shape or a flat list (axes of length 1 aside), the same on all ranks.
 *     Numbers are of any float type, labels of any integer type. Outputs are f32 or f64. */
#ifndef SHARDLOSS_LOSS_H
#define SHARDLOSS_LOSS_H

#include <shardloss/context.h>

typedef enum shardloss_reduction { SHARDLOSS_MEAN = 0, SHARDLOSS_SUM = 1 } shardloss_reduction;

typedef enum shardloss_divergence {
    SHARDLOSS_FORWARD_KL = 0, /* KL(teacher || student) */
    SHARDLOSS_REVERSE_KL = 1, /* KL(student || teacher) */
    /* beta KL(teacher || M) + (1 - beta) KL(student || M), with M = beta teacher + (1 - beta)
     * student. A beta of 0 stands for the forward KL, and 1 for the reverse. */
    SHARDLOSS_JENSEN_SHANNON = 2
} shardloss_divergence;

/* What `logits` holds. Backward calls can work from an output that overwrote the logits, unless
 * there is a softcap, a margin, a teacher or a gradient of the entropy. */
typedef enum shardloss_content {
    SHARDLOSS_LOGITS = 0,
    SHARDLOSS_SOFTMAX = 1,
    SHARDLOSS_LOG_SOFTMAX = 2
} shardloss_content;

/* As a shard's start: the shards follow each other in rank order. */
#define SHARDLOSS_RANK_ORDER (-1)

typedef struct shardloss_problem {
    size_t size;
    const DLTensor *logits; /* f32, bf16, f16 or f64 */
    int axis;               /* of the classes; negative counts from the end */
    shardloss_content content;
    int64_t start; /* this shard's first class, or SHARDLOSS_RANK_ORDER */
    /* Columns from this class on are padding. 0, with SHARDLOSS_RANK_ORDER or on one rank: there
     * is no padding. */
    int64_t vocab_size;

    /* The target. Labels are per row, or have one more axis, last, of K labels a row. A row is
     * ignored if all its labels are. Beside soft targets or a teacher, a label only marks ignored
     * rows and serves log_probs and accuracy. */
    const DLTensor *labels;
    const DLTensor *label_weights; /* the labels' shape; NULL: 1 each */
    const DLTensor *soft_targets;  /* like the logits, of any float type */
    const DLTensor *teacher;       /* logits, like the logits, of any float type */
    int64_t ignore_index;
    shardloss_divergence divergence;

    shardloss_reduction reduction;
    double denominator;            /* of the mean, never of a sum; 0: the rows' total weight */
    const DLTensor *class_weights; /* vocab_size numbers, the same on all ranks */
    const DLTensor *row_weights;   /* per row */
    double label_smoothing;
    double z_loss;
    double logit_scale;
    double softcap;     /* 0: none */
    double temperature; /* divides the logits after the softcap, and the teacher's */
    /* Nonzero: the smoothing goes to the other classes alone, as in Megatron. That is the same as
     * multiplying label_smoothing by V / (V - 1). */
    int smoothing_spares_label;

    const DLTensor *row_temperatures; /* per row; each multiplies `temperature` */
    double beta;                      /* the teacher's share of Jensen-Shannon's mixture */
    /* The label's logit x, a cosine, becomes cos(margin[0] * acos(x) + margin[1]) - margin[2]
     * before logit_scale. It needs one label a row. {1, 0, 0} is no margin. */
    double margin[3];
} shardloss_problem;

#define SHARDLOSS_PROBLEM_INIT                                                                     \
    {                                                                                              \
        sizeof(shardloss_problem), NULL, -1, SHARDLOSS_LOGITS, SHARDLOSS_RANK_ORDER, 0, NULL,      \
            NULL, NULL, NULL, -100, SHARDLOSS_FORWARD_KL, SHARDLOSS_MEAN, 0, NULL, NULL, 0, 0, 1,  \
            0, 1, 0, NULL, 0.5, {                                                                  \
            1, 0, 0                                                                                \
        }                                                                                          \
    }

/* The order of shardloss_results.totals. */
enum {
    SHARDLOSS_TOTAL_LOSS,
    SHARDLOSS_TOTAL_Z_LOSS,
    SHARDLOSS_TOTAL_SUM,
    SHARDLOSS_TOTAL_DENOMINATOR,
    SHARDLOSS_TOTAL_COUNT,
    SHARDLOSS_TOTAL_CORRECT,
    SHARDLOSS_TOTALS
};

/* What one scan yields. Every rank gets the same bits. */
typedef struct shardloss_results {
    size_t size;

    /* Per-row outputs; each may be NULL. An ignored row gets 0. */
    DLTensor *row_loss;   /* unreduced, with the row's weight and the z-loss */
    DLTensor *row_z_loss; /* the z-loss's part of row_loss */
    DLTensor *log_probs;  /* of the row's one label */
    DLTensor *entropy;
    DLTensor *lse;
    DLTensor *argmax; /* int64; the lowest class wins a tie; -1 for an ignored or NaN row */
    /* For shardloss_backward: host memory of shardloss_saved_size(rows) bytes, or NULL. */
    void *saved;
    size_t saved_size;
    int want_accuracy; /* nonzero: set `correct`, as asking for argmax does */

    /* Set by the call. */
    double loss;        /* reduced; a mean over no weight is 0 */
    double z_loss;      /* the z-loss's part of loss */
    double sum;         /* of row_loss */
    double denominator; /* what a mean divides by */
    int64_t count;      /* rows not ignored */
    int64_t correct;    /* rows whose argmax is one of their labels */

    /* More outputs; each may be NULL. The first two hold the numbers above as tensors. */
    DLTensor *reduced_loss; /* one number */
    DLTensor *totals;       /* SHARDLOSS_TOTALS numbers */
    /* As shardloss_topk gives them, with k the length of their last axis. */
    DLTensor *top_classes;
    DLTensor *top_log_probs;
} shardloss_results;

#define SHARDLOSS_RESULTS_INIT                                                                     \
    {                                                                                              \
        sizeof(shardloss_results), NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0, 0, 0, 0, 0, 0,  \
            0, NULL, NULL, NULL, NULL                                                              \
    }

/* Gradients with respect to the results, which one emit sums. A NULL struct means loss = 1. */
typedef struct shardloss_upstream {
    size_t size;
    double loss; /* of the reduced loss; set it to 0 to use only the tensors */
    /* Per row, or a single number for all rows; each may be NULL. */
    const DLTensor *row_loss;
    const DLTensor *log_probs;
    const DLTensor *entropy;
    const DLTensor *lse;
    const DLTensor *reduced_loss; /* one number, which multiplies `loss`; or NULL */
} shardloss_upstream;

#define SHARDLOSS_UPSTREAM_INIT                                                                    \
    { sizeof(shardloss_upstream), 1, NULL, NULL, NULL, NULL, NULL }

SHARDLOSS_API size_t shardloss_saved_size(int64_t rows);

/* Scans the logits once. Without a target the loss is 0, and the other results are still set. */
SHARDLOSS_API shardloss_status shardloss_forward(shardloss_context *context,
                                                 const shardloss_problem *problem,
                                                 shardloss_results *results);

/* The gradient of the logits, from what a call on the same problem saved; a gradient of the
 * entropy needs that call to have asked for the entropy. It is then not collective, and its errors
 * are this rank's own. With saved = NULL on all ranks it scans again, except that a softmax with
 * labels needs no scan (but needs `saved` for a z-loss). */
SHARDLOSS_API shardloss_status shardloss_backward(shardloss_context *context,
                                                  const shardloss_problem *problem,
                                                  const void *saved, size_t saved_size,
                                                  const shardloss_upstream *upstream,
                                                  DLTensor *gradient);

/* Forward and backward in one pass over memory. `results` may be NULL. */
SHARDLOSS_API shardloss_status shardloss_loss_grad(shardloss_context *context,
                                                   const shardloss_problem *problem,
                                                   const shardloss_upstream *upstream,
                                                   shardloss_results *results, DLTensor *gradient);

/* Every row's softmax or log-softmax, ignored or not. If `results` is not NULL, it is set as
 * shardloss_forward sets it, from the same scan. */
SHARDLOSS_API shardloss_status shardloss_softmax(shardloss_context *context,
                                                 const shardloss_problem *problem,
                                                 shardloss_results *results, DLTensor *output);
SHARDLOSS_API shardloss_status shardloss_log_softmax(shardloss_context *context,
                                                     const shardloss_problem *problem,
                                                     shardloss_results *results, DLTensor *output);

/* The gradient of the logits, given that of the softmax or log-softmax (like the logits, of any
 * float type). The problem has no target. `gradient` may also be `output_gradient` itself. */
SHARDLOSS_API shardloss_status shardloss_softmax_backward(shardloss_context *context,
                                                          const shardloss_problem *problem,
                                                          const DLTensor *output_gradient,
                                                          DLTensor *gradient);
SHARDLOSS_API shardloss_status shardloss_log_softmax_backward(shardloss_context *context,
                                                              const shardloss_problem *problem,
                                                              const DLTensor *output_gradient,
                                                              DLTensor *gradient);

/* Each row's k likeliest classes (int64), best first and the lowest class first in a tie, with
 * their log-probabilities. Both outputs are per row with one more axis, last, of length k, and
 * either may be NULL. A NaN row gets -1 and NaN. The problem has no target. */
SHARDLOSS_API shardloss_status shardloss_topk(shardloss_context *context,
                                              const shardloss_problem *problem, int64_t k,
                                              DLTensor *classes, DLTensor *log_probs);

#endif
