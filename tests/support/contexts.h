/* The ways to make a context, in the running test's kernel shape. */
#ifndef TESTS_CONTEXTS_H
#define TESTS_CONTEXTS_H

#include "memory.h"

typedef enum context_kind {
    PLAIN_CONTEXT,     /* MPI_COMM_WORLD and the defaults */
    CALLERS_QUEUE,     /* on callers_queue(), for tensors in a cl_mem */
    SEPARATE_MEMORY,   /* copies host tensors, as on a discrete GPU */
    CALLERS_TRANSPORT, /* a shardloss_collective in place of the communicator */
    SLOW_LINK,         /* told of a long latency, so that tiles are large */
    FAST_LINK,         /* told of a short one, so that they are small */
    ONE_PROCESS,       /* each rank on its own */
    CONTEXT_KINDS
} context_kind;

shardloss_config config_of(context_kind kind);

/* Collective. Lasts across tests, so that kernels are loaded once. Never break it. */
shardloss_context *shared_context(context_kind kind);
void close_shared_contexts(void);

/* Collective. Scratch, like memory. */
shardloss_context *scratch_context(shardloss_config config);

shardloss_info info_of(const shardloss_context *context);
cl_command_queue callers_queue(void);

#endif
