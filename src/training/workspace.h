/* What the fused output layer and AdamW keep from call to call. */
#ifndef SL_TRAINING_WORKSPACE_H
#define SL_TRAINING_WORKSPACE_H

#include "src/device/matrix.h"

/* The layer's large tensors. */
enum {
    SL_HIDDEN,
    SL_WEIGHT,
    SL_BIAS,
    SL_HIDDEN_GRADIENT, /* from here on, outputs, in the same order */
    SL_WEIGHT_GRADIENT,
    SL_BIAS_GRADIENT,
    SL_LAYER_TENSORS
};

/* The matrices that the products work with. All are f32 but where it says otherwise. */
enum {
    SL_CHUNK_HIDDEN, /* of the factors' type */
    SL_CHUNK_LOGITS,
    SL_CHUNK_ONES,   /* a row, whose product with the logits' gradient is the bias's */
    SL_CHUNK_SHARES, /* of the hidden states' gradient, a chunk for each worker */
    SL_WIDE_BIAS,
    SL_BIAS_SUM,
    SL_LOWER_HALVES, /* of a 16-bit weight gradient */
    /* A tile for each worker: of the weight or its gradient, and of 16-bit logits' gradients. */
    SL_WEIGHT_TILES,
    SL_LOGIT_TILES,
    SL_MATRICES
};

typedef struct sl_training_workspace {
    sl_multiplier multiplier;
    sl_buffer matrices[SL_MATRICES];
    sl_buffer layer_copies[SL_LAYER_TENSORS], adamw_copies[ADAMW_TENSORS];
    sl_scratch active_lists, hidden_sum, top_classes;
} sl_training_workspace;

void sl_training_workspace_free(sl_training_workspace *workspace);

#endif
