/* One rank's shard of an output layer, and the check of what the fused call makes of it.
 *
 * Hidden states, weights and biases are small multiples of powers of two, so the logits are exact
 * in f32, and the loss's own bounds carry over to the products. */
#ifndef TESTS_LAYER_H
#define TESTS_LAYER_H

#include "../loss/trial.h"

enum { HIDDEN, WEIGHT, BIAS, LAYER_PARTS };

typedef enum layer_form {
    BLOCKING_CALL,
    QUEUED_CALL,  /* with the test's own workspace and collectives, on the caller's queue */
    WAITING_CALL, /* the queued call with `wait`, and the context's own of both */
    LAYER_FORMS
} layer_form;

typedef enum layer_option {
    NORMALIZED = 1 << 0,
    SAMPLED = 1 << 1,      /* the weight and the bias have other rows between the shard's */
    UPDATED = 1 << 2,      /* AdamW in place of the weight's gradient */
    UNSUMMED = 1 << 3,     /* the test sums the hidden states' gradient */
    GATHERED = 1 << 4,     /* each rank passes some of the rows, which have one axis */
    TWO_PASSES = 1 << 5,   /* forward saves records for backward */
    SCALED_LATER = 1 << 6, /* the weight's gradient has a rest, and the test then takes a third */
} layer_option;

/* All zeros but the sizes and the type: one label a row, no bias, all gradients, packed tensors. */
typedef struct layer_recipe {
    dimensions rows; /* the last axis, which is the columns', has the vocabulary's length */
    int64_t width;
    DLDataType type;
    unsigned features; /* without K_LABELS or a teacher, LABEL goes without saying */
    context_kind context;
    bool drawn; /* shards, layouts, the bias, the gradients' types, which there are and which add */
    unsigned options;
    layer_form form;
} layer_recipe;

/* The student's layer, or the teacher's. */
typedef struct head {
    int64_t width;
    shard shard;
    double *whole[LAYER_PARTS]; /* unsharded; without a bias, that is zeros */
    tensor *inputs[LAYER_PARTS];
} head;

/* A test may change `linear`, and the trial's arguments, before a call. */
typedef struct layer {
    layer_recipe recipe;
    trial *trial;
    shardloss_linear linear;
    head student, teacher;
    tensor *gradients[LAYER_PARTS], *rest;
    int64_t *weight_row; /* of each of the shard's classes */
    shardloss_adamw update;
    tensor *moments[2];
    int64_t first_row, own_rows; /* with GATHERED */

    /* Of a queued call. */
    shardloss_steps steps;
    tensor *totals;
    int64_t gathers, sums; /* that the test's collectives have made */
} layer;

/* Collective. If so, the products run in the device's queue, and not on the host. */
static inline bool in_gpu_shape(void) {
    return info_of(shared_context(CALLERS_QUEUE)).kernel_shape == SHARDLOSS_SHAPE_GPU;
}

static inline bool layer_is(const layer *l, unsigned options) {
    return (l->recipe.options & options) != 0;
}

static inline bool layer_adds(const layer *l, int part) {
    return (l->linear.add >> part & 1) != 0;
}

/* What a gradient holds before a call that adds to it. */
static inline double earlier_value(int64_t row, int64_t column) {
    return (double)((row * 7 + column) % 9 - 4) / 64;
}

/* What the rows that are not sampled hold. */
#define UNSAMPLED_VALUE 7.0

/* layer.c */

layer *layer_new(rng *random, layer_recipe wanted);
bool row_is_ignored(const batch *b, int64_t row);
/* 1, or for cosines 1 over the row's length. */
double unit_factor(const layer *l, const head *h, int part, int64_t row);

/* layer_call.c */

/* Gives a queued call its buffers, unless it has them. */
shardloss_status layer_prepare(layer *l);
/* Collective, as are the rest. Makes the call, and nothing else. */
shardloss_status layer_call(layer *l);
/* The same between tensors_before_call and tensors_after_call. A queued call is then checked. */
shardloss_status layer_watched_call(layer *l);

/* layer_check.c */

/* Expects the reference's results and gradients, and no other byte written. Returns a digest. */
uint64_t layer_check(layer *l);
/* Makes the call, and checks it. */
uint64_t layer_run(layer *l);
/* Expects one refusal on all ranks, with these words, and no byte written. */
void layer_refused(layer *l, const char *words);

#endif
