/* The ranks of a context, and the ways to talk to them, each under a deadline. */
#ifndef SL_GROUP_H
#define SL_GROUP_H

#include "collective/mpi_calls.h"

typedef struct sl_group {
    int rank, ranks;
    double timeout;
    double latency;        /* seconds a one-packet message, the same on all ranks */
    bool slow;             /* latency matters more than a message's size */
    bool gathers;          /* an allreduce is an allgather, and the merge runs here */
    const char *operation; /* in progress, for messages */
    int64_t messages;      /* since it began */
    sl_error broken;       /* once set, every exchange fails with it */

    bool has_mpi;
    const sl_mpi_calls *mpi_calls;
    sl_mpi mpi;
    shardloss_collective collective;

    /* MPI only ever sees the group's own memory, which a timeout leaves allocated. */
    sl_scratch memory;
    int64_t most_packets;
    sl_packet *packets; /* the message being sent, then the merged one */
    sl_packet *gathered;
    int64_t in_flight; /* packets */
} sl_group;

/* Collective. An error that is already set is made common, like one that arises here. */
bool sl_group_open(sl_group *group, const shardloss_config *config, sl_error *error);
void sl_group_close(sl_group *group);

/* The allreduce of the first `count` of group->packets, in place. */
bool sl_group_start(sl_group *group, int64_t count, sl_error *error);
bool sl_group_wait(sl_group *group, sl_error *error);

/* Between those two: MPI passes a message on only while it is being called. */
bool sl_group_advance(sl_group *group, sl_error *error);

/* Leaves each rank's `bytes` bytes in `all`, in rank order. */
bool sl_group_gather(sl_group *group, const void *mine, void *all, size_t bytes, sl_error *error);

/* Sums over ranks in place. */
bool sl_group_sum(sl_group *group, float *values, size_t count, sl_error *error);

#endif
