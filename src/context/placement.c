/* Which cores are this rank's, and where it stands on its node. */
#include "src/context/placement.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct seat {
    uint64_t host, cores; /* hashes */
    int64_t local_rank;   /* as the launcher has it, or -1 */
} seat;

/* A context may hold only some of a job's ranks; the launcher knows of the node's others. */
static int from_launcher(const char *const *names, int otherwise) {
    for (; *names; names++) {
        const char *value = getenv(*names);
        long number = value ? strtol(value, NULL, 10) : -1;
        if (number >= 0 && number <= INT32_MAX)
            return (int)number;
    }
    return otherwise;
}

/* Processes that one of the launcher's tasks has started all inherit its local rank. */
static bool launcher_tells_apart(const seat *seats, int ranks, uint64_t host) {
    for (int i = 0; i < ranks; i++)
        for (int j = 0; seats[i].host == host && j <= i; j++)
            if (seats[i].local_rank < 0 ||
                (j < i && seats[j].host == host && seats[j].local_rank == seats[i].local_rank))
                return false;
    return true;
}

static void place(sl_placement *placement, const seat *seats, int rank, int ranks) {
    static const char *const size_names[] = {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                             NULL};
    int before = 0, sharing = 0;
    for (int i = 0; i < ranks; i++)
        if (seats[i].host == seats[rank].host) {
            before += i < rank;
            sharing += seats[i].cores == seats[rank].cores;
        }
    placement->local_rank =
        launcher_tells_apart(seats, ranks, seats[rank].host) ? (int)seats[rank].local_rank : before;
    /* The node's ranks are taken to be spread evenly over its cores. */
    int64_t even_share = sysconf(_SC_NPROCESSORS_ONLN) / sl_max(1, from_launcher(size_names, 1));
    placement->share = (int)sl_max(1, sl_min(placement->cores / sl_max(1, sharing), even_share));
}

bool sl_find_placement(shardloss_context *context) {
    static const char *const rank_names[] = {"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                             "SLURM_LOCALID", NULL};
    sl_group *group = &context->group;
    cpu_set_t cores[8] = {0}; /* room for 8192 */
    context->placement.cores =
        sched_getaffinity(0, sizeof cores, cores) == 0 ? CPU_COUNT_S(sizeof cores, cores) : 1;
    gethostname(context->host, sizeof context->host - 1);
    seat mine = {sl_hash(0, context->host, sizeof context->host), sl_hash(0, cores, sizeof cores),
                 from_launcher(rank_names, -1)};
    sl_scratch all = {0};
    sl_scratch_reserve(&all, group->ranks * sizeof mine, &context->error);
    bool ok = sl_agree_on_error(context) &&
              sl_group_gather(group, &mine, all.data, sizeof mine, &context->error);
    if (ok)
        place(&context->placement, all.data, group->rank, group->ranks);
    sl_scratch_free(&all);
    return ok;
}
