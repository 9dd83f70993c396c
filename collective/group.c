#include "collective/group.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "collective/agreement.h"

enum {
    /* Memory for one rank's message, and for all ranks' together. */
    MOST_PACKETS = 512,
    MOST_GATHERED_PACKETS = 1024,
    LATENCY_SAMPLES = 6
};

/* Above this, a message costs more than a small batch's kernels. */
static const double slow_latency = 20e-6;

static bool is_broken(const sl_group *group, sl_error *error) {
    if (group->broken.status != SHARDLOSS_OK)
        *error = group->broken;
    return group->broken.status != SHARDLOSS_OK;
}

static bool transport_ok(sl_group *group, shardloss_status status, const char *detail,
                         sl_error *error) {
    if (status == SHARDLOSS_TIMEOUT)
        sl_set_error(&group->broken, status, "%s timed out waiting for the other ranks (%s)",
                     group->operation, detail);
    else if (status != SHARDLOSS_OK)
        sl_set_error(&group->broken, SHARDLOSS_COLLECTIVE_ERROR,
                     "%s could not reach the other ranks (%s)", group->operation, detail);
    return !is_broken(group, error);
}

static bool mpi_ok(sl_group *group, bool succeeded, sl_error *error) {
    return succeeded || transport_ok(group, SHARDLOSS_COLLECTIVE_ERROR, group->mpi.failure, error);
}

/* Spins while the answer is likely near, then lets ranks that share the core run, then sleeps. */
static bool await(sl_group *group, sl_error *error) {
    for (double start = sl_now();;) {
        bool done = false;
        if (!mpi_ok(group, group->mpi_calls->test(&group->mpi, &done), error) || done)
            return done && !is_broken(group, error);
        double waited = sl_now() - start;
        if (waited > group->timeout) {
            char detail[64];
            (void)snprintf(detail, sizeof detail, "the deadline is %g s", group->timeout);
            return transport_ok(group, SHARDLOSS_TIMEOUT, detail, error);
        }
        if (waited > 0.1)
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
        else if (waited > 10e-6)
            sched_yield();
    }
}

/* Gathers the first `bytes` of group->packets into group->gathered. */
static bool start_gather(sl_group *group, size_t bytes, sl_error *error) {
    if (group->has_mpi)
        return mpi_ok(
            group,
            group->mpi_calls->start_gather(&group->mpi, group->packets, group->gathered, bytes),
            error);
    shardloss_status status =
        group->collective.allgather(group->collective.user, group->packets, group->gathered, bytes);
    return transport_ok(group, status, "in the caller's allgather", error);
}

/* The same for packets, in one hop. Unlike a collective, it need not send their unused ends. */
static bool start_exchange(sl_group *group, int64_t count, sl_error *error) {
    size_t room = count * sizeof(sl_packet), used = sl_packets_used_bytes(group->packets, count);
    memset(group->gathered, 0, room * group->ranks);
    memcpy(group->gathered + group->rank * count, group->packets, used);
    return mpi_ok(
        group,
        group->mpi_calls->start_exchange(&group->mpi, group->packets, used, group->gathered, room),
        error);
}

bool sl_group_start(sl_group *group, int64_t count, sl_error *error) {
    if (is_broken(group, error))
        return false;
    group->in_flight = count;
    if (group->ranks == 1)
        return true;
    group->messages++;
    if (group->gathers)
        return group->has_mpi ? start_exchange(group, count, error)
                              : start_gather(group, count * sizeof(sl_packet), error);
    return mpi_ok(group, group->mpi_calls->start_merge(&group->mpi, group->packets, count), error);
}

bool sl_group_advance(sl_group *group, sl_error *error) {
    bool done = false;
    return !group->has_mpi || mpi_ok(group, group->mpi_calls->test(&group->mpi, &done), error);
}

bool sl_group_wait(sl_group *group, sl_error *error) {
    if (group->ranks == 1)
        return true;
    if (group->has_mpi && !await(group, error))
        return false;
    if (!group->gathers)
        return true;
    /* A binomial tree, like MPI's own, so that the bits do not depend on the transport. */
    int64_t count = group->in_flight;
    for (int64_t apart = 1; apart < group->ranks; apart *= 2)
        for (int64_t rank = 0; rank + apart < group->ranks; rank += 2 * apart)
            for (int64_t i = 0; i < count; i++)
                sl_packet_merge(&group->gathered[rank * count + i],
                                &group->gathered[(rank + apart) * count + i]);
    memcpy(group->packets, group->gathered, count * sizeof(sl_packet));
    return true;
}

static int64_t most_gathered_packets(const sl_group *group) {
    return sl_max(1, MOST_GATHERED_PACKETS / group->ranks);
}

bool sl_group_gather(sl_group *group, const void *mine, void *all, size_t bytes, sl_error *error) {
    if (group->ranks == 1) {
        memcpy(all, mine, bytes);
        return true;
    }
    size_t most = most_gathered_packets(group) * sizeof(sl_packet);
    for (size_t done = 0; done < bytes; done += most) {
        size_t piece = bytes - done < most ? bytes - done : most;
        if (is_broken(group, error))
            return false;
        group->messages++;
        memcpy(group->packets, (const char *)mine + done, piece);
        if (!start_gather(group, piece, error) || (group->has_mpi && !await(group, error)))
            return false;
        for (int rank = 0; rank < group->ranks; rank++)
            memcpy((char *)all + rank * bytes + done, (char *)group->gathered + rank * piece,
                   piece);
    }
    return true;
}

bool sl_group_sum(sl_group *group, float *values, size_t count, sl_error *error) {
    if (is_broken(group, error))
        return false;
    if (group->ranks == 1)
        return true;
    if (!group->has_mpi) {
        group->messages++;
        return transport_ok(group, group->collective.sum(group->collective.user, values, count),
                            "in the caller's sum", error);
    }
    size_t most = MOST_PACKETS * sizeof(sl_packet) / sizeof(float);
    for (size_t done = 0; done < count; done += most) {
        size_t piece = count - done < most ? count - done : most;
        group->messages++;
        const float *mine = memcpy(group->packets, values + done, piece * sizeof(float));
        bool started =
            group->mpi_calls->start_sum(&group->mpi, mine, (float *)group->gathered, piece);
        if (!mpi_ok(group, started, error) || !await(group, error))
            return false;
        memcpy(values + done, group->gathered, piece * sizeof(float));
    }
    return true;
}

static bool open_mpi(sl_group *group, const void *comm, sl_error *error) {
#ifndef SHARDLOSS_WITHOUT_MPI
    group->mpi_calls = &sl_mpi_transport;
#endif
    const sl_mpi_calls *calls = group->mpi_calls;
    if (!calls)
        return sl_invalid(error, "this library was built without MPI: give it a collective");
    if (!calls->inspect(&group->mpi, comm, error))
        return false;
    group->rank = group->mpi.rank;
    group->ranks = group->mpi.ranks;
    if (group->ranks == 1)
        return true;
    group->has_mpi = mpi_ok(group, calls->start_duplicate(&group->mpi, comm), error) &&
                     await(group, error) && mpi_ok(group, calls->prepare(&group->mpi), error);
    return group->has_mpi;
}

static bool open_collective(sl_group *group, const shardloss_collective *given, sl_error *error) {
    shardloss_collective *collective = &group->collective;
    if (!sl_read_struct(collective, sizeof *collective, given, "shardloss_collective", error))
        return false;
    if (collective->rank < 0 || collective->rank >= collective->ranks || !collective->allgather)
        return sl_invalid(error, "the collective needs an allgather, and a rank below its %d ranks",
                          collective->ranks);
    group->rank = collective->rank;
    group->ranks = collective->ranks;
    group->gathers = true;
    return true;
}

/* The quickest of a few messages, on the rank where that is slowest. */
static bool measure_latency(sl_group *group, double given, sl_error *error) {
    double quickest = INFINITY;
    sl_agreement agreement = {0};
    for (int i = 0; i < LATENCY_SAMPLES; i++) {
        agreement = (sl_agreement){.latency = given > 0 ? given : quickest};
        double start = sl_now();
        if (!sl_agree(group, &agreement, NULL, error))
            return false;
        quickest = fmin(quickest, sl_now() - start);
    }
    group->latency = agreement.latency;
    group->slow = group->latency > slow_latency;
    group->gathers |= group->slow && group->ranks <= SL_MOST_DIRECT_RANKS;
    if (group->gathers)
        group->most_packets = most_gathered_packets(group);
    return true;
}

bool sl_group_open(sl_group *group, const shardloss_config *config, sl_error *error) {
    *group = (sl_group){.ranks = 1,
                        .timeout = config->timeout,
                        .most_packets = MOST_PACKETS,
                        .operation = "shardloss_context_create"};
    if (config->comm ? !open_mpi(group, config->comm, error)
                     : config->collective && !open_collective(group, config->collective, error))
        return false;
    int64_t gathered = sl_max(MOST_GATHERED_PACKETS, group->ranks);
    if (!sl_scratch_reserve(&group->memory, (MOST_PACKETS + gathered) * sizeof(sl_packet), error)) {
        /* The stack has room to tell the others, unless it must gather from many. */
        sl_packet spare[1 + SL_MOST_DIRECT_RANKS];
        group->packets = spare;
        group->gathered = spare + 1;
        if (group->has_mpi || group->ranks <= SL_MOST_DIRECT_RANKS)
            sl_agree(group, &(sl_agreement){0}, NULL, error);
        group->packets = group->gathered = NULL;
        return false;
    }
    group->packets = group->memory.data;
    group->gathered = group->packets + MOST_PACKETS;
    if (group->ranks == 1)
        return error->status == SHARDLOSS_OK;
    return measure_latency(group, config->latency, error);
}

void sl_group_close(sl_group *group) {
    /* A collective that timed out cannot be cancelled, and may yet use all that it was given. */
    if (group->has_mpi && group->broken.status != SHARDLOSS_OK)
        return;
    if (group->has_mpi)
        group->mpi_calls->close(&group->mpi);
    sl_scratch_free(&group->memory);
}
