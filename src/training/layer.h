/* One call of the fused output layer. A row is *active* if it is not ignored; the active rows are
 * numbered in order, and cut into chunks. */
#ifndef SL_LAYER_H
#define SL_LAYER_H

#include <shardloss/training.h>

#include "src/loss/call.h"
#include "src/training/reach.h"

typedef struct sl_layer {
    /* The loss of the whole batch, which is checked but never run: its logits have only a shape. */
    sl_call call;
    sl_training_workspace *workspace;
    shardloss_linear given;
    sl_staged tensors[SL_LAYER_TENSORS];
    sl_tensor top_classes;
    int64_t features; /* H */
    int64_t k;        /* of the top classes, or 0 */
    bool backward;    /* some gradient is wanted */

    int64_t active;
    int64_t *active_rows;
    /* The call's per-row lists and the top classes, for the active rows alone, or NULL. */
    void *lists[SL_LISTS];
    int64_t *top_list;

    int64_t chunks;
    int workers;
    int64_t tile; /* classes in one product */
    sl_matrix matrices[SL_MATRICES];
    sl_matrix hidden_sum; /* on the host: the gradient of the active rows' hidden states */
} sl_layer;

/* A range of the active rows. */
typedef struct sl_chunk {
    int64_t first, rows;
} sl_chunk;

static inline bool sl_layer_has(const sl_layer *layer, int tensor) {
    return layer->tensors[tensor].given.name != NULL;
}

static inline bool sl_layer_adds(const sl_layer *layer, int gradient) {
    return (layer->given.add & 1 << (gradient - SL_HIDDEN_GRADIENT)) != 0;
}

/* layer_check.c */

/* Collective. Checks the call, reserves all that it needs, and agrees with the other ranks. */
bool sl_layer_check(sl_layer *layer, const shardloss_linear *given,
                    const shardloss_problem *problem);

/* active.c */

/* Finds the active rows, and gathers their labels, weights and upstream gradients. */
bool sl_gather_active(sl_layer *layer);

/* The loss's arguments for one chunk. It points into itself. */
typedef struct sl_chunk_loss {
    shardloss_problem problem;
    shardloss_upstream upstream;
    shardloss_results results;
    DLTensor logits, lists[SL_LISTS], top_classes;
    int64_t logits_shape[2], logits_strides[2], list_shape[2], top_shape[2];
} sl_chunk_loss;

void sl_describe_chunk(const sl_layer *layer, sl_chunk chunk, sl_chunk_loss *loss);

/* Writes the per-row results of all rows, and the totals, to the caller. */
bool sl_scatter_results(sl_layer *layer);

/* sizes.c */

/* Chooses this rank's wish for the number of chunks, and makes room for any that is not smaller. */
bool sl_reserve_products(sl_layer *layer);

/* products.c */

bool sl_begin_products(sl_layer *layer);
bool sl_make_logits(sl_layer *layer, sl_chunk chunk);
/* Takes the gradient that has replaced the chunk's logits. */
bool sl_add_gradients(sl_layer *layer, sl_chunk chunk);
/* Collective, even after a failure. Completes the gradients in the caller's tensors. */
bool sl_end_products(sl_layer *layer);

#endif
