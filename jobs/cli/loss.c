#include <inttypes.h>

#include "cli/commands.h"
#include "cli/evaluation.h"
#include "cli/json.h"
#include "cli/targets.h"

struct settings {
    struct batch batch;
    struct request request;
    int divergence; /* -1 until it is given */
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
    int reduction = SHARDLOSS_MEAN;
    const struct option_spec specs[] = {
        {.help = "Input"},
        {"logits", "FILE", "f32, bf16, f16 or f64, of any shape", .text = &in[LOGITS]},
        {"axis", "N", "the axis of the classes (default -1, the last)", .integer = &axis},
        {"vocab-size", "N", "columns from N on are padding", .integer = &problem->vocab_size,
         .range = POSITIVE},
        {"labels", "FILE", "an integer for each row", .text = &in[LABELS]},
        {"multi-label", NULL, "the labels' last axis holds several for each row",
         .flag = &settings->batch.multi_label},
        {"label-weights", "FILE", "a weight for each label; implies --multi-label",
         .text = &in[LABEL_WEIGHTS]},
        {"soft-targets", "FILE", "a distribution, in the logits' shape", .text = &in[SOFT_TARGETS]},
        {"teacher", "FILE", "a teacher's logits: the loss is a KL divergence",
         .text = &in[TEACHER]},
        {.help = "Loss"},
        {"reduction", "mean|sum", "over the rows (default mean)", .choice = &reduction},
        {"denominator", "X", "what the mean divides by (default: the rows' weight)",
         .real = &problem->denominator, .range = POSITIVE},
        LOSS_OPTIONS(*problem, in[CLASS_WEIGHTS]),
        {"row-weights", "FILE", "a weight for each row", .text = &in[ROW_WEIGHTS]},
        {"temperature", "T", "divide the logits, and the teacher's, by T",
         .real = &problem->temperature, .range = POSITIVE},
        {"divergence", "forward|reverse", "KL(teacher||student), the default, or the reverse",
         .choice = &settings->divergence},
        {.help = "Report"},
        {"entropy", NULL, "the mean entropy", .flag = &request->entropy},
        {"accuracy", NULL, "how often the likeliest class is a label", .flag = &request->accuracy},
        {"top-k", "K", "how often one of the K likeliest is", .integer = &request->top_k,
         .range = POSITIVE},
        {"json", NULL, "print one JSON object", .flag = &settings->json},
        {.help = "Save, in the logits' shape and type"},
        {"save-grad", "FILE", "the gradient of the reduced loss", .text = &out[GRAD]},
        {"save-softmax", "FILE", "the softmax", .text = &out[SOFTMAX]},
        {"save-log-softmax", "FILE", "its logarithm", .text = &out[LOG_SOFTMAX]},
        {.help = "Save, for each row"},
        {"save-loss", "FILE", "the loss, unreduced", .text = &out[ROW_LOSS]},
        {"save-z-loss", "FILE", "the z-loss's part of it", .text = &out[ROW_Z_LOSS]},
        {"save-log-probs", "FILE", "the label's log-probability", .text = &out[LOG_PROBS]},
        {"save-entropy", "FILE", "the entropy", .text = &out[ENTROPY]},
        {"save-lse", "FILE", "the log of the sum of exponentials", .text = &out[LSE]},
        {"save-argmax", "FILE", "the likeliest class", .text = &out[ARGMAX]},
        {"save-top-k", "FILE", "the --top-k likeliest classes", .text = &out[TOP_CLASSES]},
        {"save-top-k-log-probs", "FILE", "their log-probabilities", .text = &out[TOP_LOG_PROBS]},
    };
    if (!options_parse(job, argc, argv, about, specs, sizeof specs / sizeof *specs))
        return false;
    problem->axis = (int)axis;
    problem->reduction = reduction;
    problem->divergence = settings->divergence < 0 ? SHARDLOSS_FORWARD_KL : settings->divergence;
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
    bool of_loss = out[GRAD] || out[ROW_LOSS] || out[ROW_Z_LOSS];
    bool of_top_k = out[TOP_CLASSES] || out[TOP_LOG_PROBS];
    bool of_logits =
        of_top_k || request->entropy || out[SOFTMAX] || out[LOG_SOFTMAX] || out[LSE] || out[ARGMAX];
    const struct option_rule rules[] = {
        {!in[LOGITS] && (in[LABELS] || in[SOFT_TARGETS] || in[TEACHER]),
         "--labels, --soft-targets and --teacher need --logits"},
        {!has_target(batch) && (of_loss || !of_logits),
         "the loss needs a target: --labels, --soft-targets or --teacher"},
        {in[SOFT_TARGETS] && in[TEACHER], "give --soft-targets or --teacher, not both"},
        {!has_labels(batch) &&
             (in[LABEL_WEIGHTS] || batch->multi_label || request->accuracy || out[LOG_PROBS]),
         "--label-weights, --multi-label, --accuracy and --save-log-probs need --labels"},
        {settings->divergence >= 0 && !in[TEACHER], "--divergence needs --teacher"},
        {batch->problem.denominator != 0 && batch->problem.reduction == SHARDLOSS_SUM,
         "--denominator needs --reduction mean"},
        {of_top_k && request->top_k == 0, "--save-top-k and --save-top-k-log-probs need --top-k"},
    };
    return options_check(rules, sizeof rules / sizeof *rules, failure);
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
    struct settings settings = {.batch.problem = SHARDLOSS_PROBLEM_INIT, .divergence = -1};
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
