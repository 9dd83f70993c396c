/* shardloss bench: a sweep over rank counts, ops, types and sizes. */
#include <time.h>
#include <unistd.h>

#include "bench/link.h"
#include "bench/report.h"
#include "cli/commands.h"
#include "cli/ranks.h"

struct sweep {
    struct job *job;
    struct bench_settings settings;
    struct team world;
    struct report report;
    int64_t wrong; /* on rank 0 */
};

/* Collective over the job. Ranks outside the team sleep here, and leave it their cores. */
static bool rejoin(struct job *job, bool ok) {
    MPI_Request request;
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    job_deadline(job, "a rank outside the benchmark's team");
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;)
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    job_deadline(job, NULL);
    return job_agree(job, ok);
}

static int64_t case_count(const struct bench_settings *s) {
    return (int64_t)s->scalings.count * s->ops.count * s->dtypes.count * s->rows.count *
           s->vocabs.count;
}

/* Takes the lowest digit of a case's index, in the list's base. */
static int64_t pick(const struct list *list, int64_t *index) {
    int64_t value = list->values[*index % list->count];
    *index /= list->count;
    return value;
}

/* A table on a terminal is its own progress. An empty `op` clears the line. */
static void show_progress(const struct sweep *sweep, const char *op, int64_t index) {
    bool table_on_terminal = sweep->settings.format != FORMAT_JSON && isatty(STDOUT_FILENO);
    if (sweep->job->rank != 0 || !isatty(STDERR_FILENO) || table_on_terminal)
        return;
    fputs("\r\033[K", stderr);
    if (*op)
        fprintf(stderr, "%s: case %lld of %lld", op, (long long)index + 1,
                (long long)case_count(&sweep->settings));
}

static bool run_case(struct sweep *sweep, struct team *team, int64_t index) {
    const struct bench_settings *s = &sweep->settings;
    struct bench_case c = {.settings = s, .team = team, .arena.team = team};
    int64_t digits = index;
    c.vocab = pick(&s->vocabs, &digits);
    c.rows = pick(&s->rows, &digits);
    c.dtype = bench_dtypes[pick(&s->dtypes, &digits)];
    c.op = bench_ops[pick(&s->ops, &digits)];
    enum scaling scaling = pick(&s->scalings, &digits);
    if (c.op->refuses && c.op->refuses(c.op, s, c.dtype))
        return true;
    if (scaling == SCALING_WEAK)
        c.vocab *= team->info.ranks;
    shardloss_even_shard(c.vocab, team->info.rank, team->info.ranks, &c.start, &c.count);
    c.arena.on_device = s->memory == MEMORY_AUTO ? team->own_memory : s->memory == MEMORY_DEVICE;

    struct measurement measurement;
    show_progress(sweep, c.op->name, index);
    bool ok = bench_measure(&c, &measurement);
    show_progress(sweep, "", index);
    if (ok && sweep->job->rank == 0) {
        report_add(&sweep->report, &c, scaling, &measurement);
        sweep->wrong += measurement.wrong;
    }
    return ok;
}

/* `team` is NULL on the ranks that sit out. */
static bool run_cases(struct sweep *sweep, struct team *team) {
    bool ok = true;
    for (int64_t index = 0; ok && index < case_count(&sweep->settings); index++)
        ok = rejoin(sweep->job, !team || run_case(sweep, team, index));
    return ok;
}

/* A rank keeps its thread count in a smaller team, so that resources grow with the ranks. */
static bool run_on_first_ranks(struct sweep *sweep, int ranks) {
    struct job *job = sweep->job;
    if (ranks == job->ranks)
        return run_cases(sweep, &sweep->world);
    bool member = job->rank < ranks;
    MPI_Comm comm;
    WITH_DEADLINE(job, "MPI_Comm_split",
                  MPI_Comm_split(MPI_COMM_WORLD, member ? 0 : MPI_UNDEFINED, job->rank, &comm));
    struct team team = {0};
    int threads = sweep->world.info.is_gpu ? 0 : sweep->world.info.threads;
    bool ok =
        rejoin(job, !member || (team_open(&team, job, comm, threads) && link_measure(&team))) &&
        run_cases(sweep, member ? &team : NULL);
    team_close(&team);
    if (member)
        MPI_Comm_free(&comm);
    return ok;
}

static bool run_sweep(struct sweep *sweep) {
    json_t *ranks;
    if (!ranks_describe(sweep->job, sweep->world.context, &ranks))
        return false;
    if (ranks)
        report_begin(&sweep->report, &sweep->settings, &sweep->world, ranks);
    json_decref(ranks);
    bool ok = true;
    for (int i = 0; ok && i < sweep->settings.ranks.count; i++)
        ok = run_on_first_ranks(sweep, (int)sweep->settings.ranks.values[i]);
    if (sweep->job->rank == 0)
        report_end(&sweep->report, ok);
    double wrong = (double)sweep->wrong;
    team_reduce(&sweep->world, &wrong, 1, MPI_SUM);
    return ok && (wrong == 0 || FAIL(&sweep->job->failure, "wrong entries: %.0f", wrong));
}

bool bench_command(struct job *job, int argc, char **argv) {
    struct sweep sweep = {.job = job};
    bool ok = settings_parse(job, argc, argv, &sweep.settings) &&
              team_open(&sweep.world, job, MPI_COMM_WORLD, 0) && link_measure(&sweep.world) &&
              run_sweep(&sweep);
    team_close(&sweep.world);
    return ok;
}
