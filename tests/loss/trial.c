#include "trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "reference.h"
#include "route.h"

static bool chance(const trial *t, int n) {
    return t->placement.layout.random && one_in(t->placement.layout.random, n);
}

/* Small tensors keep their own layouts, and some stay on the host beside logits in a cl_mem. */
static layout side_layout(const trial *t) {
    layout how = {.random = chance(t, 3) ? NULL : t->placement.layout.random};
    how.queue = chance(t, 3) ? NULL : t->placement.layout.queue;
    return how;
}

/* The rows' shape or a flat list, with a last axis of `columns` if that is not 0. */
static dimensions row_dimensions(const trial *t, int64_t columns) {
    const batch *b = t->batch;
    dimensions dims = {1, {b->rows}, NO_AXIS};
    if (!chance(t, 3)) {
        dims.ndim = 0;
        for (int axis = 0; axis < b->dims.ndim; axis++)
            if (axis != b->dims.column_axis)
                dims.length[dims.ndim++] = b->dims.length[axis];
    }
    if (columns > 0 || chance(t, 5)) {
        dims.column_axis = dims.ndim++;
        dims.length[dims.column_axis] = columns > 0 ? columns : 1;
    }
    return dims;
}

static DLTensor *per_row(const trial *t, DLDataType type, int64_t columns, const double *values) {
    return dl(tensor_from(type, row_dimensions(t, columns), side_layout(t), values));
}

/* Equal values may go as a single number. */
static DLTensor *upstream_tensor(const trial *t, const double *values) {
    bool uniform = values && t->batch->rows > 0 && t->placement.layout.random;
    for (int64_t row = 1; uniform && row < t->batch->rows; row++)
        uniform = values[row] == values[0];
    if (!uniform)
        return per_row(t, t->batch->number_type, 0, values);
    dimensions single = {chance(t, 2) ? 0 : 1, {1}, NO_AXIS};
    return dl(tensor_from(t->batch->number_type, single, side_layout(t), values));
}

tensor *trial_dense(const trial *t, DLDataType type, const double *values) {
    static const double padding[] = {99, NAN, INFINITY};
    const batch *b = t->batch;
    shard mine = t->placement.shard;
    dimensions dims = b->dims;
    dims.length[dims.column_axis] = mine.columns;
    tensor *dense = tensor_new(type, dims, t->placement.layout);
    for (int64_t row = 0; values && row < b->rows; row++)
        for (int64_t j = mine.start; j < mine.start + mine.columns; j++)
            tensor_set(dense, row, j - mine.start,
                       j < b->vocab ? values[row * b->vocab + j]
                                    : padding[(row + j - b->vocab) % COUNT(padding)]);
    return dense;
}

static void place_inputs(trial *t) {
    const batch *b = t->batch;
    shardloss_problem *problem = &t->problem;
    t->logits = trial_dense(t, b->type, b->logits);
    problem->logits = dl(t->logits);
    problem->axis = b->dims.column_axis - (chance(t, 2) ? b->dims.ndim : 0);
    problem->start =
        t->placement.shard.rank_order ? SHARDLOSS_RANK_ORDER : t->placement.shard.start;
    problem->vocab_size = b->vocab;
    int64_t k = b->labels_per_row > 1 ? b->labels_per_row : 0;
    dimensions labels = row_dimensions(t, k), classes = {1, {b->vocab}, 0};
    problem->labels = dl(tensor_from(b->label_type, labels, side_layout(t), b->labels));
    problem->label_weights =
        dl(tensor_from(b->number_type, labels, side_layout(t), b->label_weights));
    problem->class_weights =
        dl(tensor_from(b->number_type, classes, side_layout(t), b->class_weights));
    problem->row_weights = per_row(t, b->number_type, 0, b->row_weights);
    problem->row_temperatures = per_row(t, b->number_type, 0, b->row_temperatures);
    if (b->soft_targets)
        problem->soft_targets = dl(trial_dense(t, b->dense_type, b->soft_targets));
    if (b->teacher)
        problem->teacher = dl(trial_dense(t, b->dense_type, b->teacher));
    if (b->output_gradient)
        t->output_gradient = trial_dense(t, b->dense_type, b->output_gradient);
    t->upstream.loss = b->d_loss;
    t->upstream.row_loss = upstream_tensor(t, b->d_row_loss);
    t->upstream.log_probs = upstream_tensor(t, b->d_log_probs);
    t->upstream.entropy = upstream_tensor(t, b->d_entropy);
    t->upstream.lse = upstream_tensor(t, b->d_lse);
}

static tensor *row_tensor(trial *t, bool wanted, DLDataType type, int64_t columns) {
    return wanted ? tensor_new(type, row_dimensions(t, columns), side_layout(t)) : NULL;
}

/* The same on all ranks, so that their bits can be compared. */
static DLDataType result_type(const batch *b) {
    return b->type.bits == 64 || b->number_type.bits == 64 ? F64 : F32;
}

static void place_outputs(trial *t) {
    const batch *b = t->batch;
    DLDataType type = result_type(b);
    shardloss_results *results = &t->results;
    t->output = t->placement.in_place ? t->logits : trial_dense(t, b->type, NULL);
    bool one_label = b->labels && b->labels_per_row == 1;
    results->row_loss = dl(t->rows[ROW_LOSS] = row_tensor(t, true, type, 0));
    results->row_z_loss = dl(t->rows[ROW_Z_LOSS] = row_tensor(t, true, type, 0));
    results->log_probs = dl(t->rows[LOG_PROBS] = row_tensor(t, one_label, type, 0));
    results->entropy = dl(t->rows[ROW_ENTROPY] = row_tensor(t, b->wants_entropy, type, 0));
    results->lse = dl(t->rows[LSE] = row_tensor(t, true, type, 0));
    results->argmax = dl(t->rows[ROW_ARGMAX] = row_tensor(t, b->wants_argmax, I64, 0));
    results->saved_size = shardloss_saved_size(b->rows);
    results->saved = scratch(results->saved_size, 1);
}

trial *trial_new(const batch *b, placement where) {
    trial *t = scratch(1, sizeof *t);
    const char *named = getenv("SHARDLOSS_TEST_ROUTE");
    if (named && where.route == BLOCKING)
        where.route = strcmp(named, "steps") == 0 ? STEPS : ENQUEUE;
    if (where.context == CALLERS_QUEUE)
        where.layout.queue = callers_queue();
    *t = (trial){.batch = b,
                 .placement = where,
                 .context = shared_context(where.context),
                 .problem = b->options,
                 .results = SHARDLOSS_RESULTS_INIT,
                 .upstream = SHARDLOSS_UPSTREAM_INIT};
    place_inputs(t);
    place_outputs(t);
    return t;
}

void trial_ask_top(trial *t, int64_t k) {
    t->k = k;
    t->top_classes = row_tensor(t, true, I64, k);
    t->top_log_probs = row_tensor(t, true, result_type(t->batch), k);
}

bool trial_reports(const trial *t, operation op) {
    return op == FORWARD || (op >= LOSS_GRAD && op <= LOG_SOFTMAX && !t->omit_results);
}

shardloss_status trial_call(trial *t, operation op) {
    if (t->placement.route != BLOCKING)
        return queued_call(t, op);
    shardloss_results *results = t->omit_results ? NULL : &t->results;
    DLTensor *output = dl(t->output), *output_gradient = dl(t->output_gradient);
    switch (op) {
    case FORWARD:
        return shardloss_forward(t->context, &t->problem, &t->results);
    case BACKWARD:
        return shardloss_backward(t->context, &t->problem, t->results.saved, t->results.saved_size,
                                  &t->upstream, output);
    case LOSS_GRAD:
        return shardloss_loss_grad(t->context, &t->problem, &t->upstream, results, output);
    case SOFTMAX:
        return shardloss_softmax(t->context, &t->problem, results, output);
    case LOG_SOFTMAX:
        return shardloss_log_softmax(t->context, &t->problem, results, output);
    case SOFTMAX_BACKWARD:
        return shardloss_softmax_backward(t->context, &t->problem, output_gradient, output);
    case LOG_SOFTMAX_BACKWARD:
        return shardloss_log_softmax_backward(t->context, &t->problem, output_gradient, output);
    default:
        return shardloss_topk(t->context, &t->problem, t->k, dl(t->top_classes),
                              dl(t->top_log_probs));
    }
}

static shardloss_status watched_call(trial *t, operation op) {
    tensors_before_call();
    shardloss_status status = trial_call(t, op);
    tensors_after_call();
    return status;
}

void trial_refused(trial *t, operation op, const char *words) {
    t->placement.waits = true;
    expect_common_failure(t->context, watched_call(t, op), SHARDLOSS_INVALID_ARGUMENT, words);
    expect_only_written(NULL, 0);
}

static void check_logarithm(const trial *t, const char *what, const tensor *got, int64_t row,
                            int64_t column, double want) {
    if (got)
        expect_near(what, row, tensor_get(got, row, column), want,
                    want == 0 && t->reference->row[row].ignored ? 0 : loss_bound(t->batch, want));
}

uint64_t trial_check_results(const trial *t) {
    const batch *b = t->batch;
    const reference *want = t->reference;
    const shardloss_results *got = &t->results;
    for (int64_t row = 0; row < b->rows; row++) {
        const row_reference *r = &want->row[row];
        check_logarithm(t, "row_loss", t->rows[ROW_LOSS], row, 0, r->loss);
        check_logarithm(t, "row_z_loss", t->rows[ROW_Z_LOSS], row, 0, r->z_loss);
        check_logarithm(t, "log_probs", t->rows[LOG_PROBS], row, 0, r->log_prob);
        check_logarithm(t, "entropy", t->rows[ROW_ENTROPY], row, 0, r->entropy);
        check_logarithm(t, "lse", t->rows[LSE], row, 0, r->lse);
        if (t->rows[ROW_ARGMAX])
            expect_near("argmax", row, tensor_get(t->rows[ROW_ARGMAX], row, 0), r->argmax, 0);
    }
    expect_near("loss", 0, got->loss, want->loss, loss_bound(b, want->loss));
    expect_near("z_loss", 0, got->z_loss, want->z_loss, loss_bound(b, want->z_loss));
    expect_near("sum", 0, got->sum, want->sum, loss_bound(b, want->sum));
    expect_near("denominator", 0, got->denominator, want->denominator,
                loss_bound(b, want->denominator) / 10);
    expect_near("count", 0, got->count, want->count, 0);
    if (b->wants_argmax)
        expect_near("correct", 0, got->correct, want->correct, 0);
    double totals[] = {got->loss, got->z_loss, got->sum, got->denominator};
    uint64_t digest = digest_bytes(0, totals, sizeof totals);
    for (int i = 0; i < ROW_OUTPUTS; i++)
        digest = tensor_digest(digest, t->rows[i]);
    return digest;
}

static uint64_t check_top(const trial *t) {
    const batch *b = t->batch;
    for (int64_t row = 0; row < b->rows; row++) {
        const int64_t *classes = reference_ranking(t->reference, row);
        for (int64_t i = 0; i < t->k; i++) {
            if (t->top_classes)
                expect_near("top class", row, tensor_get(t->top_classes, row, i), classes[i], 0);
            double log_p = classes[i] < 0 ? NAN : t->reference->log_p[row * b->vocab + classes[i]];
            check_logarithm(t, "top log_probs", t->top_log_probs, row, i, log_p);
        }
    }
    return tensor_digest(tensor_digest(0, t->top_classes), t->top_log_probs);
}

/* A failure's index is row * vocab + class. */
void trial_check_output(const trial *t, operation op) {
    const batch *b = t->batch;
    shard mine = t->placement.shard;
    entry *want = scratch(b->vocab, sizeof *want);
    for (int64_t row = 0; row < b->rows; row++) {
        if (op == SOFTMAX || op == LOG_SOFTMAX)
            reference_softmax(t->reference, row, op == LOG_SOFTMAX, want);
        else if (op == BACKWARD || op == LOSS_GRAD)
            reference_gradient(t->reference, row, t->problem.content, want);
        else
            reference_softmax_gradient(t->reference, row, op == LOG_SOFTMAX_BACKWARD,
                                       t->problem.content, want);
        for (int64_t j = mine.start; j < mine.start + mine.columns; j++) {
            entry e = j < b->vocab ? want[j] : (entry){0, 0};
            expect_near(j < b->vocab ? "output" : "padding", row * b->vocab + j,
                        tensor_get(t->output, row, j - mine.start), e.value,
                        e.bound == 0 ? 0 : e.bound + ulp(b->type, e.value));
        }
    }
}

void trial_run(trial *t, operation op) {
    bool emits = op != FORWARD && op != TOPK, softmax = op == SOFTMAX || op == LOG_SOFTMAX;
    bool reports = trial_reports(t, op);
    tensor *written[ROW_OUTPUTS + 1] = {emits ? t->output : NULL};
    uint64_t common = 0;
    if (expect_ok(t->context, watched_call(t, op))) {
        if (!t->reference)
            t->reference = reference_new(t->batch);
        for (int i = 0; reports && i < ROW_OUTPUTS; i++)
            written[i + 1] = t->rows[i];
        if (op == TOPK) {
            written[0] = t->top_classes;
            written[1] = t->top_log_probs;
        }
        expect_only_written(written, COUNT(written));
        common = op == TOPK ? check_top(t) : reports ? trial_check_results(t) : 0;
        if (emits)
            trial_check_output(t, op);
    }
    if (t->placement.context != ONE_PROCESS)
        expect_same_on_all_ranks("the results' bits", common);
    t->digest = tensor_digest(digest_bytes(t->digest, &common, sizeof common), written[0]);
    if (softmax && t->output == t->logits)
        t->problem.content = op == SOFTMAX ? SHARDLOSS_SOFTMAX : SHARDLOSS_LOG_SOFTMAX;
}
