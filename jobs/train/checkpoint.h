/* A run's checkpoint and saved weights. docs/training.md describes the format. Every call is
 * collective. */
#ifndef JOBS_TRAIN_CHECKPOINT_H
#define JOBS_TRAIN_CHECKPOINT_H

#include "train/folder.h"
#include "train/model.h"

/* How far a run has come. */
struct position {
    int64_t step;
    double loss; /* of that step */
};

/* It starts as all zeros. */
struct checkpoint {
    char path[PATH_MAX];
    struct folder folder; /* rank 0's */
    /* When resuming. */
    struct tensor_file old;
    json_t *metadata;
    struct position position;
};

/* Takes the folder for this run alone. With `resume` it must hold a checkpoint, whose metadata is
 * read and verified; without, it must hold none. Close it even if this fails. */
bool checkpoint_open(struct checkpoint *checkpoint, struct job *job, const char *folder,
                     bool resume);
void checkpoint_close(struct checkpoint *checkpoint);

/* Refuses tensors that do not match their checksums. */
bool checkpoint_load(struct checkpoint *checkpoint, struct model *model);

/* `origin` is as in origin.h. A rehearsal writes nothing, but finds out whether it could. */
bool checkpoint_save(const struct checkpoint *checkpoint, struct model *model,
                     const struct position *position, json_t *origin, bool rehearsal);

/* The same for a file of only the weight and the bias. */
bool weights_save(const char *path, struct model *model, bool rehearsal);

#endif
