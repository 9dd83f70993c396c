/* The folder of a run's checkpoints, which one run uses at a time. */
#ifndef JOBS_TRAIN_FOLDER_H
#define JOBS_TRAIN_FOLDER_H

#include <limits.h>

#include "files/failure.h"

/* All zeros is one that was not taken. */
struct folder {
    bool taken;
    char lock_path[PATH_MAX];
    int lock;
};

/* Creates it if need be, locks it, and removes the drafts of runs that were killed. */
bool folder_take(struct folder *folder, const char *path, struct failure *failure);
void folder_release(struct folder *folder);

#endif
