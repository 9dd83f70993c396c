#include <inttypes.h>

#include "cli/commands.h"
#include "cli/evaluation.h"
#include "cli/json.h"
#include "cli/loss_options.h"
#include "cli/targets.h"

struct settings {
    struct batch batch;
    struct request request;
    struct option_table options;
    bool json;
};

static const char about[] =
    "Compute the loss of saved logits, each rank reading its own classes, a block of rows at a\n"
    "time. With no files, use a built-in batch.\n"
    "A FILE is x.npy, x.safetensors or x.safetensors:NAME.";

static bool parse(struct job *job, int argc, char **argv, struct settings *settings) {
    shardloss_problem *problem = &settings->batch.problem;
    struct request *request = &settings->request;
    const char **in = settings->batch.specs, **out = request->save;
    int64_t axis = -1;
    const struct option_spec inputs[] = {
        {.help = "Input"},
        {"logits", "FILE", "f32, bf16, f16 or f64, of any shape", .text = &in[LOGITS]},
        {"axis", "N", "the axis of the classes (default -1, the last)", .integer = &axis},
        {"vocab-size", "N", "columns from N on are padding", .integer = &problem->vocab_size,
         .range = POSITIVE},
        {"labels", "FILE", "an integer for each row", .text = &in[LABELS]},
        {"multi-label", NULL, "the labels' last axis holds several for each row",
         .flag = &settings->batch.multi_label, .needs = NEEDS_LABELS},
        {"label-weights", "FILE", "a weight for each label; implies --multi-label",
         .text = &in[LABEL_WEIGHTS], .needs = NEEDS_LABELS | NEEDS_NO_DENSE_TARGET},
        {"soft-targets", "FILE", "a distribution, in the logits' shape", .text = &in[SOFT_TARGETS],
         .needs = NEEDS_NO_TEACHER},
        {"teacher", "FILE", "a teacher's logits: the loss is a divergence", .text = &in[TEACHER]},
        {"row-weights", "FILE", "a weight for each row's loss", .text = &in[ROW_WEIGHTS],
         .needs = NEEDS_TARGET},
    };
    const struct option_spec outputs[] = {
        {.help = "Report"},
        {"entropy", NULL, "the mean entropy", .flag = &request->entropy},
        {"accuracy", NULL, "how often the likeliest class is a label", .flag = &request->accuracy,
         .needs = NEEDS_LABELS},
        {"top-k", "K", "how often one of the K likeliest is", .integer = &request->top_k,
         .range = POSITIVE, .needs = NEEDS_USE_OF_TOP_K},
        {"json", NULL, "print one JSON object", .flag = &settings->json},
        {.help = "Save, in the logits' shape and type"},
        {"save-grad", "FILE", "the gradient of the reduced loss", .text = &out[GRAD],
         .needs = NEEDS_TARGET},
        {"save-softmax", "FILE", "the softmax", .text = &out[SOFTMAX]},
        {"save-log-softmax", "FILE", "its logarithm", .text = &out[LOG_SOFTMAX]},
        {.help = "Save, for each row"},
        {"save-loss", "FILE", "the loss, unreduced", .text = &out[ROW_LOSS], .needs = NEEDS_TARGET},
        {"save-z-loss", "FILE", "the z-loss's part of it", .text = &out[ROW_Z_LOSS],
         .needs = NEEDS_TARGET},
        {"save-log-probs", "FILE", "the label's log-probability", .text = &out[LOG_PROBS],
         .needs = NEEDS_LABELS | NEEDS_ONE_LABEL},
        {"save-entropy", "FILE", "the entropy", .text = &out[ENTROPY]},
        {"save-lse", "FILE", "the log of the sum of exponentials", .text = &out[LSE]},
        {"save-argmax", "FILE", "the likeliest class", .text = &out[ARGMAX]},
        {"save-top-k", "FILE", "the --top-k likeliest classes", .text = &out[TOP_CLASSES],
         .needs = NEEDS_TOP_K},
        {"save-top-k-log-probs", "FILE", "their log-probabilities", .text = &out[TOP_LOG_PROBS],
         .needs = NEEDS_TOP_K},
    };
    option_table_add(&settings->options, inputs, sizeof inputs / sizeof *inputs);
    add_loss_options(&settings->options, problem, &in[CLASS_WEIGHTS], true);
    option_table_add(&settings->options, outputs, sizeof outputs / sizeof *outputs);
    if (!option_table_parse(&settings->options, job, argc, argv, about))
        return false;
    problem->axis = (int)axis;
    request->entropy |= out[ENTROPY] != NULL;
    return problem->axis == axis || REFUSE(&job->failure, "there is no axis %" PRId64, axis);
}

static bool has_labels(const struct batch *batch) {
    return batch->specs[LABELS] || !batch->specs[LOGITS];
}

static bool has_target(const struct batch *batch) {
    return has_labels(batch) || batch->specs[SOFT_TARGETS] || batch->specs[TEACHER];
}

static bool check_combination(const struct settings *settings, struct failure *failure) {
    const struct batch *batch = &settings->batch;
    const struct request *request = &settings->request;
    const char *const *in = batch->specs, *const *out = request->save;
    bool saves_top_k = out[TOP_CLASSES] || out[TOP_LOG_PROBS];
    bool describes_logits = saves_top_k || request->entropy || out[SOFTMAX] || out[LOG_SOFTMAX] ||
                            out[LSE] || out[ARGMAX];
    const struct option_rule rules[] = {
        {!in[LOGITS] && (in[LABELS] || in[SOFT_TARGETS] || in[TEACHER]),
         "--labels, --soft-targets and --teacher need --logits"},
        {!has_target(batch) && !describes_logits,
         "the loss needs a target: --labels, --soft-targets or --teacher"},
    };
    unsigned unmet =
        unmet_unless(has_target(batch), NEEDS_TARGET) |
        unmet_unless(has_labels(batch), NEEDS_LABELS) |
        unmet_unless(!batch->multi_label && !in[LABEL_WEIGHTS], NEEDS_ONE_LABEL) |
        unmet_unless(!in[SOFT_TARGETS] && !in[TEACHER], NEEDS_NO_DENSE_TARGET) |
        (in[TEACHER] ? NEEDS_NO_TEACHER : NEEDS_TEACHER) |
        unmet_unless(batch->problem.divergence == SHARDLOSS_JENSEN_SHANNON, NEEDS_JENSEN_SHANNON) |
        unmet_unless(batch->problem.reduction == SHARDLOSS_MEAN, NEEDS_MEAN) |
        (request->top_k > 0 ? NEEDS_NO_TOP_K : NEEDS_TOP_K) |
        unmet_unless(has_labels(batch) || saves_top_k, NEEDS_USE_OF_TOP_K);
    return options_check(rules, sizeof rules / sizeof *rules, failure) &&
           option_table_check(&settings->options, unmet, failure);
}

static double denominator(const struct batch *batch) {
    return batch->problem.denominator != 0 ? batch->problem.denominator : batch->weight;
}

static double reduce(const struct batch *batch, double sum) {
    return batch->problem.reduction == SHARDLOSS_SUM ? sum : mean_of(sum, denominator(batch));
}

static json_t *summarise(const struct job *job, const struct settings *settings,
                         const struct totals *totals) {
    const struct batch *batch = &settings->batch;
    const struct request *request = &settings->request;
    double count = (double)totals->count;
    json_t *summary = json_object();
    if (has_target(batch))
        json_put_number(summary, "loss", reduce(batch, totals->loss));
    if (batch_has_plain_labels(batch))
        json_put_number(summary, "perplexity",
                        exp(mean_of(totals->surprise, totals->surprise_weight)));
    if (batch->problem.z_loss != 0)
        json_put_number(summary, "z_loss", reduce(batch, totals->z_loss));
    if (request->entropy)
        json_put_number(summary, "entropy", mean_of(totals->entropy, count));
    if (request->accuracy)
        json_put_number(summary, "accuracy", mean_of((double)totals->correct, count));
    if (request->top_k > 0 && has_labels(batch))
        json_put_number(summary, "top_k_accuracy",
                        mean_of((double)totals->correct_in_top_k, count));
    if (has_target(batch)) {
        json_put_number(summary, "sum", totals->loss);
        json_put_number(summary, "denominator", denominator(batch));
    }
    json_object_update_new(summary,
                           json_pack("{sI sI sI ss si sb}", "count", (json_int_t)totals->count,
                                     "rows", (json_int_t)shape_elements(&batch->rows.shape),
                                     "vocab", (json_int_t)batch->problem.vocab_size, "dtype",
                                     type_name(batch->files[LOGITS].layout.type), "ranks",
                                     job->ranks, "built_in", !batch->specs[LOGITS]));
    return summary;
}

static bool check_top_k(const struct settings *settings, struct failure *failure) {
    int64_t k = settings->request.top_k, classes = settings->batch.problem.vocab_size;
    return k <= classes ||
           REFUSE(failure, "--top-k %" PRId64 " is more than the %" PRId64 " classes", k, classes);
}

bool loss_command(struct job *job, int argc, char **argv) {
    struct settings settings = {.batch.problem = SHARDLOSS_PROBLEM_INIT};
    struct batch *batch = &settings.batch;
    struct failure *failure = &job->failure;
    struct totals totals = {0};
    bool ok =
        parse(job, argc, argv, &settings) &&
        job_agree(job, check_combination(&settings, failure) && batch_open(batch, job, failure) &&
                           check_top_k(&settings, failure));
    settings.request.factor = reduce(batch, 1);
    ok = ok && evaluate_batch(job, batch, &settings.request, &totals);
    if (ok && job->rank == 0)
        json_print_summary(summarise(job, &settings, &totals), settings.json);
    batch_close(batch);
    return ok;
}
