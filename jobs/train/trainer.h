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
    struct log log;

    /* The whole batch's row numbers and labels, and this replica's part of it. */
    int64_t *indices, *labels;
    struct rows rows;

    struct position position;
    int64_t validated; /* the step that `validation` is of, or -1 */
    struct validation validation;
    int stop_signal;
};

/* From now on, SIGTERM and SIGUSR1 end the run after the step in progress. */
void trainer_catch_signals(void);

/* Collective. Trains until the last step, --stop-after or a signal. */
bool trainer_run(struct trainer *trainer);

#endif
