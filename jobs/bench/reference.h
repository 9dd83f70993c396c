/* What a call on a repeating batch should give, in float64, by docs/mathematics.md. */
#ifndef JOBS_BENCH_REFERENCE_H
#define JOBS_BENCH_REFERENCE_H

#include "bench/batch.h"

struct expected {
    double value, bound;
};

struct candidate {
    double logit, log_prob, index;
};

struct reference_row {
    bool ignored;
    double loss, entropy, log_prob, lse;
    struct candidate *top;    /* the best classes first, if the op ranks any */
    struct expected *entries; /* the shard's part of the output, if the op has one */

    /* Inputs, as the call will read them. */
    double *logits, *other;
    double *stored; /* the output that a backward call starts from, if it does */
};

struct reference {
    int rows;
    int64_t top_count;
    struct reference_row row[PERIOD];
    double loss;
    double *scratch;
};

/* Allocates, and copies the inputs of the first rows. */
bool reference_start(struct bench_case *c, struct reference *reference);
/* Copies the output that has overwritten the logits. */
bool reference_take_stored(struct bench_case *c, struct reference *reference);
/* Collective. */
void reference_compute(struct bench_case *c, struct reference *reference);

/* This rank's entries of the latest call's outputs that are out of bounds. NaN is. Outputs that all
 * ranks share count on each. */
int64_t count_wrong(const struct bench_case *c, const struct reference *reference);

/* A loss, or another logarithm, with its bound. */
static inline struct expected like_a_loss(double value) {
    return (struct expected){value, 1e-5 * (1 + (value < 0 ? -value : value))};
}

#endif
