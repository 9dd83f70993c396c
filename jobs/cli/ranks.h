/* Where each rank runs. */
#ifndef JOBS_CLI_RANKS_H
#define JOBS_CLI_RANKS_H

#include "cli/job.h"
#include "cli/json.h"

/* Collective. On rank 0, *ranks becomes an array with an object a rank: rank, host, platform,
 * device, is_gpu, shares_host_memory, binding, cores, threads, kernel_shape, buffer_limit and
 * latency_us. On the others it becomes NULL. */
bool ranks_describe(struct job *job, const shardloss_context *context, json_t **ranks);

/* A line a rank, each after `prefix`. */
void ranks_print(const json_t *ranks, const char *prefix);

#endif
