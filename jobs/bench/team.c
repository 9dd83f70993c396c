#include "bench/team.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Where a rank runs. By the kernel's boot id, hosts that are containers or network namespaces of
 * one machine are seen to share its cores and memory. */
struct seat {
    char machine[64];
    cpu_set_t cores;
    int threads;
};

static struct seat my_seat(const shardloss_info *info) {
    struct seat seat = {.threads = info->is_gpu ? 1 : info->threads};
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "r");
    if (!file || !fgets(seat.machine, sizeof seat.machine, file))
        snprintf(seat.machine, sizeof seat.machine, "%s", info->host);
    if (file)
        fclose(file);
    sched_getaffinity(0, sizeof seat.cores, &seat.cores);
    return seat;
}

static void count_seats(struct team *team, const struct seat *seats) {
    const struct seat *mine = &seats[team->info.rank];
    cpu_set_t cores = mine->cores;
    int threads = 0;
    for (const struct seat *seat = seats; seat < seats + team->info.ranks; seat++) {
        if (strcmp(seat->machine, mine->machine) != 0)
            continue;
        CPU_OR(&cores, &cores, &seat->cores);
        threads += seat->threads;
        team->neighbours++;
    }
    team->threads_per_core = (double)threads / CPU_COUNT(&cores);
    team_reduce(team, &team->threads_per_core, 1, MPI_MAX);
}

static bool survey_machines(struct team *team) {
    struct seat mine = my_seat(&team->info);
    struct seat *seats = calloc(team->info.ranks, sizeof mine);
    if (!seats)
        failure_set(&team->job->failure, EXIT_FAILURE, "out of memory");
    bool ok = team_agree(team) && seats;
    if (ok) {
        WITH_DEADLINE(
            team->job, "the survey of machines",
            MPI_Allgather(&mine, sizeof mine, MPI_BYTE, seats, sizeof mine, MPI_BYTE, team->comm));
        count_seats(team, seats);
        double own_memory = !team->info.shares_host_memory;
        team_reduce(team, &own_memory, 1, MPI_MAX);
        team->own_memory = own_memory > 0;
    }
    free(seats);
    return ok;
}

bool team_open(struct team *team, struct job *job, MPI_Comm comm, int threads) {
    *team = (struct team){.job = job, .comm = comm, .info = SHARDLOSS_INFO_INIT};
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.comm = &comm;
    config.timeout = job->timeout;
    config.threads = threads;
    return team_ok(team, shardloss_context_create(&config, &team->context)) &&
           team_ok(team, shardloss_context_info(team->context, &team->info)) &&
           survey_machines(team);
}

void team_close(struct team *team) {
    shardloss_context_destroy(team->context);
    team->context = NULL;
}

bool team_ok(struct team *team, shardloss_status status) {
    return job_check(team->job, team->context, status);
}

bool team_agree(struct team *team) {
    struct failure *failure = &team->job->failure;
    shardloss_status mine = failure->exit_status == 0                ? SHARDLOSS_OK
                            : failure->exit_status == EXIT_BAD_INPUT ? SHARDLOSS_INVALID_ARGUMENT
                                                                     : SHARDLOSS_DEVICE_ERROR;
    return team_ok(team, shardloss_agree(team->context, mine, failure->message));
}

void team_reduce(struct team *team, double *values, int count, MPI_Op op) {
    WITH_DEADLINE(team->job, "the benchmark's own allreduce",
                  MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_DOUBLE, op, team->comm));
}
