/* The classes that a step trains: all that its batch names, and a seeded share of the others. */
#ifndef JOBS_TRAIN_SAMPLER_H
#define JOBS_TRAIN_SAMPLER_H

#include "cli/job.h"
#include "files/block.h"
#include "train/settings.h"

/* It starts as all zeros. */
struct sampler {
    /* Of the latest step. */
    shardloss_sample sample;
    DLTensor weight_rows;   /* of this rank's shard */
    struct block labels;    /* of the whole batch, as numbers among the sampled classes */
    DLTensor class_weights; /* of the sampled classes, if the problem has any */
    struct block room_for_rows, room_for_weights;
};

/* Not collective. `problem` has the whole batch's labels and the place of this rank's
 * `shard_classes`. It becomes the problem over the sampled classes alone. */
bool sampler_draw(struct sampler *sampler, struct job *job, shardloss_context *context,
                  const struct train_settings *settings, int64_t step, int64_t shard_classes,
                  shardloss_problem *problem);
void sampler_free(struct sampler *sampler);

#endif
