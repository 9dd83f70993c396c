#include "cli/job.h"

#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "cli/options.h"
#include "files/draft.h"

static char last_words[sizeof(struct failure) + 64];

/* Leaves without MPI_Finalize, which would wait for the lost rank. The launcher ends the rest. */
static void abandon(int signal_number) {
    (void)signal_number;
    drafts_discard();
    (void)!write(STDERR_FILENO, last_words, strlen(last_words));
    _exit(EXIT_FAILURE);
}

void job_deadline(const struct job *job, const char *operation) {
    struct itimerval timer = {0};
    if (operation) {
        snprintf(last_words, sizeof last_words,
                 "shardloss: rank %d: timeout: %s waited %g s for the other ranks\n", job->rank,
                 operation, job->timeout);
        int64_t microseconds = (int64_t)ceil(fmin(job->timeout, 1e9) * 1e6);
        timer.it_value = (struct timeval){microseconds / 1000000, microseconds % 1000000};
    }
    setitimer(ITIMER_REAL, &timer, NULL);
}

bool job_start(struct job *job) {
    *job = (struct job){.timeout = 600};
    /* A run without a launcher then starts no daemon. */
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
    /* hwloc would start OpenCL inside MPI_Init, before the library has configured it. */
    setenv("HWLOC_COMPONENTS", "-opencl,-gl", 0);
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &job->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &job->ranks);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = abandon}, NULL);
    /* A write past the file size limit then fails like one to a full disk. */
    signal(SIGXFSZ, SIG_IGN);

    const char *text = getenv("SHARDLOSS_TIMEOUT");
    double timeout = job->timeout;
    if (text && *text && !(parse_real(text, &timeout) && timeout > 0))
        return REFUSE(&job->failure,
                      "SHARDLOSS_TIMEOUT must be a positive number of seconds, not '%s'", text);
    job->timeout = timeout;
    return true;
}

int job_finish(struct job *job, bool ok) {
    if (fflush(stdout) != 0 || ferror(stdout))
        ok = FAIL(&job->failure, "cannot write the results: %s", strerror(errno));
    ok = job_agree(job, ok);
    if (!ok && job->rank == 0)
        fprintf(stderr, "shardloss: %s\n", job->failure.message);
    WITH_DEADLINE(job, "MPI_Finalize", MPI_Finalize());
    return ok ? EXIT_SUCCESS : job->failure.exit_status;
}

/* shardloss_agree needs a context, and so a device; a wrong call must be refused without one. */
static bool agree(struct job *job, bool ok, bool name_rank) {
    int lowest[2] = {ok ? job->ranks : job->rank, ok ? job->rank : job->ranks};
    WITH_DEADLINE(job, "the check for errors",
                  MPI_Allreduce(MPI_IN_PLACE, lowest, 2, MPI_INT, MPI_MIN, MPI_COMM_WORLD));
    int failed = lowest[0];
    bool some_succeeded = lowest[1] < job->ranks;
    if (failed == job->ranks)
        return true;

    struct failure first = job->failure;
    WITH_DEADLINE(job, "the exchange of an error",
                  MPI_Bcast(&first, sizeof first, MPI_BYTE, failed, MPI_COMM_WORLD));
    job->failure.exit_status = 0;
    if (some_succeeded && name_rank)
        failure_set(&job->failure, first.exit_status, "rank %d: %s", failed, first.message);
    else
        job->failure = first;
    return false;
}

bool job_agree(struct job *job, bool ok) {
    return agree(job, ok, true);
}

bool job_agree_on_root(struct job *job, bool ok) {
    return agree(job, ok, false);
}

bool job_check(struct job *job, const shardloss_context *context, shardloss_status status) {
    if (status == SHARDLOSS_OK)
        return true;
    const char *message = shardloss_message(context);
    if (status == SHARDLOSS_TIMEOUT || status == SHARDLOSS_COLLECTIVE_ERROR) {
        snprintf(last_words, sizeof last_words, "shardloss: rank %d: %s\n", job->rank, message);
        fflush(stdout);
        abandon(0);
    }
    return status == SHARDLOSS_INVALID_ARGUMENT ? REFUSE(&job->failure, "%s", message)
                                                : FAIL(&job->failure, "%s", message);
}

bool job_context(struct job *job, MPI_Comm comm, shardloss_context **context) {
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.comm = &comm;
    config.timeout = job->timeout;
    shardloss_status status = shardloss_context_create(&config, context);
    return job_check(job, *context, status);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
