#include "reference.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The stated bounds are for float32 arithmetic; float64 is held to seven digits more. */
static double precision(const batch *b) {
    return b->type.bits == 64 ? 1e-7 : 1;
}

double loss_bound(const batch *b, double loss) {
    return 1e-5 * precision(b) * (1 + fabs(loss));
}

static double entry_bound(const batch *b, double size_of_terms) {
    return 3e-5 * precision(b) * size_of_terms + (b->type.bits == 64 ? 1e-300 : 1e-36);
}

/* A product in which 0 beats infinity: a class without mass adds nothing, even if it is masked. */
static double weighted(double weight, double value) {
    return weight == 0 ? 0 : weight * value;
}

static double or_default(const double *values, int64_t index, double otherwise) {
    return values ? values[index] : otherwise;
}

static long double z_of(const shardloss_problem *options, double x) {
    long double z = (long double)options->logit_scale * x;
    if (options->softcap > 0 && isfinite(x))
        z = options->softcap * tanhl(z / options->softcap);
    return z / options->temperature;
}

static double dz_dx(const shardloss_problem *options, double x) {
    double slope = options->logit_scale / options->temperature;
    if (options->softcap > 0)
        slope /= pow(cosh(options->logit_scale * x / options->softcap), 2);
    return slope;
}

static shardloss_problem options_at(const batch *b, int64_t row) {
    shardloss_problem options = b->options;
    options.temperature *= or_default(b->row_temperatures, row, 1);
    return options;
}

/* Each half turn of the angle lowers the logit by 2. */
static double with_margin(const double *m, double x, double *slope) {
    double angle = acos(fmax(-1, fmin(1, x))), turns = (m[0] * angle + m[1]) / M_PI, fallen = 0;
    bool is_angular = m[0] != 1 || m[1] != 0;
    while (turns >= 1) {
        turns -= 1;
        fallen += 2;
    }
    *slope = !is_angular ? fabs(x) <= 1 : fabs(x) < 1 ? m[0] * sin(turns * M_PI) / sin(angle) : 0;
    return isfinite(x) ? cos(turns * M_PI) - fallen - m[2] : x;
}

/* Returns lse. NaN, +inf or nothing but -inf make it, and every entry, NaN. */
static double log_softmax(const shardloss_problem *options, const double *x, int64_t vocab,
                          double *log_p) {
    double largest = -INFINITY;
    for (int64_t j = 0; j < vocab; j++)
        largest = x[j] > largest ? x[j] : largest;
    long double max = z_of(options, largest), sum = 0;
    for (int64_t j = 0; j < vocab; j++) {
        log_p[j] = (double)(z_of(options, x[j]) - max);
        sum += exp(log_p[j]);
    }
    double log_sum = (double)logl(sum);
    for (int64_t j = 0; j < vocab; j++)
        log_p[j] -= log_sum;
    return (double)(max + log_sum);
}

/* A row's target: the vector q, and the logarithm of a teacher's distribution. */
typedef struct target {
    double *q, *log_teacher;
    double mass, w_y;
    double beta; /* of a teacher: 0 is the forward KL, and 1 the reverse */
} target;

static int64_t label_at(const batch *b, int64_t row, int64_t i) {
    double label = b->labels[row * b->labels_per_row + i];
    return label == (double)b->options.ignore_index ? -1 : (int64_t)label;
}

static bool is_ignored(const batch *b, int64_t row) {
    for (int64_t i = 0; b->labels && i < b->labels_per_row; i++)
        if (label_at(b, row, i) >= 0)
            return false;
    return b->labels != NULL;
}

static void add_labels(const batch *b, int64_t row, target *t) {
    int64_t k = b->labels_per_row;
    for (int64_t i = 0; i < k; i++)
        if (label_at(b, row, i) >= 0)
            t->q[label_at(b, row, i)] += or_default(b->label_weights, row * k + i, 1);
    if (k == 1 && !b->label_weights)
        t->w_y = or_default(b->class_weights, label_at(b, row, 0), 1);
}

/* The caller frees q. */
static target target_of(const batch *b, int64_t row) {
    target t = {.q = calloc(2 * b->vocab, sizeof(double)), .w_y = 1};
    require(t.q);
    if (b->teacher) {
        shardloss_problem tempered = SHARDLOSS_PROBLEM_INIT;
        tempered.temperature = options_at(b, row).temperature;
        t.log_teacher = t.q + b->vocab;
        t.beta = b->options.divergence == SHARDLOSS_JENSEN_SHANNON
                     ? b->options.beta
                     : b->options.divergence == SHARDLOSS_REVERSE_KL;
        log_softmax(&tempered, b->teacher + row * b->vocab, b->vocab, t.log_teacher);
    } else if (b->labels && !b->soft_targets) {
        add_labels(b, row, &t);
    }
    double e = b->options.label_smoothing;
    if (b->options.smoothing_spares_label && b->vocab > 1)
        e *= (double)b->vocab / (double)(b->vocab - 1);
    long double mass = 0;
    for (int64_t j = 0; j < b->vocab; j++) {
        double given = or_default(b->soft_targets, row * b->vocab + j, t.q[j]);
        if (b->teacher && t.beta == 0)
            given = exp(t.log_teacher[j]);
        t.q[j] = or_default(b->class_weights, j, 1) * ((1 - e) * given + e / (double)b->vocab);
        mass += t.q[j];
    }
    t.mass = (double)mass;
    return t;
}

/* With beta above 0, the student is compared with this, under a weight of student_share. */
static double log_compared(const target *t, const double *log_p, int64_t j) {
    require(t->log_teacher);
    if (t->beta == 1)
        return t->log_teacher[j];
    return (double)logl(t->beta * expl(t->log_teacher[j]) + (1 - t->beta) * expl(log_p[j]));
}

static double student_share(const target *t) {
    return t->beta == 1 ? 1 : 1 - t->beta;
}

static double divergence_of(const target *t, const double *log_own, const double *log_p,
                            int64_t vocab) {
    long double sum = 0;
    for (int64_t j = 0; j < vocab; j++)
        sum += weighted(exp(log_own[j]), log_own[j] - log_compared(t, log_p, j));
    return (double)sum;
}

/* The cross-entropy or the divergence, without the z-loss and the row's weight. */
static double target_loss(const target *t, const double *log_p, int64_t vocab) {
    long double sum = 0;
    if (t->beta > 0)
        return student_share(t) * divergence_of(t, log_p, log_p, vocab) +
               (t->beta < 1 ? t->beta * divergence_of(t, t->log_teacher, log_p, vocab) : 0);
    for (int64_t j = 0; j < vocab; j++)
        sum += weighted(t->q[j], or_default(t->log_teacher, j, 0) - log_p[j]);
    return (double)sum;
}

static void add_row(reference *r, int64_t row, double lse) {
    const batch *b = r->batch;
    const double *x = r->logits + row * b->vocab, *log_p = r->log_p + row * b->vocab;
    row_reference *out = &r->row[row];
    target t = target_of(b, row);
    double weight = or_default(b->row_weights, row, 1);
    if (b->labels || b->soft_targets || b->teacher) {
        out->z_loss = b->options.z_loss == 0 ? 0 : weight * b->options.z_loss * t.w_y * lse * lse;
        out->loss = weight * target_loss(&t, log_p, b->vocab) + out->z_loss;
    }
    out->lse = lse;
    if (b->labels && b->labels_per_row == 1)
        out->log_prob = log_p[label_at(b, row, 0)];
    long double entropy = 0;
    for (int64_t j = 0; j < b->vocab; j++) {
        entropy -= weighted(exp(log_p[j]), log_p[j]);
        if (!isnan(lse) && (out->argmax < 0 || x[j] > x[out->argmax]))
            out->argmax = j;
    }
    out->entropy = (double)entropy;
    bool correct = false;
    for (int64_t i = 0; b->labels && out->argmax >= 0 && i < b->labels_per_row; i++)
        correct = correct || label_at(b, row, i) == out->argmax;
    r->correct += correct;
    r->count++;
    r->sum += out->loss;
    r->z_loss += out->z_loss;
    r->denominator += weight * t.w_y;
    free(t.q);
}

static double reduced(const reference *r, double sum) {
    if (r->batch->options.reduction == SHARDLOSS_SUM)
        return sum;
    return r->denominator == 0 ? 0 : sum / r->denominator;
}

reference *reference_new(const batch *b) {
    reference *r = scratch(1, sizeof *r);
    r->batch = b;
    r->log_p = scratch(b->rows * b->vocab, sizeof *r->log_p);
    r->row = scratch(b->rows, sizeof *r->row);
    const double *m = b->options.margin;
    bool has_margin = m[0] != 1 || m[1] != 0 || m[2] != 0;
    size_t bytes = b->rows * b->vocab * sizeof *r->logits;
    r->logits = has_margin ? memcpy(scratch(bytes, 1), b->logits, bytes) : b->logits;
    for (int64_t row = 0; row < b->rows; row++) {
        int64_t at = row * b->vocab;
        r->row[row] =
            (row_reference){.ignored = is_ignored(b, row), .argmax = -1, .label_slope = 1};
        if (has_margin && !r->row[row].ignored) {
            double *x = &r->logits[at + label_at(b, row, 0)];
            *x = with_margin(m, *x, &r->row[row].label_slope);
        }
        shardloss_problem options = options_at(b, row);
        double lse = log_softmax(&options, r->logits + at, b->vocab, r->log_p + at);
        if (!r->row[row].ignored)
            add_row(r, row, lse);
    }
    if (b->options.denominator != 0)
        r->denominator = b->options.denominator;
    r->loss = reduced(r, r->sum);
    r->z_loss = reduced(r, r->z_loss);
    return r;
}

void reference_softmax(const reference *r, int64_t row, bool logarithm, entry *out) {
    const batch *b = r->batch;
    for (int64_t j = 0; j < b->vocab; j++) {
        double log_p = r->log_p[row * b->vocab + j], p = exp(log_p);
        out[j] = logarithm ? (entry){log_p, loss_bound(b, log_p)} : (entry){p, entry_bound(b, p)};
    }
}

/* How far a probability can move by being stored, as itself or as its logarithm. */
static double storage_error(const batch *b, shardloss_content from, double log_p) {
    if (from == SHARDLOSS_SOFTMAX)
        return ulp(b->type, exp(log_p));
    return from == SHARDLOSS_LOG_SOFTMAX ? exp(log_p) * expm1(ulp(b->type, log_p)) : 0;
}

/* The terms of the loss, the label's log-probability, lse and the entropy are each a multiple of
 * p, less a multiple of q or of the one-hot label. A logarithm among the factors has the size
 * 1 + |itself|, as in the loss's bound. */
void reference_gradient(const reference *r, int64_t row, shardloss_content from, entry *out) {
    const batch *b = r->batch;
    const row_reference *known = &r->row[row];
    if (known->ignored) {
        for (int64_t j = 0; j < b->vocab; j++)
            out[j] = (entry){0, 0};
        return;
    }
    const double *log_p = r->log_p + row * b->vocab;
    target t = target_of(b, row);
    double g = (reduced(r, b->d_loss) + or_default(b->d_row_loss, row, 0)) *
               or_default(b->row_weights, row, 1);
    double g_label = or_default(b->d_log_probs, row, 0), g_lse = or_default(b->d_lse, row, 0);
    double g_entropy = or_default(b->d_entropy, row, 0), g_z = 2 * b->options.z_loss * t.w_y * g;
    double divergence = t.beta > 0 ? divergence_of(&t, log_p, log_p, b->vocab) : 0, total_error = 0;
    shardloss_problem options = options_at(b, row);
    for (int64_t j = 0; j < b->vocab; j++)
        total_error += storage_error(b, from, log_p[j]);
    for (int64_t j = 0; j < b->vocab; j++) {
        double p = exp(log_p[j]), log_pj = p == 0 ? 0 : log_p[j];
        double factor =
            g * t.mass + g_z * known->lse - g_label + g_lse - g_entropy * (log_pj + known->entropy);
        double size = fabs(g * t.mass) + fabs(g_z) * (1 + fabs(known->lse)) + fabs(g_label) +
                      fabs(g_lse) + fabs(g_entropy) * (1 + fabs(log_pj) + known->entropy);
        if (t.beta > 0 && p != 0) {
            double compared = log_compared(&t, log_p, j), share = g * student_share(&t);
            factor += share * (log_pj - compared - divergence);
            size += fabs(share) * (1 + fabs(log_pj) + fabs(compared) + divergence);
        }
        double hot = b->d_log_probs && label_at(b, row, 0) == j ? g_label : 0;
        double slope = dz_dx(&options, r->logits[row * b->vocab + j]) *
                       (b->labels && label_at(b, row, 0) == j ? known->label_slope : 1);
        double p_error = storage_error(b, from, log_p[j]) + p * total_error;
        out[j].value = slope * (factor * p - g * t.q[j] + hot);
        out[j].bound = entry_bound(b, slope * (size * p + fabs(g * t.q[j]) + fabs(hot))) +
                       slope * size * p_error;
    }
    free(t.q);
}

void reference_softmax_gradient(const reference *r, int64_t row, bool logarithm,
                                shardloss_content from, entry *out) {
    const batch *b = r->batch;
    const double *log_p = r->log_p + row * b->vocab, *dy = b->output_gradient + row * b->vocab;
    long double sum = 0;
    shardloss_problem options = options_at(b, row);
    double sum_size = 0, sum_error = 0, total_error = 0;
    for (int64_t j = 0; j < b->vocab; j++) {
        double weight = logarithm ? 1 : exp(log_p[j]), error = storage_error(b, from, log_p[j]);
        sum += weight * dy[j];
        sum_size += weight * fabs(dy[j]);
        sum_error += logarithm ? 0 : error * fabs(dy[j]);
        total_error += error;
    }
    for (int64_t j = 0; j < b->vocab; j++) {
        double p = exp(log_p[j]), own = logarithm ? dy[j] : p * dy[j];
        double slope = dz_dx(&options, b->logits[row * b->vocab + j]);
        double p_error = storage_error(b, from, log_p[j]) + 2 * p * total_error;
        out[j].value = slope * (own - p * (double)sum);
        out[j].bound = entry_bound(b, slope * (fabs(own) + p * sum_size)) +
                       slope * (p_error * (fabs(dy[j]) + sum_size) + p * sum_error);
    }
}

static int likelier_first(const void *a, const void *b, void *logits) {
    const double *x = logits;
    int64_t i = *(const int64_t *)a, j = *(const int64_t *)b;
    return x[i] > x[j] || (x[i] == x[j] && i < j) ? -1 : 1;
}

const int64_t *reference_ranking(const reference *r, int64_t row) {
    const batch *b = r->batch;
    bool broken = isnan(r->log_p[row * b->vocab]);
    int64_t *classes = scratch(b->vocab, sizeof *classes);
    for (int64_t j = 0; j < b->vocab; j++)
        classes[j] = broken ? -1 : j;
    if (!broken)
        qsort_r(classes, b->vocab, sizeof *classes, likelier_first, b->logits + row * b->vocab);
    return classes;
}
