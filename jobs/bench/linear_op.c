/* The fused output layer, with all three products. No plain pass is a floor for it. */
#include <math.h>

#include "bench/reference.h"
#include "cli/random.h"

struct layer {
    int64_t width; /* H */
    struct tensor *hidden, *weight, *hidden_gradient, *weight_gradient, *labels, *row_loss;
    shardloss_results results;
};

static const char *refuses(const struct bench_op *op, const struct bench_settings *s,
                           DLDataType dtype) {
    (void)op;
    const shardloss_problem *p = &s->problem;
    if (type_equal(dtype, TYPE_F64))
        return "it has no f64";
    bool plain =
        settings_are_plain(s) && p->softcap == 0 && p->logit_scale == 1 && p->temperature == 1;
    return plain ? NULL : "it times the plain loss; of the loss's options it takes --ignored";
}

/* Rows repeat after `period`, and the first is number `first`. */
static bool fill(struct bench_case *c, struct tensor *t, uint64_t stream, int64_t first,
                 int64_t period, double scale) {
    uint64_t seed = random_bits(c->settings->seed, stream);
    for (int64_t row = 0, at = 0; row < t->shape[0]; row++)
        for (int64_t i = 0; i < t->shape[1]; i++)
            store_float(t->dl.dtype, t->host, at++,
                        (float)scale *
                            random_normal(seed, (first + row) % period * t->shape[1] + i));
    return tensor_upload(&c->arena, t);
}

static struct tensor *matrix(struct bench_case *c, DLDataType type, int64_t rows, int64_t columns) {
    return tensor_new(&c->arena, type, 2, (int64_t[]){rows, columns}, NULL);
}

static bool prepare(struct bench_case *c) {
    struct layer *l = c->state = arena_alloc(&c->arena, 1, sizeof *l);
    if (!l)
        return false;
    int64_t width = l->width = c->settings->hidden;
    l->hidden = matrix(c, c->dtype, c->rows, width);
    l->hidden_gradient = matrix(c, c->dtype, c->rows, width);
    l->weight = matrix(c, c->dtype, c->count, width);
    l->weight_gradient = matrix(c, c->dtype, c->count, width);
    l->labels = tensor_small(&c->arena, TYPE_I64, c->rows, 0);
    l->row_loss = tensor_small(&c->arena, TYPE_F32, c->rows, 0);
    if (team_failed(c->team))
        return false;
    c->has_floor = false;
    c->passes[0] = (struct bench_pass){{l->hidden}, l->hidden_gradient, 0, l->hidden->bytes};
    c->passes[1] = (struct bench_pass){{l->weight}, l->weight_gradient, 0, l->weight->bytes};
    int64_t *labels = (int64_t *)l->labels->host;
    double share = c->settings->ignored;
    for (int64_t row = 0; row < c->rows; row++)
        labels[row] = floor((double)(row + 1) * share) > floor((double)row * share)
                          ? c->settings->problem.ignore_index
                          : random_label(c->settings->seed, row, c->vocab);
    return fill(c, l->hidden, 0, 0, INT64_MAX, 1) &&
           fill(c, l->weight, 1, c->start, INT64_MAX, c->settings->spread / sqrt((double)width));
}

static bool call(struct bench_case *c) {
    struct layer *l = c->state;
    shardloss_linear layer = SHARDLOSS_LINEAR_INIT;
    layer.hidden = &l->hidden->dl;
    layer.weight = &l->weight->dl;
    layer.hidden_gradient = &l->hidden_gradient->dl;
    layer.weight_gradient = &l->weight_gradient->dl;
    shardloss_problem problem = c->settings->problem;
    problem.labels = &l->labels->dl;
    l->results = (shardloss_results)SHARDLOSS_RESULTS_INIT;
    l->results.row_loss = &l->row_loss->dl;
    c->split.size = sizeof c->split;
    return team_ok(c->team,
                   shardloss_linear_loss(c->team->context, &layer, &problem, NULL, &l->results)) &&
           team_ok(c->team, shardloss_context_info(c->team->context, &c->split));
}

/* In float64, for a batch whose hidden states and labels repeat. A gradient's entry comes with the
 * sum of its terms' sizes. */
struct expectation {
    int64_t repeats[PERIOD]; /* of each kind of row; 0 if it is ignored */
    double loss[PERIOD];
    double *hidden, *weight_row;        /* [kind][H], [H] */
    double *slopes;                     /* [class][kind]: the logits, then the softmax */
    double (*hidden_gradient)[2], gain; /* [kind][H] */
};

static void load_row(const struct tensor *t, int64_t row, double *values) {
    for (int64_t i = 0; i < t->shape[1]; i++)
        values[i] = load_float(t->dl.dtype, t->host, row * t->shape[1] + i);
}

static void expect_softmax(struct bench_case *c, struct expectation *e, int kinds) {
    const struct layer *l = c->state;
    const int64_t *labels = (int64_t *)l->labels->host;
    double max[PERIOD], sums[2][PERIOD] = {{0}};
    for (int kind = 0; kind < PERIOD; kind++)
        max[kind] = -INFINITY;
    for (int64_t j = 0; j < c->count; j++) {
        load_row(l->weight, j, e->weight_row);
        for (int kind = 0; kind < kinds; kind++) {
            double logit = 0;
            for (int64_t i = 0; i < l->width; i++)
                logit += e->hidden[kind * l->width + i] * e->weight_row[i];
            e->slopes[j * PERIOD + kind] = logit;
            max[kind] = fmax(max[kind], logit);
            sums[1][kind] += labels[kind] == c->start + j ? logit : 0;
        }
    }
    team_reduce(c->team, max, PERIOD, MPI_MAX);
    for (int64_t at = 0; at < c->count * PERIOD; at++)
        sums[0][at % PERIOD] += e->slopes[at] = exp(e->slopes[at] - max[at % PERIOD]);
    team_reduce(c->team, &sums[0][0], 2 * PERIOD, MPI_SUM);
    for (int64_t at = 0; at < c->count * PERIOD; at++)
        e->slopes[at] /= sums[0][at % PERIOD];
    for (int kind = 0; kind < kinds; kind++)
        e->loss[kind] = e->repeats[kind] ? max[kind] + log(sums[0][kind]) - sums[1][kind] : 0;
}

/* The logits carry f32's rounding. A 16-bit gradient is rounded as it is stored, and a processor
 * that multiplies bf16 rounds its terms too. */
static bool is_wrong(const struct bench_case *c, const struct tensor *t, int64_t at,
                     const double value_and_size[2]) {
    bool narrow = c->dtype.bits == 16;
    double bound = (narrow ? 0x1p-7 : 1e-4 * (1 + c->settings->spread)) * value_and_size[1] +
                   (type_equal(c->dtype, TYPE_F16) ? 0x1p-24 : 1e-30);
    return !(fabs(load_float(c->dtype, t->host, at) - value_and_size[0]) <= bound);
}

static bool is_wrong_loss(const struct bench_case *c, double got, double value) {
    return !(fabs(got - value) <= like_a_loss(value).bound + 1e-5 * c->settings->spread);
}

/* Also sums this shard's part of the hidden states' gradient. */
static int64_t wrong_in_weight(struct bench_case *c, struct expectation *e, int kinds) {
    const struct layer *l = c->state;
    const int64_t *labels = (int64_t *)l->labels->host;
    int64_t wrong = 0;
    for (int64_t j = 0; j < c->count; j++) {
        load_row(l->weight, j, e->weight_row);
        for (int64_t i = 0; i < l->width; i++) {
            double sum[2] = {0};
            for (int kind = 0; kind < kinds; kind++) {
                double p = e->slopes[j * PERIOD + kind], q = labels[kind] == c->start + j;
                double gain = e->repeats[kind] ? e->gain : 0;
                double x = gain * e->hidden[kind * l->width + i] * (double)e->repeats[kind];
                double w = gain * e->weight_row[i];
                sum[0] += (p - q) * x;
                sum[1] += (p + q) * fabs(x);
                e->hidden_gradient[kind * l->width + i][0] += (p - q) * w;
                e->hidden_gradient[kind * l->width + i][1] += (p + q) * fabs(w);
            }
            wrong += is_wrong(c, l->weight_gradient, j * l->width + i, sum);
        }
    }
    return wrong;
}

static bool check(struct bench_case *c, int64_t *wrong) {
    struct layer *l = c->state;
    int64_t *labels = (int64_t *)l->labels->host, count = 0;
    int kinds = c->rows < PERIOD ? (int)c->rows : PERIOD;
    struct expectation e = {.hidden = arena_alloc(&c->arena, PERIOD * l->width, sizeof(double)),
                            .weight_row = arena_alloc(&c->arena, l->width, sizeof(double)),
                            .slopes = arena_alloc(&c->arena, PERIOD * c->count, sizeof(double)),
                            .hidden_gradient =
                                arena_alloc(&c->arena, PERIOD * l->width, 2 * sizeof(double))};
    for (int64_t row = 0; row < c->rows; row++) {
        labels[row] = labels[row % PERIOD];
        e.repeats[row % PERIOD] += labels[row] >= 0;
        count += labels[row] >= 0;
    }
    fill(c, l->hidden, 0, 0, PERIOD, 1);
    if (!team_agree(c->team) || !call(c))
        return false;
    arena_download(&c->arena);
    const shardloss_problem *p = &c->settings->problem;
    e.gain =
        p->reduction == SHARDLOSS_SUM ? 1 : 1 / (p->denominator ? p->denominator : (double)count);
    for (int kind = 0; kind < kinds; kind++)
        load_row(l->hidden, kind, e.hidden + kind * l->width);
    expect_softmax(c, &e, kinds);
    *wrong += wrong_in_weight(c, &e, kinds);
    team_reduce(c->team, e.hidden_gradient[0], (int)(2 * PERIOD * l->width), MPI_SUM);
    for (int64_t at = 0; at < c->rows * l->width; at++)
        *wrong += is_wrong(c, l->hidden_gradient, at, e.hidden_gradient[at % (PERIOD * l->width)]);
    double sum = 0;
    for (int64_t row = 0; row < c->rows; row++) {
        sum += e.loss[row % PERIOD];
        *wrong +=
            is_wrong_loss(c, load_float(TYPE_F32, l->row_loss->host, row), e.loss[row % PERIOD]);
    }
    *wrong += is_wrong_loss(c, l->results.loss, count ? e.gain * sum : 0);
    return true;
}

const struct bench_op linear_op = {"linear", 0, refuses, prepare, .call = call, .check = check};
