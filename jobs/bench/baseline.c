#include "bench/baseline.h"

#include <math.h>

/* The shard is a whole problem to a context of one process. A row whose label is on another rank
 * gets class 0 here, with no gradient through it. */
struct baseline {
    shardloss_context *context;
    shardloss_problem problem;
    shardloss_results results;
    shardloss_upstream upstream;
    struct tensor *labels, *lse, *log_probs, *lse_upstream, *log_probs_upstream;
    double *max, *logit, *sum;
};

const char *baseline_refuses(const struct bench_op *op, const struct bench_settings *s,
                             DLDataType dtype) {
    (void)op, (void)dtype;
    bool plain = settings_are_plain(s) && s->problem.reduction == SHARDLOSS_MEAN &&
                 s->problem.denominator == 0;
    return plain ? NULL : "the baseline is the plain mean loss, with no masked logits";
}

bool baseline_prepare(struct bench_case *c) {
    struct baseline *s = batch_prepare(c) ? arena_alloc(&c->arena, 1, sizeof *s) : NULL;
    if (!s)
        return false;
    struct batch *b = c->state;
    b->baseline = s;
    s->labels = tensor_small(&c->arena, TYPE_I64, c->rows, 0);
    struct tensor **tensors[] = {&s->lse, &s->log_probs, &s->lse_upstream, &s->log_probs_upstream};
    for (size_t i = 0; i < sizeof tensors / sizeof *tensors; i++)
        *tensors[i] = tensor_small(&c->arena, TYPE_F64, c->rows, 0);
    s->max = arena_alloc(&c->arena, c->rows, sizeof(double));
    s->logit = arena_alloc(&c->arena, c->rows, sizeof(double));
    s->sum = arena_alloc(&c->arena, c->rows, sizeof(double));
    s->results = (shardloss_results)SHARDLOSS_RESULTS_INIT;
    s->results.saved_size = shardloss_saved_size(c->rows);
    s->results.saved = arena_alloc(&c->arena, s->results.saved_size, 1);
    if (team_failed(c->team))
        return false;

    s->problem = b->problem;
    s->problem.start = 0;
    s->problem.vocab_size = c->count;
    s->problem.labels = &s->labels->dl;
    s->results.lse = &s->lse->dl;
    s->results.log_probs = &s->log_probs->dl;
    s->upstream = (shardloss_upstream){.size = sizeof s->upstream,
                                       .log_probs = &s->log_probs_upstream->dl,
                                       .lse = &s->lse_upstream->dl};
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.queue = c->team->info.queue;
    config.device = c->team->info.tensor_device;
    config.threads = c->team->info.is_gpu ? 0 : c->team->info.threads;
    config.kernel_shape = c->team->info.kernel_shape;
    shardloss_status status = shardloss_context_create(&config, &s->context);
    return job_check(c->team->job, s->context, status);
}

void baseline_release(struct bench_case *c) {
    const struct baseline *s = ((struct batch *)c->state)->baseline;
    shardloss_context_destroy(s ? s->context : NULL);
}

static double *doubles(const struct tensor *tensor) {
    return (double *)tensor->host;
}

static bool owns(const struct bench_case *c, int64_t label) {
    return label >= c->start && label < c->start + c->count;
}

/* Returns the rows not ignored. */
static int64_t scan(struct bench_case *c, const struct batch *b, struct baseline *s) {
    const int64_t *labels = (const int64_t *)b->labels->host;
    int64_t *local = (int64_t *)s->labels->host;
    int64_t count = 0;
    for (int64_t row = 0; row < c->rows; row++) {
        bool ignored = labels[row] == b->problem.ignore_index;
        local[row] = ignored ? labels[row] : owns(c, labels[row]) ? labels[row] - c->start : 0;
        doubles(s->lse)[row] = -INFINITY; /* of an empty shard */
        count += !ignored;
    }
    if (c->count > 0)
        job_check(c->team->job, s->context,
                  shardloss_forward(s->context, &s->problem, &s->results));
    return count;
}

static void allreduce(struct bench_case *c, double *values, MPI_Op op) {
    team_reduce(c->team, values, (int)c->rows, op);
}

static void combine(struct bench_case *c, const struct batch *b, struct baseline *s) {
    const int64_t *labels = (const int64_t *)b->labels->host;
    const double *lse = doubles(s->lse);
    for (int64_t row = 0; row < c->rows; row++) {
        s->max[row] = lse[row];
        s->logit[row] = owns(c, labels[row]) ? doubles(s->log_probs)[row] + lse[row] : 0;
    }
    allreduce(c, s->max, MPI_MAX);
    for (int64_t row = 0; row < c->rows; row++)
        s->sum[row] = exp(lse[row] - s->max[row]);
    allreduce(c, s->logit, MPI_SUM);
    allreduce(c, s->sum, MPI_SUM);
}

/* With l the shard's softmax, lse has the gradient l, and log_probs has onehot - l. The loss needs
 * share * l - onehot, where share is the shard's part of the sum. */
static void emit(struct bench_case *c, struct batch *b, struct baseline *s, int64_t count) {
    const int64_t *labels = (const int64_t *)b->labels->host;
    b->results.loss = 0;
    for (int64_t row = 0; row < c->rows; row++) {
        bool ignored = labels[row] == b->problem.ignore_index;
        double weight = ignored ? 0 : 1 / (double)count;
        double loss = ignored ? 0 : s->max[row] + log(s->sum[row]) - s->logit[row];
        double share = exp(doubles(s->lse)[row] - s->max[row]) / s->sum[row];
        doubles(s->lse_upstream)[row] = weight * (share - owns(c, labels[row]));
        doubles(s->log_probs_upstream)[row] = -weight * owns(c, labels[row]);
        store_float(b->row_loss->dl.dtype, b->row_loss->host, row, (float)loss);
        b->results.loss += weight * loss;
    }
    if (c->count > 0)
        job_check(c->team->job, s->context,
                  shardloss_backward(s->context, &s->problem, s->results.saved,
                                     s->results.saved_size, &s->upstream, &b->output->dl));
}

bool baseline_call(struct bench_case *c) {
    struct batch *b = c->state;
    double start = seconds_now();
    int64_t count = scan(c, b, b->baseline);
    double scanned = seconds_now();
    combine(c, b, b->baseline);
    double combined = seconds_now();
    emit(c, b, b->baseline, count);
    c->split = (shardloss_info){.size = sizeof c->split,
                                .messages = 3,
                                .scan_seconds = scanned - start,
                                .combine_seconds = combined - scanned,
                                .emit_seconds = seconds_now() - combined};
    return !team_failed(c->team);
}
