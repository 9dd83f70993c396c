#include "cli/evaluation.h"

#include <inttypes.h>

#include "cli/progress.h"

struct evaluation {
    struct job *job;
    struct batch *batch;
    const struct request *request;
    shardloss_context *context;
    bool wanted[RESULTS];
    struct layout layouts[RESULTS];
    struct tensor_file *files[RESULTS];
    struct block blocks[RESULTS]; /* all that are like the logits take turns in the first */
    struct outputs outputs;
};

static bool like_logits(enum result result) {
    return result <= LOG_SOFTMAX;
}

/* This rank's part of a result, for those rows. */
static struct box result_box(const struct evaluation *e, enum result result,
                             const struct box *rows) {
    if (like_logits(result))
        return batch_shard_box(e->batch, rows);
    return result >= TOP_CLASSES ? box_with_axis(rows, rows->shape.ndim, 0, e->request->top_k)
                                 : *rows;
}

static struct layout result_layout(const struct evaluation *e, enum result result) {
    struct layout layout = e->batch->files[LOGITS].layout;
    if (like_logits(result))
        return layout;
    if (result == ARGMAX || result == TOP_CLASSES)
        layout.type = TYPE_I64;
    else if (!type_equal(layout.type, TYPE_F64))
        layout.type = TYPE_F32;
    layout.shape = result_box(e, result, &(struct box){.shape = e->batch->rows.shape}).shape;
    layout_pack(&layout, false);
    return layout;
}

static bool plan_results(struct evaluation *e, struct failure *failure) {
    static const char *const names[RESULTS] = {"grad",   "softmax",   "log_softmax",    "loss",
                                               "z_loss", "log_probs", "entropy",        "lse",
                                               "argmax", "top_k",     "top_k_log_probs"};
    e->wanted[LOG_PROBS] = batch_has_plain_labels(e->batch);
    e->wanted[ENTROPY] = e->request->entropy;
    e->wanted[TOP_CLASSES] = e->request->top_k > 0;
    for (int i = 0; i < RESULTS; i++) {
        struct layout *layout = &e->layouts[i];
        *layout = result_layout(e, i);
        if (!e->request->save[i])
            continue;
        for (int input = 0; input < INPUTS; input++)
            if (!tensor_spare(e->batch->specs[input], e->request->save[i], failure))
                return false;
        e->files[i] = outputs_add(&e->outputs, e->request->save[i], names[i], layout->type,
                                  &layout->shape, layout_is_column_major(layout), failure);
        if (!e->files[i])
            return false;
        *layout = e->files[i]->layout;
        e->wanted[i] = true;
    }
    return true;
}

static struct tiling plan_blocks(const struct evaluation *e) {
    const struct layout *logits = &e->batch->files[LOGITS].layout;
    int64_t row_bytes = 16 * e->request->top_k + 64;
    if (e->wanted[GRAD] || e->wanted[SOFTMAX] || e->wanted[LOG_SOFTMAX])
        row_bytes += logits->shape.length[e->batch->problem.axis] / e->job->ranks *
                     (int64_t)type_size(logits->type);
    return batch_tiling(e->batch, e->job->ranks, row_bytes);
}

static struct block *result_block(struct evaluation *e, enum result result) {
    return &e->blocks[like_logits(result) ? 0 : result];
}

static DLTensor *result_tensor(struct evaluation *e, enum result result) {
    return e->wanted[result] ? &result_block(e, result)->tensor : NULL;
}

static bool prepare(struct evaluation *e, int first, int last, const struct box *rows) {
    bool ok = true;
    for (int i = first; ok && i <= last; i++) {
        struct box box = result_box(e, i, rows);
        ok = !e->wanted[i] ||
             block_prepare(result_block(e, i), &e->layouts[i], &box.shape, &e->job->failure);
    }
    return ok;
}

/* Every rank has the per-row results, and rank 0 writes them. */
static bool save(struct evaluation *e, int first, int last, const struct box *rows) {
    bool ok = true;
    for (int i = first; ok && i <= last; i++) {
        struct box box = result_box(e, i, rows);
        ok = !e->files[i] || !(like_logits(i) || e->job->rank == 0) ||
             box_write(e->files[i], &box, result_tensor(e, i)->data, &e->job->failure);
    }
    return ok;
}

static shardloss_problem without_target(const shardloss_problem *problem) {
    shardloss_problem plain = SHARDLOSS_PROBLEM_INIT;
    plain.logits = problem->logits;
    plain.axis = problem->axis;
    plain.start = problem->start;
    plain.vocab_size = problem->vocab_size;
    plain.logit_scale = problem->logit_scale;
    plain.softcap = problem->softcap;
    plain.temperature = problem->temperature;
    return plain;
}

static bool compute_loss(struct evaluation *e, struct totals *totals) {
    shardloss_problem problem = e->batch->problem;
    problem.reduction = SHARDLOSS_SUM;
    problem.denominator = 0;
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    results.row_loss = result_tensor(e, ROW_LOSS);
    results.row_z_loss = result_tensor(e, ROW_Z_LOSS);
    results.log_probs = result_tensor(e, LOG_PROBS);
    results.entropy = result_tensor(e, ENTROPY);
    results.lse = result_tensor(e, LSE);
    results.argmax = result_tensor(e, ARGMAX);
    results.want_accuracy = e->request->accuracy;
    shardloss_upstream upstream = SHARDLOSS_UPSTREAM_INIT;
    upstream.loss = e->request->factor;

    shardloss_status status =
        e->wanted[GRAD]
            ? shardloss_loss_grad(e->context, &problem, &upstream, &results, result_tensor(e, GRAD))
            : shardloss_forward(e->context, &problem, &results);
    totals->loss += results.sum;
    totals->z_loss += results.z_loss;
    totals->count += results.count;
    totals->correct += results.correct;
    return job_check(e->job, e->context, status);
}

static bool compute_top_k(struct evaluation *e) {
    shardloss_problem problem = without_target(&e->batch->problem);
    return !e->wanted[TOP_CLASSES] ||
           job_check(e->job, e->context,
                     shardloss_topk(e->context, &problem, e->request->top_k,
                                    result_tensor(e, TOP_CLASSES),
                                    result_tensor(e, TOP_LOG_PROBS)));
}

static bool has_margin(const shardloss_problem *problem) {
    return problem->margin[0] != 1 || problem->margin[1] != 0 || problem->margin[2] != 0;
}

static bool save_softmax(struct evaluation *e, enum result result, const struct box *rows) {
    if (!e->wanted[result])
        return true;
    const shardloss_problem *whole = &e->batch->problem;
    shardloss_problem problem = without_target(whole);
    if (has_margin(whole)) {
        problem.labels = whole->labels;
        problem.ignore_index = whole->ignore_index;
        memcpy(problem.margin, whole->margin, sizeof problem.margin);
    }
    return job_agree(e->job, prepare(e, result, result, rows)) &&
           job_check(e->job, e->context,
                     (result == SOFTMAX ? shardloss_softmax : shardloss_log_softmax)(
                         e->context, &problem, NULL, result_tensor(e, result))) &&
           job_agree(e->job, save(e, result, result, rows));
}

static bool label_in_top_k(struct evaluation *e, int64_t row) {
    int64_t k = e->request->top_k, count = e->batch->labels_a_row;
    const int64_t *classes = result_tensor(e, TOP_CLASSES)->data;
    const int64_t *labels = e->batch->blocks[LABELS].tensor.data;
    for (int64_t i = row * count; i < (row + 1) * count; i++)
        for (int64_t j = row * k; j < (row + 1) * k; j++)
            if (labels[i] == classes[j] && labels[i] != e->batch->problem.ignore_index)
                return true;
    return false;
}

static double row_result(struct evaluation *e, enum result result, int64_t row) {
    return load_float(e->layouts[result].type, e->blocks[result].tensor.data, row);
}

static void add_rows(struct evaluation *e, int64_t rows, struct totals *totals) {
    for (int64_t row = 0; row < rows; row++) {
        if (batch_row_ignored(e->batch, row))
            continue;
        double weight = batch_row_weight(e->batch, row);
        if (batch_has_plain_labels(e->batch) && weight != 0) {
            totals->surprise -= weight * row_result(e, LOG_PROBS, row);
            totals->surprise_weight += weight;
        }
        if (e->wanted[ENTROPY])
            totals->entropy += row_result(e, ENTROPY, row);
        if (e->wanted[TOP_CLASSES])
            totals->correct_in_top_k += label_in_top_k(e, row);
    }
}

static bool evaluate_block(struct evaluation *e, const struct box *rows, struct totals *totals) {
    struct job *job = e->job;
    bool ok =
        job_agree(job, batch_read(e->batch, rows, &job->failure) && prepare(e, GRAD, GRAD, rows) &&
                           prepare(e, ROW_LOSS, TOP_LOG_PROBS, rows)) &&
        compute_loss(e, totals) && compute_top_k(e) &&
        job_agree(job, save(e, GRAD, GRAD, rows) && save(e, ROW_LOSS, TOP_LOG_PROBS, rows)) &&
        save_softmax(e, SOFTMAX, rows) && save_softmax(e, LOG_SOFTMAX, rows);
    if (ok)
        add_rows(e, shape_elements(&rows->shape), totals);
    return ok;
}

static bool evaluate_blocks(struct evaluation *e, struct totals *totals) {
    struct tiling tiling = plan_blocks(e);
    int64_t all_rows = shape_elements(&tiling.shape), done = 0;
    struct progress progress = progress_start(e->job, 0, all_rows);
    bool ok = true;
    for (int64_t index = 0; ok && index < tiling.boxes; index++) {
        struct box rows = tiling_box(&tiling, index);
        ok = evaluate_block(e, &rows, totals);
        done += shape_elements(&rows.shape);
        progress_show(&progress, done, "%" PRId64 " of %" PRId64 " rows", done, all_rows);
    }
    progress_clear(&progress);
    return ok;
}

bool evaluate_batch(struct job *job, struct batch *batch, const struct request *request,
                    struct totals *totals) {
    struct evaluation e = {.job = job, .batch = batch, .request = request};
    bool ok = job_agree(job, plan_results(&e, &job->failure)) && outputs_create(job, &e.outputs) &&
              job_context(job, MPI_COMM_WORLD, &e.context) && evaluate_blocks(&e, totals) &&
              outputs_publish(job, &e.outputs);
    shardloss_context_destroy(e.context);
    outputs_close(&e.outputs);
    for (int i = 0; i < RESULTS; i++)
        block_free(&e.blocks[i]);
    return ok;
}
