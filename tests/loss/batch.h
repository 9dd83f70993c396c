/* A whole, unsharded problem in plain doubles. Every rank holds all of it. */
#ifndef TESTS_BATCH_H
#define TESTS_BATCH_H

#include "../support/tensor.h"

/* Arrays are row-major, NULL where absent, and hold values of the type that will store them. */
typedef struct batch {
    int64_t rows, vocab;
    dimensions dims;        /* of the logits; the class axis's length is left to the shard */
    DLDataType type;        /* of the logits */
    DLDataType dense_type;  /* of soft targets, a teacher and an output's gradient */
    DLDataType number_type; /* of weights and upstream gradients */
    DLDataType label_type;
    shardloss_problem options; /* its numbers only */

    double *logits, *soft_targets, *teacher, *output_gradient; /* rows x vocab */
    int64_t labels_per_row;
    double *labels, *label_weights; /* rows x labels_per_row */
    double *class_weights, *row_weights, *row_temperatures;

    double d_loss; /* upstream gradients */
    double *d_row_loss, *d_log_probs, *d_entropy, *d_lse;

    bool wants_entropy, wants_argmax;
} batch;

/* Plain f32, rows x vocab, with copies of the values. NULL logits are zeros; labels may be NULL. */
batch *batch_new(int64_t rows, int64_t vocab, const double *logits, const double *labels);

typedef enum feature {
    LABEL = 1 << 0,
    K_LABELS = 1 << 1,
    SOFT_TARGETS = 1 << 2,
    FORWARD_KL = 1 << 3,
    REVERSE_KL = 1 << 4,
    SMOOTHING = 1 << 5,
    Z_LOSS = 1 << 6,
    SCALE = 1 << 7, /* logit scale and temperature */
    SOFTCAP = 1 << 8,
    CLASS_WEIGHTS = 1 << 9,
    ROW_WEIGHTS = 1 << 10,
    ENTROPY = 1 << 11,
    ARGMAX = 1 << 12,
    OUTPUT_GRADIENT = 1 << 13,
    ROW_UPSTREAM = 1 << 14, /* a gradient for each per-row result that there is */
    MASKS = 1 << 15,        /* -inf where no target lies, offset rows, and NaN in ignored rows */
    JENSEN_SHANNON = 1 << 16,
    MARGIN = 1 << 17, /* and logits that are cosines, under a large scale */
    ROW_TEMPERATURES = 1 << 18,
} feature;

/* What fixes the kernels that a drawn batch needs. */
typedef struct recipe {
    DLDataType type, dense_type;
    unsigned features;
} recipe;

batch *draw_batch(rng *random, recipe wanted, dimensions dims);

#endif
