/* The fused output layer, sampled classes, and an optimiser's step. docs/linear.md is the guide. */
#ifndef SHARDLOSS_TRAINING_H
#define SHARDLOSS_TRAINING_H

#include <shardloss/queued.h>

/* The settings of torch.optim.AdamW, with its defaults. */
typedef struct shardloss_adamw {
    size_t size;
    int64_t step; /* this step's number, from 1 */
    double learning_rate;
    double beta1;
    double beta2;
    double epsilon;
    double weight_decay;
    /* Or NULL. Rising indices on the parameter's first axis. The gradient has only these rows, and
     * no other row of the parameter or of the moments is read or written. */
    const DLTensor *rows;
} shardloss_adamw;

#define SHARDLOSS_ADAMW_INIT                                                                       \
    { sizeof(shardloss_adamw), 1, 1e-3, 0.9, 0.999, 1e-8, 1e-2, NULL }

/* As gather_rows: the ranks tell each other how many rows they have. Only shardloss_linear_loss
 * takes it. */
#define SHARDLOSS_ANY_ROWS (-1)

/* Which gradients are added to what their tensors hold. The others are overwritten. */
enum {
    SHARDLOSS_ADD_HIDDEN_GRADIENT = 1,
    SHARDLOSS_ADD_WEIGHT_GRADIENT = 2,
    SHARDLOSS_ADD_BIAS_GRADIENT = 4
};

/* logits = hidden * weight^T + bias. Each tensor may be on the host or on the device. */
typedef struct shardloss_linear {
    size_t size;
    const DLTensor *hidden; /* [the rows' axes..., H], the same on all ranks; f32, bf16 or f16 */
    const DLTensor *weight; /* [this shard's classes, H], of the same type */
    const DLTensor *bias;   /* [this shard's classes], of any of those types; or NULL */

    /* Each has its tensor's shape and any of those types, or is NULL, which skips its work. With
     * all three NULL the call is a forward pass. The hidden states' is summed over ranks. */
    DLTensor *hidden_gradient;
    DLTensor *weight_gradient;
    DLTensor *bias_gradient;
    int add; /* SHARDLOSS_ADD_ flags */

    /* Or NULL. int64, per row with one more axis, last, of length k: each row's k likeliest
     * classes, as shardloss_topk gives them. An ignored row gets -1. */
    DLTensor *top_classes;

    /* Most rows whose logits are held at once, the same on all ranks. 0: the library chooses. */
    int64_t chunk_rows;

    /* A second layer, whose logits are the problem's teacher; or NULL. It has the same rows, and an
     * H, a type and a padding of its own. */
    const DLTensor *teacher_hidden;
    const DLTensor *teacher_weight;
    const DLTensor *teacher_bias;
    /* The class of teacher_weight's first row. SHARDLOSS_RANK_ORDER: the teacher's shards are in
     * rank order if the problem's are, and otherwise start where the problem's do. */
    int64_t teacher_start;

    /* Nonzero: the logits are cosines, as if every row of the hidden states and of the weight had
     * length 1. That goes for the teacher too. There is no bias. */
    int normalize;
    /* Nonzero: hidden_gradient gets this shard's part alone, for the caller to sum over ranks. */
    int unsummed;
    /* 0: all ranks pass the same rows. Otherwise each passes its own, with their labels, weights
     * and upstream gradients, and gets their results and hidden gradient; the totals are of all
     * ranks' rows. It is then SHARDLOSS_ANY_ROWS, or a number, the same on all ranks, that no
     * rank's rows exceed. The labels are int64, and each per-row tensor has one type on all ranks.
     */
    int64_t gather_rows;

    /* Or NULL. Rising indices of the rows of the weight and bias that make up the shard, as from
     * shardloss_sample_classes. No others are read, and the two gradients have only these rows. A
     * call that has it waits for the device. */
    const DLTensor *weight_rows;

    /* Or NULL. A packed 16-bit tensor of the shape of weight_gradient, which is 16-bit too and not
     * added to. The two then hold the f32 gradient between them, for shardloss_scale_gradient. */
    DLTensor *weight_gradient_rest;

    /* Or NULL. In place of a weight_gradient, shardloss_linear_loss applies this step to the
     * weight, a block at a time. The weight and its moments are as for shardloss_adamw_step, and
     * weight_rows stands for the settings' `rows`. */
    const shardloss_adamw *update;
    DLTensor *first_moment;
    DLTensor *second_moment;
} shardloss_linear;

#define SHARDLOSS_LINEAR_INIT                                                                      \
    {                                                                                              \
        sizeof(shardloss_linear), NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL, NULL,      \
            NULL, SHARDLOSS_RANK_ORDER, 0, 0, 0, NULL, NULL, NULL, NULL, NULL                      \
    }

/* Collective. The loss of the layer's logits and its gradients, without ever holding the whole
 * logits. Ignored rows cost no products, and their hidden states never matter.
 *
 * `problem` gives the shard's place, the labels and the options. It has no logits, soft targets or
 * teacher, and its axis is not read. `upstream` and `results` are as for shardloss_loss_grad, and
 * may be NULL; there is no `saved`. The errors are as in loss.h. No output may overlap another
 * tensor. */
SHARDLOSS_API shardloss_status shardloss_linear_loss(shardloss_context *context,
                                                     const shardloss_linear *layer,
                                                     const shardloss_problem *problem,
                                                     const shardloss_upstream *upstream,
                                                     shardloss_results *results);

/* Sets workspace_bytes and saved_bytes for the two calls below. It reads no tensor's values. */
SHARDLOSS_API shardloss_status shardloss_size_linear(shardloss_context *context,
                                                     const shardloss_linear *layer,
                                                     const shardloss_problem *problem,
                                                     const shardloss_results *results,
                                                     shardloss_steps *steps);

/* Collective. shardloss_linear_loss under the rules of queued.h, with the `workspace`, `allgather`
 * and `sum` of `steps`. It writes `saved`, unless that is NULL. Only with `wait` are ignored rows
 * left out of the products. Where the products run on the host, the call waits for them. */
SHARDLOSS_API shardloss_status shardloss_linear_enqueue(
    shardloss_context *context, const shardloss_linear *layer, const shardloss_problem *problem,
    const shardloss_upstream *upstream, shardloss_results *results, const shardloss_steps *steps);

/* Collective. The gradients, from what shardloss_linear_enqueue saved for the same problem. It
 * makes the logits again, but neither scans nor combines them. */
SHARDLOSS_API shardloss_status shardloss_linear_backward(shardloss_context *context,
                                                         const shardloss_linear *layer,
                                                         const shardloss_problem *problem,
                                                         const shardloss_upstream *upstream,
                                                         const shardloss_steps *steps);

/* Not collective, and only enqueued. output = factor * gradient, rounded once, for a factor that is
 * known only after the gradient is made. `factor` is one f32 number. `gradient` is f32 with a NULL
 * `rest`, or a weight_gradient with its weight_gradient_rest. `output` has the same shape, and may
 * be `gradient` itself. */
SHARDLOSS_API shardloss_status shardloss_scale_gradient(shardloss_context *context,
                                                        const DLTensor *factor,
                                                        const DLTensor *gradient,
                                                        const DLTensor *rest, DLTensor *output);

/* One step's sample of the classes: all that the labels name, and each other one with probability
 * `rate`. The sampled classes, numbered in order from 0, are the vocabulary of a smaller problem.
 */
typedef struct shardloss_sample {
    size_t size;
    double rate; /* in (0, 1] */
    uint64_t seed;
    int64_t step;
    int64_t shard_classes; /* the rows of this rank's weight */

    /* Outputs, all packed. */
    DLTensor *weight_rows;   /* int64 [shard_classes]; the first `count` are set */
    DLTensor *labels;        /* int64, of the labels' shape; an ignored label becomes -100 */
    DLTensor *class_weights; /* f64 [vocab_size], if the problem has any; the first are set */

    /* Set by the call. */
    int64_t count;      /* of this shard's sampled classes */
    int64_t start;      /* for the smaller problem, whose ignore_index is -100 */
    int64_t vocab_size; /* likewise */
} shardloss_sample;

#define SHARDLOSS_SAMPLE_INIT                                                                      \
    { sizeof(shardloss_sample), 1, 0, 0, 0, NULL, NULL, NULL, 0, 0, 0 }

/* Not collective. It reads the problem's labels (packed int64), ignore_index, class_weights (packed
 * f32 or f64), start and vocab_size; on several ranks the last two must be given. The choice
 * depends only on the labels, the rate, the seed and the step, so it is the same for any shards. */
SHARDLOSS_API shardloss_status shardloss_sample_classes(shardloss_context *context,
                                                        const shardloss_problem *problem,
                                                        shardloss_sample *sample);

/* Not collective. Updates the parameter and both moments in one pass, and returns when that is
 * done. The four tensors are f32, packed in row-major order, of one shape (which may be empty)
 * unless the settings have `rows`, and do not overlap. The moments start as zeros. */
SHARDLOSS_API shardloss_status shardloss_adamw_step(shardloss_context *context,
                                                    const shardloss_adamw *settings,
                                                    DLTensor *parameter, const DLTensor *gradient,
                                                    DLTensor *first_moment,
                                                    DLTensor *second_moment);

#endif
