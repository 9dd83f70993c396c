/* What a run trains on and started from, as the members of a checkpoint's metadata by which a
 * resumed run knows that it was given the same files. */
#ifndef JOBS_TRAIN_ORIGIN_H
#define JOBS_TRAIN_ORIGIN_H

#include "files/block.h"
#include "train/dataset.h"
#include "train/settings.h"

/* Adds those members to the object `origin`. */
bool origin_describe(json_t *origin, const struct train_settings *settings,
                     const struct dataset *data, const struct block *class_weights,
                     struct failure *failure);

/* Refuses an origin other than the one in `recorded`, the metadata of the checkpoint at `path`.
 * Otherwise it takes from there the start that this run's options leave out. */
bool origin_continue(json_t *origin, json_t *recorded, const char *path, const struct dataset *data,
                     struct failure *failure);

#endif
