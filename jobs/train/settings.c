#include "train/settings.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cli/loss_options.h"
#include "files/file.h"

static const char about[] =
    "Train a linear classifier with AdamW, its classes sharded over the ranks. With no files,\n"
    "train on a built-in synthetic problem of 100,000 classes.\n"
    "A FILE is x.npy, x.safetensors or x.safetensors:NAME.";

static void add_data(struct option_table *table, struct train_settings *s) {
    const struct option_spec specs[] = {
        {.help = "Data"},
        {"features", "FILE", "rows x H, of any float type", .text = &s->features},
        {"labels", "FILE", "an integer for each row", .text = &s->labels},
        {"validation-features", "FILE", "held-out rows", .text = &s->validation_features,
         .needs = NEEDS_FEATURES},
        {"validation-labels", "FILE", "their labels", .text = &s->validation_labels},
        {"initial-weight", "FILE", "classes x H (default: zeros; random with --normalize)",
         .text = &s->initial_weight},
        {"initial-bias", "FILE", "one for each class (default: zeros)", .text = &s->initial_bias,
         .needs = NEEDS_BIAS},
    };
    option_table_add(table, specs, sizeof specs / sizeof *specs);
}

static void add_recipe(struct option_table *table, struct train_settings *s) {
    const struct option_spec specs[] = {
        {.help = "Training"},
        {"classes", "N", "how many (default: the largest label + 1)", .integer = &s->classes,
         .range = POSITIVE},
        {"width", "H", "of the built-in features (default 64)", .integer = &s->width,
         .range = POSITIVE, .needs = NEEDS_BUILT_IN_FEATURES},
        {"steps", "N", "of the whole schedule (default 500)", .integer = &s->steps,
         .range = NOT_NEGATIVE},
        {"batch", "N", "rows a step, over all replicas (default 256)", .integer = &s->batch,
         .range = POSITIVE},
        {"seed", "N", "of all that is random (default 0)", .integer = &s->seed,
         .needs = NEEDS_CHANCE},
        {"no-shuffle", NULL, "take the rows in the file's order", .flag = &s->no_shuffle},
        {"no-bias", NULL, "train only the weight", .flag = &s->no_bias},
        {"normalize", NULL, "the logits are cosines, and there is no bias", .flag = &s->normalize},
        {"sample-rate", "R", "a step trains its labels' classes, and this share of the rest",
         .real = &s->sample_rate, .range = ABOVE_ZERO_TO_ONE},
        {"lr", "X", "the peak learning rate (default 0.01)", .real = &s->lr, .range = NOT_NEGATIVE},
        {"warmup", "N", "steps up to the peak (default: steps / 20)", .integer = &s->warmup,
         .range = NOT_NEGATIVE},
        {"decay", "cosine|linear|none", "from the peak to 0 (default cosine)", .choice = &s->decay},
        {"weight-decay", "X", "AdamW's (default 0.01)", .real = &s->weight_decay,
         .range = NOT_NEGATIVE},
        {"beta1", "X", "AdamW's (default 0.9)", .real = &s->beta1, .range = ZERO_TO_ONE},
        {"beta2", "X", "AdamW's (default 0.999)", .real = &s->beta2, .range = ZERO_TO_ONE},
        {"epsilon", "X", "AdamW's (default 1e-8)", .real = &s->epsilon, .range = POSITIVE},
        {"validate-every", "N", "steps (default: only at the end)", .integer = &s->validate_every,
         .range = POSITIVE, .needs = NEEDS_HELD_OUT_ROWS},
        {"checkpoint-every", "N", "steps (default 1000)", .integer = &s->checkpoint_every,
         .range = POSITIVE, .needs = NEEDS_CHECKPOINT},
    };
    option_table_add(table, specs, sizeof specs / sizeof *specs);
    add_loss_options(table, &s->loss, &s->class_weights, false);
}

static void add_run(struct option_table *table, struct train_settings *s) {
    const struct option_spec specs[] = {
        {.help = "This run"},
        {"tensor-parallel", "T", "ranks that share the classes (default: all)",
         .integer = &s->tensor_parallel, .range = POSITIVE},
        {"checkpoint", "DIR", "keep DIR/checkpoint.safetensors", .text = &s->checkpoint},
        {"resume", NULL, "continue from the checkpoint, with its options", .flag = &s->resume,
         .needs = NEEDS_CHECKPOINT},
        {"stop-after", "N", "stop after N steps of this run", .integer = &s->stop_after,
         .range = POSITIVE},
        {"save-weights", "FILE", "when the run ends or stops, save weight and bias",
         .text = &s->save_weights},
        {"log-every", "N", "steps between lines (default 20, or none beside the bar)",
         .integer = &s->log_every, .range = POSITIVE, .needs = NEEDS_LOG},
        {"metrics", "FILE", "write a line of JSON for each step", .text = &s->metrics},
        {"json", NULL, "print one JSON object, and no log", .flag = &s->json},
    };
    option_table_add(table, specs, sizeof specs / sizeof *specs);
}

void train_settings_record(const struct train_settings *settings, json_t *metadata) {
    struct train_settings copy = *settings;
    struct option_table recipe = {0};
    add_recipe(&recipe, &copy);
    for (const struct option_spec *spec = recipe.specs; spec < recipe.specs + recipe.count;
         spec++) {
        char text[128];
        if (option_format(spec, text, sizeof text))
            json_object_set_new(metadata, spec->name, json_string(text));
    }
}

static bool restore(struct train_settings *settings, json_t *recorded, struct failure *failure) {
    struct option_table recipe = {0};
    add_recipe(&recipe, settings);
    for (const struct option_spec *spec = recipe.specs; spec < recipe.specs + recipe.count;
         spec++) {
        const char *text =
            spec->name ? json_string_value(json_object_get(recorded, spec->name)) : NULL;
        struct failure cause = {0};
        if (text && !spec->text && !option_assign(spec, text, &cause))
            return REFUSE(failure, "the checkpoint's metadata is damaged: %s", cause.message);
    }
    return true;
}

/* The learning rate and the like may change on purpose. These could only break the run. */
static bool check_continues(const struct train_settings *now, const struct train_settings *then,
                            struct failure *failure) {
    const char *changed = now->classes != then->classes         ? "classes"
                          : now->batch != then->batch           ? "batch"
                          : now->seed != then->seed             ? "seed"
                          : now->no_shuffle != then->no_shuffle ? "no-shuffle"
                          : now->no_bias != then->no_bias       ? "no-bias"
                          : now->normalize != then->normalize   ? "normalize"
                                                                : NULL;
    return !changed ||
           REFUSE(failure, "--%s differs from the checkpoint's; leave it out to resume", changed);
}

static bool check(const struct train_settings *s, const struct option_table *table, int ranks,
                  struct failure *failure) {
    const int64_t most = INT64_C(1) << 31;
    const struct option_rule rules[] = {
        {!s->features != !s->labels, "give both --features and --labels, or neither"},
        {!s->validation_features != !s->validation_labels,
         "give both --validation-features and --validation-labels, or neither"},
        {s->save_weights && !ends_with(s->save_weights, ".safetensors"),
         "--save-weights needs a name that ends in .safetensors"},
        {s->beta1 == 1 || s->beta2 == 1, "--beta1 and --beta2 must be below 1"},
        {s->steps >= most || s->batch >= most || s->width >= most,
         "--steps, --batch and --width must be below 2^31"},
    };
    bool uses_seed = !s->no_shuffle || s->sample_rate < 1 || (s->normalize && !s->initial_weight);
    unsigned unmet =
        (s->features ? NEEDS_BUILT_IN_FEATURES : NEEDS_FEATURES) |
        unmet_unless(!s->features || s->validation_features, NEEDS_HELD_OUT_ROWS) |
        unmet_unless(train_has_bias(s), NEEDS_BIAS) | unmet_unless(s->normalize, NEEDS_COSINES) |
        unmet_unless(uses_seed, NEEDS_CHANCE) | unmet_unless(s->checkpoint, NEEDS_CHECKPOINT) |
        unmet_unless(!s->json, NEEDS_LOG);
    return options_check(rules, sizeof rules / sizeof *rules, failure) &&
           option_table_check(table, unmet, failure) &&
           (ranks % s->tensor_parallel == 0 ||
            REFUSE(failure, "--tensor-parallel %" PRId64 " does not divide the number of ranks, %d",
                   s->tensor_parallel, ranks));
}

bool train_settings_parse(struct job *job, int argc, char **argv, json_t *recorded,
                          struct train_settings *s) {
    *s = (struct train_settings){.steps = 500,
                                 .batch = 256,
                                 .warmup = -1,
                                 .sample_rate = 1,
                                 .lr = 0.01,
                                 .weight_decay = 0.01,
                                 .beta1 = 0.9,
                                 .beta2 = 0.999,
                                 .epsilon = 1e-8,
                                 .loss = SHARDLOSS_PROBLEM_INIT,
                                 .tensor_parallel = job->ranks,
                                 .stop_after = INT64_MAX,
                                 .checkpoint_every = 1000};
    struct option_table table = {0};
    add_data(&table, s);
    add_recipe(&table, s);
    add_run(&table, s);
    struct failure *failure = &job->failure;
    bool ok = job_agree(job, !recorded || restore(s, recorded, failure));
    const struct train_settings then = *s;
    ok = ok && option_table_parse(&table, job, argc, argv, about) &&
         job_agree(job, check(s, &table, job->ranks, failure) &&
                            (!recorded || check_continues(s, &then, failure)));
    if (s->warmup < 0)
        s->warmup = s->steps / 20;
    return ok;
}

double train_learning_rate(const struct train_settings *s, int64_t step) {
    if (step <= s->warmup)
        return s->lr * (double)step / (double)s->warmup;
    double past = (double)(step - 1 - s->warmup) / (double)(s->steps - s->warmup);
    return s->lr * (s->decay == DECAY_COSINE   ? (1 + cos(M_PI * past)) / 2
                    : s->decay == DECAY_LINEAR ? 1 - past
                                               : 1);
}
