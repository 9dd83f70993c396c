/* The loss as steps that only enqueue work on the device. docs/queued.md is the guide.
 *
 *     shardloss_size_steps(...);       then allocate what it names
 *     do {
 *         shardloss_scan(...);
 *         the caller's allgather of `message` into `messages`, in queue order
 *         shardloss_finish(...);
 *     } while (steps.again);
 *     shardloss_emit(...);             at any later time, on any of the ranks
 *
 * The steps send nothing, and do not wait. Tensors are on the device. Host tensors also serve if
 * the device shares the host's memory; otherwise a step that is given one copies it, and waits.
 * All memory must stay until the queue has passed the step.
 *
 * A step refuses at once what the host can see: types, shapes and options. It cannot tell the other
 * ranks of that. What only the device can see is a *fault*: a bad label or weight, ranks that
 * disagree, or shards that do not cover the vocabulary. A fault makes every result NaN (-1 for a
 * class) and the gradient 0 on every rank, and shardloss_check reports it. */
#ifndef SHARDLOSS_QUEUED_H
#define SHARDLOSS_QUEUED_H

#include <shardloss/loss.h>

/* What emit writes. */
typedef enum shardloss_output {
    SHARDLOSS_EMIT_GRADIENT = 0, /* of the results */
    SHARDLOSS_EMIT_SOFTMAX = 1,
    SHARDLOSS_EMIT_LOG_SOFTMAX = 2,
    SHARDLOSS_EMIT_SOFTMAX_GRADIENT = 3, /* of the logits, given `output_gradient` */
    SHARDLOSS_EMIT_LOG_SOFTMAX_GRADIENT = 4
} shardloss_output;

/* Its four buffers are packed tensors of any type and shape, aligned to 16 bytes. */
typedef struct shardloss_steps {
    size_t size;
    shardloss_output output;
    /* Nonzero: finish and emit wait for the device. They return a fault as their error with nothing
     * written, and finish also sets the numbers in shardloss_results. The same on all ranks. */
    int wait;
    const DLTensor *output_gradient; /* like the logits, for the last two kinds of output */

    DLTensor *workspace;      /* holds nothing from one call to the next; NULL: the context's own */
    DLTensor *message;        /* scan writes it */
    const DLTensor *messages; /* finish reads every rank's, in rank order; on one rank, NULL */
    DLTensor *saved;          /* finish writes it, for emit and for another round */

    /* Collectives for the calls that take all the steps themselves. Each enqueues its work, on
     * flat tensors. Those lie within a workspace that the kernels, and a layer's products, can use
     * in place; otherwise in the context's memory. NULL: its own transport, which waits. */
    void *user;
    shardloss_status (*allgather)(void *user, const DLTensor *mine, DLTensor *all);
    shardloss_status (*sum)(void *user, DLTensor *values); /* f32, in place */

    /* Set by shardloss_size_steps. A message's size depends only on the rows, on whether the
     * logits are f64, and on top-k's k. */
    size_t workspace_bytes;
    size_t message_bytes;
    size_t saved_bytes;
    /* Set by finish, and read by the next scan; it starts as 0. Nonzero: take another round. That
     * happens for Jensen-Shannon, and the first time that shards in rank order have these widths;
     * in that case finish has waited, to learn them. */
    int64_t again;
} shardloss_steps;

#define SHARDLOSS_STEPS_INIT                                                                       \
    {                                                                                              \
        sizeof(shardloss_steps), SHARDLOSS_EMIT_GRADIENT, 0, NULL, NULL, NULL, NULL, NULL, NULL,   \
            NULL, NULL, 0, 0, 0, 0                                                                 \
    }

/* Sets the sizes that suffice for every call here on this problem. `results` may be NULL, here and
 * below. Its `saved` is not read. */
SHARDLOSS_API shardloss_status shardloss_size_steps(shardloss_context *context,
                                                    const shardloss_problem *problem,
                                                    const shardloss_results *results,
                                                    shardloss_steps *steps);

/* Reads the shard, the labels and the weights, and writes `message`. `results` says which are
 * wanted. */
SHARDLOSS_API shardloss_status shardloss_scan(shardloss_context *context,
                                              const shardloss_problem *problem,
                                              const shardloss_results *results,
                                              const shardloss_steps *steps);

/* Merges the messages. Writes the tensors in `results`, and `saved`. */
SHARDLOSS_API shardloss_status shardloss_finish(shardloss_context *context,
                                                const shardloss_problem *problem,
                                                shardloss_results *results, shardloss_steps *steps);

/* Writes `output`, which may be the logits, from `saved`. */
SHARDLOSS_API shardloss_status shardloss_emit(shardloss_context *context,
                                              const shardloss_problem *problem,
                                              const shardloss_upstream *upstream,
                                              const shardloss_steps *steps, DLTensor *output);

/* Collective. All the steps in one call, with `allgather` between them; a NULL `output` leaves out
 * emit. It needs no `message` or `messages`, and `saved` may be NULL. On one rank a row is scanned
 * and emitted by one launch. */
SHARDLOSS_API shardloss_status shardloss_enqueue(shardloss_context *context,
                                                 const shardloss_problem *problem,
                                                 const shardloss_upstream *upstream,
                                                 shardloss_results *results,
                                                 const shardloss_steps *steps, DLTensor *output);

/* Returns the first fault since it was last called, with the message of the blocking calls. It
 * waits until the latest step has been judged, but not for later work in the queue. It sends
 * nothing, and the context stays usable. */
SHARDLOSS_API shardloss_status shardloss_check(shardloss_context *context);

#endif
