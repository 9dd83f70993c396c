#include "bench/reference.h"

#include <math.h>
#include <stdlib.h>

/* One row's shard, on its way through the formulas. */
struct row {
    struct bench_case *c;
    const struct batch *b;
    int64_t index;
    struct reference_row *out;
    double *log_p, *slope; /* slope is dz/dx */
    double *q;             /* with a teacher, its log-probabilities */
    double weight, label_weight;
    double mass, divergence; /* over all ranks; the divergence is the student's own part */
};

static double *read_row(struct bench_case *c, const struct tensor *tensor, int64_t row) {
    const struct layout *layout = &((struct batch *)c->state)->layout;
    double *values = arena_alloc(&c->arena, c->count, sizeof *values);
    int64_t offset = row_offset(layout, row);
    for (int64_t j = 0; values && j < c->count; j++)
        values[j] = load_float(c->dtype, tensor->host, offset + j * layout->class_stride);
    return values;
}

bool reference_start(struct bench_case *c, struct reference *reference) {
    const struct batch *b = c->state;
    *reference = (struct reference){.rows = c->rows < PERIOD ? (int)c->rows : PERIOD};
    if (b->top_classes)
        reference->top_count = b->kind == TOPK ? b->top_classes->shape[1] : 1;
    /* A row's three working arrays, then its candidates. */
    reference->scratch = arena_alloc(&c->arena, 6 * c->count, sizeof(double));
    for (int i = 0; i < reference->rows; i++) {
        struct reference_row *row = &reference->row[i];
        row->logits = read_row(c, b->logits, i);
        row->other = b->other ? read_row(c, b->other, i) : NULL;
        row->entries = b->output ? arena_alloc(&c->arena, c->count, sizeof *row->entries) : NULL;
        row->top =
            arena_alloc(&c->arena, reference->top_count * c->team->info.ranks, sizeof *row->top);
    }
    return !team_failed(c->team);
}

bool reference_take_stored(struct bench_case *c, struct reference *reference) {
    struct tensor *stored = ((struct batch *)c->state)->logits;
    tensor_download(&c->arena, stored);
    for (int i = 0; i < reference->rows; i++)
        reference->row[i].stored = read_row(c, stored, i);
    return !team_failed(c->team);
}

/* Turns z into its log-softmax over all ranks, and returns lse. */
static double normalise(struct bench_case *c, double *z) {
    double max = -INFINITY, sum = 0;
    for (int64_t j = 0; j < c->count; j++)
        max = fmax(max, z[j]);
    team_reduce(c->team, &max, 1, MPI_MAX);
    for (int64_t j = 0; j < c->count; j++)
        sum += exp(z[j] - max);
    team_reduce(c->team, &sum, 1, MPI_SUM);
    double log_sum = log(sum);
    for (int64_t j = 0; j < c->count; j++)
        z[j] = z[j] - max - log_sum;
    return max + log_sum;
}

/* Of a cosine inside (-1, 1), whose angle stays under pi: settings.c sees to both. */
static double with_margin(const double margin[3], double cosine, double *slope) {
    double angle = margin[0] * acos(cosine) + margin[1];
    *slope *= margin[0] * sin(angle) / sqrt(1 - cosine * cosine);
    return cos(angle) - margin[2];
}

static int64_t label_at(const struct row *r, int64_t k) {
    return ((const int64_t *)r->b->labels->host)[r->index * r->c->settings->labels_per_row + k];
}

static void find_log_softmax(struct row *r) {
    const shardloss_problem *problem = &r->b->problem;
    double cap = problem->softcap;
    for (int64_t j = 0; j < r->c->count; j++) {
        double z = r->out->logits[j];
        r->slope[j] = problem->logit_scale / problem->temperature;
        if (has_margin(problem) && r->c->start + j == label_at(r, 0))
            z = with_margin(problem->margin, z, &r->slope[j]);
        z *= problem->logit_scale;
        if (cap > 0 && isfinite(z)) {
            r->slope[j] /= pow(cosh(z / cap), 2);
            z = cap * tanh(z / cap);
        }
        r->log_p[j] = z / problem->temperature;
    }
    r->out->lse = normalise(r->c, r->log_p);
    const double *stored = r->out->stored;
    for (int64_t j = 0; stored && j < r->c->count; j++)
        r->log_p[j] = problem->content == SHARDLOSS_SOFTMAX ? log(stored[j]) : stored[j];
}

static double weight_at(const struct tensor *weights, int64_t index) {
    return weights ? ((const float *)weights->host)[index] : 1;
}

static void find_target(struct row *r) {
    const struct batch *b = r->b;
    const struct bench_case *c = r->c;
    if (b->problem.teacher) {
        for (int64_t j = 0; j < c->count; j++)
            r->q[j] = r->out->other[j] / b->problem.temperature;
        normalise(r->c, r->q);
        return;
    }
    for (int64_t j = 0; j < c->count; j++)
        r->q[j] = b->problem.soft_targets ? r->out->other[j] : 0;
    int64_t labels = b->problem.soft_targets ? 0 : c->settings->labels_per_row;
    for (int64_t k = 0; k < labels; k++) {
        int64_t j = label_at(r, k) - c->start;
        if (j >= 0 && j < c->count)
            r->q[j] += weight_at(b->label_weights, r->index * labels + k);
    }
    double e = b->problem.label_smoothing;
    for (int64_t j = 0; j < c->count; j++)
        r->q[j] =
            weight_at(b->class_weights, c->start + j) * ((1 - e) * r->q[j] + e / (double)c->vocab);
    if (labels == 1)
        r->label_weight = weight_at(b->class_weights, label_at(r, 0));
}

/* 0 times an infinite logarithm is 0. */
static double times(double probability, double logarithm) {
    return probability == 0 ? 0 : probability * logarithm;
}

/* Jensen-Shannon's beta, where 0 stands for the forward KL or no teacher, and 1 for the reverse. */
static double beta_of(const struct row *r) {
    const shardloss_problem *problem = &r->b->problem;
    return problem->divergence == SHARDLOSS_JENSEN_SHANNON ? problem->beta
           : problem->divergence == SHARDLOSS_REVERSE_KL   ? 1
                                                           : 0;
}

/* Where beta is above 0: the logarithm of what the student is held against. */
static double log_mixture(const struct row *r, int64_t j) {
    double beta = beta_of(r), top = fmax(r->q[j], r->log_p[j]);
    if (beta == 1)
        return r->q[j];
    return top + log(beta * exp(r->q[j] - top) + (1 - beta) * exp(r->log_p[j] - top));
}

/* The weight of the student's divergence from that. */
static double student_share(const struct row *r) {
    return beta_of(r) == 1 ? 1 : 1 - beta_of(r);
}

static double target_at(const struct row *r, int64_t j) {
    return r->b->problem.teacher ? exp(r->q[j]) : r->q[j];
}

static void find_loss(struct row *r) {
    enum { MASS, DIVERGENCE, TEACHER_DIVERGENCE, ENTROPY, LOG_PROB, SUMS };
    double sums[SUMS] = {0};
    for (int64_t j = 0; j < r->c->count; j++) {
        double log_p = r->log_p[j], p = exp(log_p), q = target_at(r, j);
        double log_q = r->b->problem.teacher ? r->q[j] : 0;
        sums[MASS] += q;
        if (beta_of(r) > 0) {
            sums[DIVERGENCE] += times(p, log_p - log_mixture(r, j));
            sums[TEACHER_DIVERGENCE] += times(q, log_q - log_mixture(r, j));
        } else {
            sums[DIVERGENCE] += times(q, log_q - log_p);
        }
        sums[ENTROPY] -= times(p, log_p);
        sums[LOG_PROB] += r->c->start + j == label_at(r, 0) ? log_p : 0;
    }
    team_reduce(r->c->team, sums, SUMS, MPI_SUM);
    r->mass = sums[MASS];
    r->divergence = sums[DIVERGENCE];
    r->out->entropy = sums[ENTROPY];
    r->out->log_prob = sums[LOG_PROB];
    double loss = student_share(r) * r->divergence + beta_of(r) * sums[TEACHER_DIVERGENCE];
    r->out->loss =
        r->weight * (loss + r->b->problem.z_loss * r->label_weight * pow(r->out->lse, 2));
}

static double last_place(DLDataType type, double value) {
    int digits = type.code == kDLBfloat ? 7 : type.bits == 16 ? 10 : type.bits == 32 ? 23 : 52;
    int lowest = type.bits == 64 ? -1022 : digits == 10 ? -14 : -126;
    int exponent = isnormal(value) ? ilogb(value) : lowest;
    return ldexp(1, (exponent > lowest ? exponent : lowest) - digits);
}

/* A sum of terms, and the sum of their sizes, which its bound goes by. */
struct terms {
    double sum, size;
};

static void add(struct terms *terms, double term) {
    terms->sum += term;
    terms->size += fabs(term);
}

static void expect(struct row *r, int64_t j, struct terms terms, double scale) {
    double value = terms.sum * scale;
    double flushed = r->c->dtype.bits == 64 ? 1e-300 : 1e-36;
    r->out->entries[j] = (struct expected){value, 3e-5 * terms.size * scale +
                                                      last_place(r->c->dtype, value) + flushed};
}

static void add_loss_terms(const struct row *r, int64_t j, double upstream, struct terms *terms) {
    double p = exp(r->log_p[j]);
    double g = upstream * r->weight;
    if (beta_of(r) > 0) {
        double share = g * student_share(r);
        add(terms, share * times(p, r->log_p[j]));
        add(terms, -share * times(p, log_mixture(r, j)));
        add(terms, -share * p * r->divergence);
        terms->size += share * p; /* the logarithms carry an absolute error */
    } else {
        add(terms, g * r->mass * p);
        add(terms, -g * target_at(r, j));
    }
    add(terms, g * 2 * r->b->problem.z_loss * r->label_weight * r->out->lse * p);
}

static void find_gradient(struct row *r, double upstream) {
    const struct batch *b = r->b;
    double g = weight_at(b->row_upstream, r->index);
    for (int64_t j = 0; j < r->c->count; j++) {
        double p = exp(r->log_p[j]);
        struct terms terms = {0};
        add_loss_terms(r, j, upstream, &terms);
        if (b->lse)
            add(&terms, g * p);
        if (b->log_probs) {
            add(&terms, -g * p);
            add(&terms, r->c->start + j == label_at(r, 0) ? g : 0);
        }
        if (b->entropy) {
            add(&terms, -g * times(p, r->log_p[j]));
            add(&terms, -g * p * r->out->entropy);
        }
        expect(r, j, terms, r->slope[j]);
    }
}

static void find_softmax(struct row *r) {
    for (int64_t j = 0; j < r->c->count; j++) {
        if (r->b->kind == SOFTMAX) {
            expect(r, j, (struct terms){exp(r->log_p[j]), exp(r->log_p[j])}, 1);
        } else {
            r->out->entries[j] = like_a_loss(r->log_p[j]);
            r->out->entries[j].bound += last_place(r->c->dtype, r->log_p[j]);
        }
    }
}

/* With h = p * g for the softmax and h = g for its logarithm, both are h - p * sum(h). */
static void find_softmax_gradient(struct row *r) {
    double *h = r->q;
    double total[2] = {0};
    for (int64_t j = 0; j < r->c->count; j++) {
        h[j] = r->out->other[j] * (r->b->kind == SOFTMAX_BACKWARD ? exp(r->log_p[j]) : 1);
        total[0] += h[j];
        total[1] += fabs(h[j]);
    }
    team_reduce(r->c->team, total, 2, MPI_SUM);
    for (int64_t j = 0; j < r->c->count; j++) {
        double p = exp(r->log_p[j]);
        expect(r, j, (struct terms){h[j] - p * total[0], fabs(h[j]) + p * total[1]}, r->slope[j]);
    }
}

static int best_first(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;
    if (a->logit != b->logit)
        return a->logit > b->logit ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void find_top(struct row *r, struct candidate *mine, int64_t k) {
    struct bench_case *c = r->c;
    for (int64_t j = 0; j < c->count; j++)
        mine[j] = (struct candidate){r->out->logits[j], r->log_p[j], (double)(c->start + j)};
    qsort(mine, c->count, sizeof *mine, best_first);
    struct candidate *slots = r->out->top + c->team->info.rank * k;
    for (int64_t i = 0; i < k; i++)
        slots[i] = i < c->count ? mine[i] : (struct candidate){-INFINITY, 0, INFINITY};
    WITH_DEADLINE(c->team->job, "the reference's gather",
                  MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, r->out->top, (int)(k * sizeof *mine),
                                MPI_BYTE, c->team->comm));
    qsort(r->out->top, k * c->team->info.ranks, sizeof *mine, best_first);
}

/* What the reduced loss divides the rows' sum by, over the whole batch. */
static double denominator(const struct bench_case *c) {
    const struct batch *b = c->state;
    if (b->problem.reduction == SHARDLOSS_SUM)
        return 1;
    if (b->problem.denominator > 0)
        return b->problem.denominator;
    int64_t k = c->settings->labels_per_row;
    const struct tensor *by_label = k == 1 && !b->other ? b->class_weights : NULL;
    double total = 0;
    for (int64_t row = 0; row < c->rows; row++) {
        int64_t label = ((const int64_t *)b->labels->host)[row * k];
        if (label != b->problem.ignore_index)
            total += weight_at(b->row_weights, row) * weight_at(by_label, label);
    }
    return total > 0 ? total : INFINITY;
}

void reference_compute(struct bench_case *c, struct reference *reference) {
    const struct batch *b = c->state;
    double *scratch = reference->scratch;
    double upstream = has_target(b->kind) ? 1 / denominator(c) : 0;
    for (int i = 0; i < reference->rows; i++) {
        struct row r = {.c = c,
                        .b = b,
                        .index = i,
                        .out = &reference->row[i],
                        .log_p = scratch,
                        .slope = scratch + c->count,
                        .q = scratch + 2 * c->count,
                        .weight = weight_at(b->row_weights, i),
                        .label_weight = 1};
        r.out->ignored = has_target(b->kind) && label_at(&r, 0) == b->problem.ignore_index;
        if (r.out->ignored)
            continue;
        find_log_softmax(&r);
        if (has_target(b->kind)) {
            find_target(&r);
            find_loss(&r);
            int64_t repeats = (c->rows - i + PERIOD - 1) / PERIOD;
            reference->loss += upstream * (double)repeats * r.out->loss;
        }
        if (has_target(b->kind) && b->output)
            find_gradient(&r, upstream);
        else if (is_softmax_backward(b->kind))
            find_softmax_gradient(&r);
        else if (b->output)
            find_softmax(&r);
        if (reference->top_count)
            find_top(&r, (struct candidate *)(scratch + 3 * c->count), reference->top_count);
    }
}
