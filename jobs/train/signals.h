/* Signals that ask a run to save its work and stop. */
#ifndef JOBS_TRAIN_SIGNALS_H
#define JOBS_TRAIN_SIGNALS_H

#include "cli/job.h"

/* From now on such a signal is only noted, except that a second Ctrl-C ends the process. */
void signals_catch(void);

/* Collective. The name of a signal that any rank has caught, or NULL. */
const char *signals_caught(const struct job *job);

#endif
