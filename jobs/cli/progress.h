/* A progress bar on stderr, drawn by rank 0 where that is a terminal. */
#ifndef JOBS_CLI_PROGRESS_H
#define JOBS_CLI_PROGRESS_H

#include "cli/job.h"

struct progress {
    bool on_terminal;
    bool visible;
    int64_t first, total;
    double started, drawn;
};

/* The work goes from `first` to `total`. */
struct progress progress_start(const struct job *job, int64_t first, int64_t total);

/* Redraws the bar, with the time left and the text, if it is due. */
__attribute__((format(printf, 3, 4))) void progress_show(struct progress *progress, int64_t done,
                                                         const char *format, ...);

/* Takes the bar off the screen, before other output or at the end. */
void progress_clear(struct progress *progress);

#endif
