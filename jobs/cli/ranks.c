#include "cli/ranks.h"

#include <sched.h>
#include <stdlib.h>

/* A rank's description travels as JSON text of at most this size. */
enum { TEXT_SIZE = 8192 };

/* The logical CPUs that this process may use, as in "0-3,8". */
static void format_binding(char *text, size_t size) {
    cpu_set_t cpus;
    *text = '\0';
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        return;
    size_t length = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE && length < size; cpu++) {
        bool after = cpu > 0 && CPU_ISSET(cpu - 1, &cpus);
        if (!CPU_ISSET(cpu, &cpus) || (after && CPU_ISSET(cpu + 1, &cpus)))
            continue;
        length += snprintf(text + length, size - length, "%s%d",
                           after    ? "-"
                           : length ? ","
                                    : "",
                           cpu);
    }
}

static bool describe(struct job *job, const shardloss_context *context, char *text) {
    shardloss_info info = SHARDLOSS_INFO_INIT;
    if (!job_check(job, context, shardloss_context_info(context, &info)))
        return false;
    char binding[TEXT_SIZE / 2];
    format_binding(binding, sizeof binding);
    json_t *rank = json_pack(
        "{si ss ss ss sb sb ss si si ss sI sf}", "rank", job->rank, "host", info.host, "platform",
        info.platform, "device", info.device, "is_gpu", info.is_gpu, "shares_host_memory",
        info.shares_host_memory, "binding", binding, "cores", info.cores, "threads", info.threads,
        "kernel_shape", info.kernel_shape == SHARDLOSS_SHAPE_GPU ? "gpu" : "cpu", "buffer_limit",
        (json_int_t)info.buffer_limit, "latency_us", info.latency * 1e6);
    size_t length = json_dumpb(rank, text, TEXT_SIZE, 0);
    json_decref(rank);
    return (length > 0 && length < TEXT_SIZE) ||
           FAIL(&job->failure, "the name of the host or the device is too long, or not UTF-8");
}

bool ranks_describe(struct job *job, const shardloss_context *context, json_t **ranks) {
    *ranks = NULL;
    char mine[TEXT_SIZE] = "";
    char *all = calloc(job->rank == 0 ? job->ranks : 1, TEXT_SIZE);
    bool ok =
        job_agree(job, all ? describe(job, context, mine) : FAIL(&job->failure, "out of memory"));
    if (ok)
        WITH_DEADLINE(
            job, "the gather of the ranks' devices",
            MPI_Gather(mine, TEXT_SIZE, MPI_CHAR, all, TEXT_SIZE, MPI_CHAR, 0, MPI_COMM_WORLD));
    if (ok && job->rank == 0) {
        *ranks = json_array();
        for (int rank = 0; rank < job->ranks; rank++)
            json_array_append_new(*ranks, json_loads(all + (size_t)rank * TEXT_SIZE, 0, NULL));
    }
    free(all);
    return ok;
}

void ranks_print(const json_t *ranks, const char *prefix) {
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const char *host, *platform, *device, *binding, *shape;
        int threads, is_gpu;
        json_unpack(json_array_get(ranks, i), "{ss ss ss ss ss si sb}", "host", &host, "platform",
                    &platform, "device", &device, "binding", &binding, "kernel_shape", &shape,
                    "threads", &threads, "is_gpu", &is_gpu);
        printf("%srank %zu on %s, CPUs %s: %s (%s), %d %s%s, %s kernel shape\n", prefix, i, host,
               binding, device, platform, threads, is_gpu ? "compute unit" : "thread",
               threads == 1 ? "" : "s", shape);
    }
}
