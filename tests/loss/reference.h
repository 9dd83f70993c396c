/* The formulas of docs/mathematics.md in float64, a row at a time, sharing nothing with the
 * library. Everything returned is scratch memory. */
#ifndef TESTS_REFERENCE_H
#define TESTS_REFERENCE_H

#include "batch.h"

/* An ignored row has zeros, and an argmax of -1. */
typedef struct row_reference {
    bool ignored;
    double loss, z_loss, log_prob, entropy, lse;
    int64_t argmax;
    double label_slope; /* the margin's */
} row_reference;

typedef struct reference {
    const batch *batch;
    double *logits; /* the batch's, after the margin */
    double *log_p;  /* rows x vocab, ignored rows too */
    row_reference *row;
    double loss, z_loss, sum, denominator;
    int64_t count, correct;
} reference;

/* An entry of an output like the logits, and how far off it may be before it is stored. */
typedef struct entry {
    double value, bound;
} entry;

reference *reference_new(const batch *b);

/* The bound on a loss, or on any other logarithm, computed from logits of the batch's type. */
double loss_bound(const batch *b, double loss);

/* Each fills a row's `vocab` entries. A gradient made from a stored softmax or log-softmax is
 * also allowed the effect of that rounding. */
void reference_softmax(const reference *r, int64_t row, bool logarithm, entry *out);
void reference_gradient(const reference *r, int64_t row, shardloss_content from, entry *out);
void reference_softmax_gradient(const reference *r, int64_t row, bool logarithm,
                                shardloss_content from, entry *out);

/* The row's classes, likeliest first, or -1 throughout for a NaN row. */
const int64_t *reference_ranking(const reference *r, int64_t row);

#endif
