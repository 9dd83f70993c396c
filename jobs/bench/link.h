/* The network between a team's ranks, as plain MPI sees it. The step-time model starts from this.
 */
#ifndef JOBS_BENCH_LINK_H
#define JOBS_BENCH_LINK_H

#include "bench/team.h"

/* Collective. Sets the team's hop_seconds and bytes_per_second. */
bool link_measure(struct team *team);

#endif
