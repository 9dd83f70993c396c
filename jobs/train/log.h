/* What a run shows as it goes: a bar on a terminal or else plain lines, and the metrics file.
 * Only rank 0 writes. */
#ifndef JOBS_TRAIN_LOG_H
#define JOBS_TRAIN_LOG_H

#include <stdio.h>

#include "cli/progress.h"
#include "train/settings.h"

struct validation {
    double loss, top1, top5;
};

/* It starts as all zeros. */
struct log {
    const struct train_settings *settings;
    bool prints;
    FILE *metrics;
    int64_t validation_in_file; /* the last step whose validation an earlier run wrote, or -1 */
    struct progress progress;
    int64_t steps;  /* in this run */
    double seconds; /* that they took */
};

/* After `done` steps in earlier runs. Metrics of any later steps, which will be taken again, are
 * dropped. Close it even if this fails. */
bool log_open(struct log *log, const struct job *job, const struct train_settings *settings,
              int64_t done, struct failure *failure);
void log_close(struct log *log);

/* Collective. Whether an earlier run wrote the validation of `step`, its last, to the metrics. */
bool log_has_validation(const struct log *log, const struct job *job, int64_t step);

__attribute__((format(printf, 2, 3))) void log_line(struct log *log, const char *format, ...);
bool log_step(struct log *log, int64_t step, double loss, double seconds, struct failure *failure);
bool log_validation(struct log *log, int64_t step, const struct validation *result,
                    struct failure *failure);

double log_rows_per_second(const struct log *log);
void validation_put(json_t *object, const struct validation *result);

#endif
