/* The ranks that run one part of a sweep.
 *
 * A failure is noted in the job, as everywhere in the program. It may then be left unchecked until
 * the next team_agree, so long as the rank makes the same collective calls as the others. */
#ifndef JOBS_BENCH_TEAM_H
#define JOBS_BENCH_TEAM_H

#include "cli/job.h"

struct team {
    struct job *job;
    MPI_Comm comm;
    shardloss_context *context;
    shardloss_info info;
    bool own_memory;         /* whether any rank's device has memory apart from the host's */
    int neighbours;          /* ranks on this machine, this one included */
    double threads_per_core; /* busy ones, on the most crowded machine */
    double hop_seconds, bytes_per_second; /* of the link; NaN on one rank */
};

/* Collective over `comm`. `threads` is as in shardloss_config. Close the team even on failure. */
bool team_open(struct team *team, struct job *job, MPI_Comm comm, int threads);
void team_close(struct team *team);

/* Takes the status of a call on the team's context. */
bool team_ok(struct team *team, shardloss_status status);

/* Whether this rank has noted a failure, as after a run of allocations. */
static inline bool team_failed(const struct team *team) {
    return team->job->failure.exit_status != 0;
}

/* Collective: a barrier that makes any rank's failure everyone's. */
bool team_agree(struct team *team);

/* Collective, in place. */
void team_reduce(struct team *team, double *values, int count, MPI_Op op);

#endif
