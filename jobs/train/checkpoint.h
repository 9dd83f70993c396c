/* The model in files. docs/training.md describes the format. Every call is collective. */
#ifndef JOBS_TRAIN_CHECKPOINT_H
#define JOBS_TRAIN_CHECKPOINT_H

#include "train/model.h"

/* How far a run has come. */
struct position {
    int64_t step;
    double loss;   /* of that step */
    uint64_t data; /* a fingerprint of what it trains on */
};

/* It starts as all zeros. */
struct checkpoint {
    char path[PATH_MAX];
    struct file lock; /* rank 0's, on the folder */
    /* When resuming. */
    struct tensor_file old;
    json_t *metadata;
    struct position position;
};

/* Takes the folder for this run alone. With `resume` it must hold a checkpoint, whose metadata is
 * read; without, it must hold none. Close it even if this fails. */
bool checkpoint_open(struct checkpoint *checkpoint, struct job *job, const char *folder,
                     bool resume);
void checkpoint_close(struct checkpoint *checkpoint);

bool checkpoint_load(struct checkpoint *checkpoint, struct model *model);

/* Replaces the file at `path`. With a position it is a checkpoint; with NULL it holds only the
 * weight and the bias. A rehearsal writes nothing, but finds out whether it could. */
bool model_save(struct model *model, const char *path, const struct position *position,
                bool rehearsal);

/* Sets a parameter from a tensor file of any float type. */
bool model_initialise(struct model *model, enum parameter parameter, const char *spec);

#endif
