/* The loop of steps, with its validation and its checkpoints. */
#ifndef JOBS_TRAIN_TRAINER_H
#define JOBS_TRAIN_TRAINER_H

#include "train/checkpoint.h"
#include "train/dataset.h"
#include "train/log.h"

/* It starts as all zeros, but for the job. */
struct trainer {
    struct job *job;
    struct train_settings settings;
    struct dataset training, held_out; /* the second may have no rows */
    struct block class_weights;
    struct model model;
    struct checkpoint checkpoint;
    json_t *origin; /* as in origin.h */
    struct log log;

    int64_t *indices; /* of the whole batch's rows */
    struct rows rows;

    struct position position;
    int64_t saved;     /* the step that the checkpoint is of, or -1 */
    int64_t validated; /* the step that `validation` is of, or -1 */
    struct validation validation;
    const char *stop_signal; /* its name */
    /* A validation or the metrics failed. That harms no parameter, so the run saves, then fails. */
    bool report_failed;
};

/* Collective. Trains until the last step, --stop-after or a signal. */
bool trainer_run(struct trainer *trainer);

/* Whether the last step was taken, and validated if there are held-out rows. */
bool trainer_finished(const struct trainer *trainer);

#endif
