/* Compares every entry of a call's outputs with the reference. */
#include <math.h>
#include <string.h>

#include "bench/reference.h"

/* Written so that NaN is wrong, and an infinity is right only where it is expected. */
static bool is_wrong(double got, struct expected expected) {
    return got != expected.value &&
           !(isfinite(expected.value) && fabs(got - expected.value) <= expected.bound);
}

static int64_t wrong_in_line(const struct bench_case *c, const struct reference *reference,
                             const char *line, int64_t row) {
    const struct expected *entries = reference->row[row % PERIOD].entries;
    int64_t wrong = 0;
    for (int64_t j = 0; j < c->count; j++)
        wrong += is_wrong(load_float(c->dtype, line, j), entries[j]);
    return wrong;
}

/* A row with the same bytes as the first of its kind has as many wrong entries. */
static int64_t wrong_in_rows(const struct bench_case *c, const struct reference *reference) {
    const struct batch *b = c->state;
    size_t size = type_size(c->dtype), stride = b->layout.outer_stride * size;
    int64_t wrong = 0, in_first[PERIOD];
    for (int64_t row = 0; row < c->rows; row++) {
        const char *line = b->output->host + row * stride;
        const char *first = b->output->host + row % PERIOD * stride;
        if (row < PERIOD)
            in_first[row] = wrong_in_line(c, reference, line, row);
        wrong += memcmp(line, first, c->count * size) == 0 ? in_first[row % PERIOD]
                                                           : wrong_in_line(c, reference, line, row);
    }
    return wrong;
}

static int64_t wrong_in_columns(const struct bench_case *c, const struct reference *reference) {
    const struct batch *b = c->state;
    const struct layout *layout = &b->layout;
    int64_t wrong = 0;
    for (int64_t outer = 0; outer < layout->outer; outer++) {
        for (int64_t j = 0; j < c->count; j++) {
            int64_t at = outer * layout->outer_stride + j * layout->class_stride;
            for (int64_t i = 0; i < layout->inner; i++)
                wrong += is_wrong(load_float(c->dtype, b->output->host, at + i),
                                  reference->row[(outer * layout->inner + i) % PERIOD].entries[j]);
        }
    }
    return wrong;
}

static bool is_wrong_at(const struct tensor *tensor, int64_t index, double expected) {
    return tensor &&
           is_wrong(load_float(tensor->dl.dtype, tensor->host, index), like_a_loss(expected));
}

static int64_t wrong_in_results(const struct batch *b, const struct reference *reference,
                                int64_t row) {
    const struct reference_row *r = &reference->row[row % PERIOD];
    int64_t wrong = is_wrong_at(b->row_loss, row, r->loss) + is_wrong_at(b->lse, row, r->lse) +
                    is_wrong_at(b->entropy, row, r->entropy) +
                    is_wrong_at(b->log_probs, row, r->log_prob);
    for (int64_t i = 0, at = row * reference->top_count; i < reference->top_count; i++, at++) {
        int64_t expected = r->ignored ? -1 : (int64_t)r->top[i].index;
        wrong += ((const int64_t *)b->top_classes->host)[at] != expected;
        wrong += is_wrong_at(b->top_log_probs, at, r->top[i].log_prob);
    }
    return wrong;
}

int64_t count_wrong(const struct bench_case *c, const struct reference *reference) {
    const struct batch *b = c->state;
    int64_t wrong = 0;
    if (b->output)
        wrong += (b->layout.inner == 1 ? wrong_in_rows : wrong_in_columns)(c, reference);
    if (is_backward(b->kind))
        return wrong;
    for (int64_t row = 0; row < c->rows; row++)
        wrong += wrong_in_results(b, reference, row);
    if (b->reduced_loss)
        return wrong + is_wrong_at(b->reduced_loss, 0, reference->loss);
    return wrong + (has_target(b->kind) && is_wrong(b->results.loss, like_a_loss(reference->loss)));
}
