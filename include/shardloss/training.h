/* The fused output layer, and an optimiser's step. docs/linear.md has the details. */
#ifndef SHARDLOSS_TRAINING_H
#define SHARDLOSS_TRAINING_H

#include <shardloss/loss.h>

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
} shardloss_linear;

#define SHARDLOSS_LINEAR_INIT                                                                      \
    { sizeof(shardloss_linear), NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0 }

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

/* The settings of torch.optim.AdamW, with its defaults. */
typedef struct shardloss_adamw {
    size_t size;
    int64_t step; /* this step's number, from 1 */
    double learning_rate;
    double beta1;
    double beta2;
    double epsilon;
    double weight_decay;
} shardloss_adamw;

#define SHARDLOSS_ADAMW_INIT                                                                       \
    { sizeof(shardloss_adamw), 1, 1e-3, 0.9, 0.999, 1e-8, 1e-2 }

/* Not collective. Updates the parameter and both moments in one pass, and returns when that is
 * done. The four tensors are f32, packed in row-major order, of one shape (which may be empty),
 * and do not overlap. The moments start as zeros. */
SHARDLOSS_API shardloss_status shardloss_adamw_step(shardloss_context *context,
                                                    const shardloss_adamw *settings,
                                                    DLTensor *parameter, const DLTensor *gradient,
                                                    DLTensor *first_moment,
                                                    DLTensor *second_moment);

#endif
