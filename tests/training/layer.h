/* One rank's shard of an output layer, and the check of what the fused call makes of it.
 *
 * Hidden states, weights and biases are small multiples of powers of two, so the logits are exact
 * in f32, and the loss's own bounds carry over to the products. */
#ifndef TESTS_LAYER_H
#define TESTS_LAYER_H

#include "../loss/trial.h"

enum { HIDDEN, WEIGHT, BIAS, LAYER_PARTS };

/* All zeros but the sizes and the type: one label a row, no bias, all gradients, packed tensors. */
typedef struct layer_recipe {
    dimensions rows; /* the last axis, which is the columns', has the vocabulary's length */
    int64_t width;
    DLDataType type;
    unsigned features; /* beside LABEL or K_LABELS */
    context_kind context;
    bool drawn; /* shards, layouts, the bias, the gradients' types, which there are and which add */
} layer_recipe;

/* A test may change `linear`, and the trial's arguments, before a call. */
typedef struct layer {
    trial *trial;
    shardloss_linear linear;
    int64_t width;
    double *whole[LAYER_PARTS]; /* unsharded; without a bias, that is zeros */
    tensor *inputs[LAYER_PARTS], *gradients[LAYER_PARTS];
    bool rounds_slopes; /* the products take the logits' gradient in bf16 */
} layer;

layer *layer_new(rng *random, layer_recipe wanted);

/* Collective, as are the rest. Makes the call, and nothing else. */
shardloss_status layer_call(layer *l);
/* Expects the reference's results and gradients, and no other byte written. Returns a digest. */
uint64_t layer_run(layer *l);
/* Expects one refusal on all ranks, with these words, and no byte written. */
void layer_refused(layer *l, const char *words);

#endif
