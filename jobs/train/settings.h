/* The options of `shardloss train`. */
#ifndef JOBS_TRAIN_SETTINGS_H
#define JOBS_TRAIN_SETTINGS_H

#include <jansson.h>

#include "cli/job.h"

enum decay { DECAY_COSINE, DECAY_LINEAR, DECAY_NONE };

struct train_settings {
    const char *features, *labels, *class_weights;
    const char *validation_features, *validation_labels;
    const char *initial_weight, *initial_bias;
    int64_t width; /* of the built-in features */

    /* The recipe: what shapes the metrics and the checkpoints. A checkpoint records it. */
    int64_t classes; /* 0 until the labels show it */
    int64_t steps, batch, seed, warmup;
    bool no_shuffle, no_bias, normalize;
    double sample_rate;
    double lr, weight_decay, beta1, beta2, epsilon;
    int decay;
    shardloss_problem loss; /* only its options */
    int64_t checkpoint_every, validate_every;

    int64_t tensor_parallel, stop_after;
    int64_t log_every; /* 0 unless it is given */
    const char *checkpoint, *save_weights, *metrics;
    bool resume, json;
};

static inline bool train_has_bias(const struct train_settings *settings) {
    return !settings->no_bias && !settings->normalize;
}

/* Collective. `recorded` is a checkpoint's metadata, or NULL. Its recipe replaces the defaults,
 * and options that could not continue it are refused. */
bool train_settings_parse(struct job *job, int argc, char **argv, json_t *recorded,
                          struct train_settings *settings);

/* Adds the recipe to a checkpoint's metadata. */
void train_settings_record(const struct train_settings *settings, json_t *metadata);

/* Of step `step`, counted from 1. */
double train_learning_rate(const struct train_settings *settings, int64_t step);

#endif
