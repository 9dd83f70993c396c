#include "bench/settings.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "bench/case.h"
#include "cli/options.h"

const DLDataType bench_dtypes[] = {
    {kDLFloat, 32, 1}, {kDLBfloat, 16, 1}, {kDLFloat, 16, 1}, {kDLFloat, 64, 1}};

enum { ITERATION_LIMIT = 1000000, LABEL_LIMIT = 65536 };

/* Options as they are parsed, where a setting holds them in another form. */
struct words {
    const char *op, *dtype, *rows, *vocab, *ranks, *scaling, *shape;
    int64_t axis;
    int memory, divergence, reduction;
    bool json, csv, soft_targets, teacher;
};

static const char *op_name(int index) {
    return bench_ops[index] ? bench_ops[index]->name : NULL;
}

static const char *dtype_name(int index) {
    int count = sizeof bench_dtypes / sizeof *bench_dtypes;
    return index < count ? type_name(bench_dtypes[index]) : NULL;
}

static const char *scaling_name(int index) {
    return (const char *[]){"strong", "weak", NULL}[index];
}

static void append_option(const struct option_spec *spec, char *text, size_t size) {
    char value[128] = "";
    if (spec->real)
        snprintf(value, sizeof value, "%g", *spec->real);
    else if (spec->text)
        snprintf(value, sizeof value, "%s", *spec->text);
    else if (!spec->flag)
        option_format(spec, value, sizeof value);
    size_t used = strlen(text);
    snprintf(text + used, size - used, "%s--%s%s%s", used ? " " : "", spec->name, *value ? "=" : "",
             value);
}

/* The specs from the second heading on change what is measured, so results name those given. */
static bool parse_specs(struct job *job, int argc, char **argv, const struct option_spec *specs,
                        size_t count, struct bench_settings *settings) {
    char about[1024] = "Time operations beside the fastest plain pass over the same bytes, and "
                       "check their results.\n\nOps:";
    for (int i = 0; bench_ops[i]; i++)
        snprintf(about + strlen(about), sizeof about - strlen(about), "%s%s", i % 5 ? "  " : "\n  ",
                 bench_ops[i]->name);
    struct option_table table = {0};
    option_table_add(&table, specs, count);
    if (!option_table_parse(&table, job, argc, argv, about))
        return false;
    for (size_t i = 0, headings = 0; i < count; i++) {
        headings += !specs[i].name;
        if (headings > 1 && table.given[i])
            append_option(&specs[i], settings->options, sizeof settings->options);
    }
    return true;
}

static bool parse_words(struct job *job, int argc, char **argv, struct bench_settings *s,
                        struct words *w) {
    shardloss_problem *p = &s->problem;
    const struct option_spec specs[] = {
        {.help = "Sweep (COUNTS is 512, a list 32,1K, or a range 1K:64K, 1K:64K:x4 or 8:32:8)"},
        {"op", "NAMES|all", "default: loss-grad", .text = &w->op},
        {"rows", "COUNTS", "default: 1024", .text = &w->rows},
        {"vocab", "COUNTS", "classes on all ranks together; default: 50257", .text = &w->vocab},
        {"dtype", "NAMES|all", "f32 (default), bf16, f16, f64", .text = &w->dtype},
        {"ranks", "COUNTS", "rank counts; default: all that were launched", .text = &w->ranks},
        {"scaling", "NAMES|all", "strong (default), weak (--vocab is a rank's share)",
         .text = &w->scaling},
        {"warmup", "N", "untimed calls first; default: 2", .integer = &s->warmup,
         .range = NOT_NEGATIVE},
        {"iterations", "N", "timed calls; default: 20", .integer = &s->iterations,
         .range = POSITIVE},
        {"seed", "N", "of the inputs; default: 1", .integer = &s->seed},
        {"json", NULL, "print an array, with an object a line of the table", .flag = &w->json},
        {"csv", NULL, "print the same fields as CSV", .flag = &w->csv},

        {.help = "Tensors"},
        {"shape", "COUNTS", "the logits' shape, in place of --rows and --vocab", .text = &w->shape},
        {"axis", "N", "of the classes; default: -1, the last", .integer = &w->axis},
        {"separate", NULL, "write to a separate output, not in place", .flag = &s->separate},
        {"row-padding", "N", "elements added to the row stride", .integer = &s->row_padding,
         .range = NOT_NEGATIVE},
        {"memory", "auto|host|device", "auto: the device's, if it has its own",
         .choice = &w->memory},
        {"spread", "X", "deviation of the logits; default: 2, or 0.1 for a margin",
         .real = &s->spread, .range = NOT_NEGATIVE},
        {"masked", "SHARE", "of the logits that are -inf", .real = &s->masked,
         .range = ZERO_TO_ONE},
        {"logit-scale", "X", "multiplies the logits", .real = &p->logit_scale, .range = POSITIVE},
        {"softcap", "X", "then they become X * tanh(z / X)", .real = &p->softcap,
         .range = POSITIVE},
        {"temperature", "X", "then divides them", .real = &p->temperature, .range = POSITIVE},
        {"from-output", NULL, "backward ops start from the (log-)softmax", .flag = &s->from_output},
        {"top-k", "K", "for the op topk; default: 5", .integer = &s->top_k, .range = POSITIVE},
        {"heads", "N", "for multiplex; default: 2", .integer = &s->heads, .range = POSITIVE},
        {"hidden", "H", "features a row, for the op linear; default: 768", .integer = &s->hidden,
         .range = POSITIVE},

        {.help = "Loss (targets and weights are random)"},
        {"soft-targets", NULL, "a distribution over all classes", .flag = &w->soft_targets},
        {"teacher", NULL, "a teacher's logits: the loss is a divergence", .flag = &w->teacher},
        {"multi-label", "K", "K weighted labels a row", .integer = &s->labels_per_row,
         .range = POSITIVE},
        {"divergence", "forward|reverse|js", "from a teacher: a KL, or Jensen-Shannon",
         .choice = &w->divergence},
        {"beta", "X", "the teacher's share of the mixture; default: 0.5", .real = &p->beta,
         .range = ZERO_TO_ONE},
        {"margin", "M1,M2,M3", "the label's cosine x becomes cos(M1 acos x + M2) - M3",
         .reals = p->margin, .count = 3},
        {"ignored", "SHARE", "of the rows that are ignored", .real = &s->ignored,
         .range = ZERO_TO_ONE},
        {"reduction", "mean|sum", "default: mean", .choice = &w->reduction},
        {"denominator", "X", "of the mean", .real = &p->denominator, .range = POSITIVE},
        {"label-smoothing", "X", "from 0 to 1", .real = &p->label_smoothing, .range = ZERO_TO_ONE},
        {"z-loss", "X", "the factor of lse^2", .real = &p->z_loss, .range = NOT_NEGATIVE},
        {"class-weights", NULL, "weigh the classes", .flag = &s->class_weights},
        {"row-weights", NULL, "weigh the rows", .flag = &s->row_weights},
        {"entropy", NULL, "also the entropy, with its gradient", .flag = &s->entropy},
        {"log-probs", NULL, "also the labels' log-probabilities, likewise", .flag = &s->log_probs},
        {"lse", NULL, "also the log-sum-exp, likewise", .flag = &s->lse},
        {"accuracy", NULL, "also the argmax and the accuracy", .flag = &s->accuracy},
    };
    return parse_specs(job, argc, argv, specs, sizeof specs / sizeof *specs, s);
}

static bool read_shape(const struct words *w, struct bench_settings *s, struct failure *failure) {
    struct list shape = {.count = 2};
    if (w->shape && (w->rows || w->vocab))
        return REFUSE(failure, "--shape replaces --rows and --vocab: give one or the others");
    if (w->shape && !list_of_counts("shape", w->shape, &shape, failure))
        return false;
    if (w->axis < -shape.count || w->axis >= shape.count)
        return REFUSE(failure, "--axis %" PRId64 " is out of range for %d axes (see --shape)",
                      w->axis, shape.count);
    int axis = (int)(w->axis + shape.count) % shape.count;
    if (!w->shape) {
        s->inner = axis;
        return list_of_counts("rows", w->rows ? w->rows : "1024", &s->rows, failure) &&
               list_of_counts("vocab", w->vocab ? w->vocab : "50257", &s->vocabs, failure);
    }
    s->vocabs = (struct list){1, {shape.values[axis]}};
    s->rows = (struct list){1, {1}};
    for (int i = shape.count - 1; i >= 0; i--) {
        if (i == axis)
            s->inner = s->rows.values[0];
        else if (__builtin_mul_overflow(s->rows.values[0], shape.values[i], &s->rows.values[0]))
            return REFUSE(failure, "--shape %s has too many elements", w->shape);
    }
    return true;
}

static bool read_ranks(struct job *job, const char *text, struct list *ranks) {
    *ranks = (struct list){1, {job->ranks}};
    if (text && !list_of_counts("ranks", text, ranks, &job->failure))
        return false;
    for (int i = 0; i < ranks->count; i++)
        if (ranks->values[i] > job->ranks)
            return REFUSE(&job->failure, "--ranks asks for %" PRId64 ", but %d were launched",
                          ranks->values[i], job->ranks);
    return true;
}

static const char *first_refusal(const struct bench_op *op, const struct bench_settings *s) {
    const char *reason = NULL;
    for (int i = 0; op->refuses && !reason && i < s->dtypes.count; i++)
        reason = op->refuses(op, s, bench_dtypes[s->dtypes.values[i]]);
    return reason;
}

/* An op that was named must run with every type. Under "all", the sweep skips what cannot. */
static bool read_ops(const char *text, struct bench_settings *s, struct failure *failure) {
    if (!list_of_names("op", text, op_name, &s->ops, failure))
        return false;
    for (int i = 0; strcmp(text, "all") != 0 && i < s->ops.count; i++) {
        const struct bench_op *op = bench_ops[s->ops.values[i]];
        const char *reason = first_refusal(op, s);
        if (reason)
            return REFUSE(failure, "--op %s: %s", op->name, reason);
    }
    return true;
}

static bool check_limits(const struct words *w, const struct bench_settings *s,
                         struct failure *failure) {
    if (w->json && w->csv)
        return REFUSE(failure, "give --json or --csv, not both");
    if (s->iterations > ITERATION_LIMIT || s->warmup > ITERATION_LIMIT)
        return REFUSE(failure, "--iterations and --warmup are at most %d", ITERATION_LIMIT);
    if (s->labels_per_row > LABEL_LIMIT || s->top_k > LABEL_LIMIT)
        return REFUSE(failure, "--multi-label and --top-k are at most %d", LABEL_LIMIT);
    if (s->heads > SHARDLOSS_MOST_HEADS)
        return REFUSE(failure, "--heads is at most %d", SHARDLOSS_MOST_HEADS);
    if (s->row_padding > INT32_MAX)
        return REFUSE(failure, "--row-padding is at most %d", INT32_MAX);
    if (s->spread > 1000)
        return REFUSE(failure, "--spread is at most 1000, so that f16 holds the peaks");
    if (w->soft_targets + w->teacher + (s->labels_per_row > 1) > 1)
        return REFUSE(failure, "give only one of --soft-targets, --teacher and --multi-label");
    if (!w->teacher && w->divergence)
        return REFUSE(failure, "--divergence needs --teacher");
    if (s->problem.beta != 0.5 && w->divergence != SHARDLOSS_JENSEN_SHANNON)
        return REFUSE(failure, "--beta needs --divergence js");
    const double *margin = s->problem.margin;
    if (has_margin(&s->problem) && (w->soft_targets || w->teacher || s->labels_per_row > 1))
        return REFUSE(failure, "--margin needs one label a row");
    if (has_margin(&s->problem) && (s->spread > 0.12 || margin[0] * M_PI_2 + margin[1] > M_PI))
        return REFUSE(failure, "--margin needs cosines: a --spread of at most 0.12, and "
                               "M1 * pi / 2 + M2 of at most pi");
    return true;
}

bool settings_are_plain(const struct bench_settings *s) {
    return s->target == TARGET_LABELS && s->labels_per_row == 1 && s->masked == 0 &&
           s->problem.label_smoothing == 0 && s->problem.z_loss == 0 && !has_margin(&s->problem) &&
           !(s->class_weights || s->row_weights) &&
           !(s->entropy || s->log_probs || s->lse || s->accuracy);
}

bool settings_parse(struct job *job, int argc, char **argv, struct bench_settings *s) {
    struct words w = {.op = "loss-grad", .dtype = "f32", .scaling = "strong", .axis = -1};
    *s = (struct bench_settings){.warmup = 2,
                                 .iterations = 20,
                                 .seed = 1,
                                 .spread = NAN,
                                 .hidden = 768,
                                 .problem = SHARDLOSS_PROBLEM_INIT,
                                 .labels_per_row = 1,
                                 .top_k = 5,
                                 .heads = 2};
    if (!parse_words(job, argc, argv, s, &w))
        return false;
    if (isnan(s->spread))
        s->spread = has_margin(&s->problem) ? 0.1 : 2;
    s->format = w.json ? FORMAT_JSON : w.csv ? FORMAT_CSV : FORMAT_TEXT;
    s->memory = w.memory;
    s->target = w.teacher ? TARGET_TEACHER : w.soft_targets ? TARGET_SOFT : TARGET_LABELS;
    s->problem.divergence = w.divergence;
    s->problem.reduction = w.reduction;
    struct failure *failure = &job->failure;
    return job_agree(job,
                     check_limits(&w, s, failure) && read_shape(&w, s, failure) &&
                         read_ranks(job, w.ranks, &s->ranks) &&
                         list_of_names("dtype", w.dtype, dtype_name, &s->dtypes, failure) &&
                         list_of_names("scaling", w.scaling, scaling_name, &s->scalings, failure) &&
                         read_ops(w.op, s, failure));
}
