/* One run of the program, on all its ranks: how they fail together, and never wait for ever.
 *
 * A function that fails sets job->failure (with REFUSE or FAIL) and returns false. Between a step
 * that may fail on one rank alone and the next collective call, pass its outcome to job_agree.
 * main prints the message. */
#ifndef JOBS_CLI_JOB_H
#define JOBS_CLI_JOB_H

#include <shardloss.h>

#include "files/failure.h"

struct job {
    int rank; /* in MPI_COMM_WORLD */
    int ranks;
    double timeout; /* seconds */
    struct failure failure;
};

/* Starts MPI. Call job_finish whatever it returns. */
bool job_start(struct job *job);

/* Collective. Prints any failure on rank 0, ends MPI, and returns the exit status. */
int job_finish(struct job *job, bool ok);

/* Collective. True if all ranks pass true. Otherwise all get the failure of the lowest rank that
 * has one, which is named unless every rank failed. */
bool job_agree(struct job *job, bool ok);

/* The same after work that is rank 0's alone, so that naming it would say nothing. */
bool job_agree_on_root(struct job *job, bool ok);

/* Turns a library call's status into a failure. After a timeout or a broken transport, when the
 * ranks can agree on nothing, it prints the message and exits with status 1. */
bool job_check(struct job *job, const shardloss_context *context, shardloss_status status);

/* Collective over `comm`. Destroy *context even if this fails. */
bool job_context(struct job *job, MPI_Comm comm, shardloss_context **context);

/* Makes a blocking MPI call. If it outlasts the timeout, the process names `operation`, and exits
 * with status 1. */
#define WITH_DEADLINE(job, operation, call)                                                        \
    (job_deadline(job, operation), (void)(call), job_deadline(job, NULL))
void job_deadline(const struct job *job, const char *operation);

/* On a monotonic clock. */
double seconds_now(void);

#endif
