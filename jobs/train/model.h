/* This rank's shard of the classifier, and its place in the grid of ranks.
 *
 * Ranks 0 to T - 1 are the first replica, and share its classes; the next T are the second. Each
 * replica takes a part of every batch. */
#ifndef JOBS_TRAIN_MODEL_H
#define JOBS_TRAIN_MODEL_H

#include "train/array.h"
#include "train/sampler.h"

enum parameter { WEIGHT, BIAS, PARAMETERS };
enum role { VALUE, FIRST_MOMENT, SECOND_MOMENT, GRADIENT, ROLES };

/* It starts as all zeros. */
struct model {
    struct job *job;
    const struct train_settings *settings;
    int replica, replicas;
    MPI_Comm same_replica;
    MPI_Comm same_shard; /* a rank from each replica */
    shardloss_context *context;
    int64_t width, start, count;
    int parameters; /* 1 without a bias */
    struct array arrays[PARAMETERS][ROLES];
    const DLTensor *class_weights;
    struct sampler sampler;
};

/* A replica's part of a batch. */
struct rows {
    int64_t first, count, in_batch;
    float *features; /* of these rows */
    int64_t *labels; /* of the whole batch */
};

/* Of a replica's rows. */
struct sums {
    double loss, weight, count, top1, top5;
};

/* All calls that return a bool are collective. Destroy it even if this fails. */
bool model_create(struct model *model, struct job *job, const struct train_settings *settings,
                  int64_t width, const DLTensor *class_weights);
void model_destroy(struct model *model);

/* The shape of a parameter over all ranks. */
struct shape model_shape(const struct model *model, enum parameter parameter);

/* Gives each class a direction that depends only on the seed, and a length of about 1. */
bool model_randomise(struct model *model);

/* Adds these rows to `sums`, with their accuracy if `accuracy`. It judges the model as it would be
 * used: over all classes, and with no margin. */
bool model_evaluate(struct model *model, const struct rows *rows, bool accuracy, struct sums *sums);

/* Adds these rows' training loss to `sums`, and takes a step of AdamW, counted from 1, on the whole
 * batch's, which is its sum / denominator. A loss that is not finite ruins the parameters. */
bool model_step(struct model *model, const struct rows *rows, int64_t step, double denominator,
                struct sums *sums);

/* Adds up the replicas' sums. */
void model_total(const struct model *model, struct sums *sums);

#endif
