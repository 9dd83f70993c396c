/* The last rank stops, or never calls, or the transport fails. The others must give up at their
 * deadline, name the call, and fail at once from then on. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "../loss/trial.h"
#include "../support/interpose.h"

enum { ROWS = 200, VOCAB = 6000 };

/* Long enough for a busy machine to make a context and load a cached kernel. */
#define DEADLINE 3
#define TEXT(x) #x
#define TEXT_OF(x) TEXT(x)
static const double patience = 30;

static bool is_victim(void) {
    return world_rank() == world_ranks() - 1;
}

static shardloss_config hasty_config(void) {
    shardloss_config config = config_of(FAST_LINK);
    config.timeout = DEADLINE;
    return config;
}

/* The shared context builds the kernel first, so that no build runs against the deadline. */
static trial *prepare(shardloss_config config) {
    batch *b = batch_new(ROWS, VOCAB, NULL, (double[ROWS]){0});
    trial *t = trial_new(b, (placement){.shard = even_shard(VOCAB), .in_place = false});
    trial_run(t, LOSS_GRAD);
    t->context = scratch_context(config);
    expect_ok(t->context, trial_call(t, LOSS_GRAD));
    PMPI_Barrier(MPI_COMM_WORLD);
    return t;
}

static void expect_waited(double since) {
    double waited = MPI_Wtime() - since;
    expect(waited >= DEADLINE && waited < DEADLINE + patience, "gave up after %g s", waited);
}

static void expect_broken(trial *t, shardloss_status status) {
    take_counts();
    expect_status(t->context, trial_call(t, FORWARD), status, "");
    expect_status(t->context, shardloss_agree(t->context, SHARDLOSS_OK, NULL), status, "");
    call_counts later = take_counts();
    expect(!later.calls[ALLREDUCE] && !later.calls[OTHER_COLLECTIVE],
           "a later call sent a message");
}

static void expect_timeout(trial *t) {
    double start = MPI_Wtime();
    expect_status(t->context, trial_call(t, LOSS_GRAD), SHARDLOSS_TIMEOUT, "shardloss_loss_grad");
    expect_waited(start);
    expect_broken(t, SHARDLOSS_TIMEOUT);
}

static void rank_never_calls(void) {
    shardloss_config config = config_of(PLAIN_CONTEXT);
    setenv("SHARDLOSS_TIMEOUT", TEXT_OF(DEADLINE), 1);
    shardloss_context *context = scratch_context(config);
    unsetenv("SHARDLOSS_TIMEOUT");
    trial *t = prepare(config);
    t->context = context;
    tensors_before_call();
    if (!is_victim())
        expect_timeout(t);
    expect_only_written(NULL, 0);
}

static void stop(void) {
    raise(SIGSTOP);
}

static void rank_stops_in_mid_call(void) {
    trial *t = prepare(hasty_config());
    int victim = getpid();
    PMPI_Bcast(&victim, 1, MPI_INT, world_ranks() - 1, MPI_COMM_WORLD);
    MPI_Comm same_side;
    MPI_Comm_split(MPI_COMM_WORLD, is_victim(), 0, &same_side);
    if (is_victim()) {
        before_call(ALLREDUCE, 1, stop);
        /* Once it is woken, nobody answers it. */
        expect_status(t->context, trial_call(t, LOSS_GRAD), SHARDLOSS_TIMEOUT, "");
    } else {
        expect_timeout(t);
        PMPI_Barrier(same_side);
        kill(victim, SIGCONT);
    }
    MPI_Comm_free(&same_side);
}

/* The communicator is never freed: its duplication stays pending. */
static void rank_never_makes_its_context(void) {
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (is_victim())
        return;
    shardloss_config config = hasty_config();
    config.comm = &comm;
    shardloss_context *context = NULL;
    double start = MPI_Wtime();
    shardloss_status status = shardloss_context_create(&config, &context);
    expect_status(context, status, SHARDLOSS_TIMEOUT, "shardloss_context_create");
    expect_waited(start);
    shardloss_context_destroy(context);
}

static shardloss_status transport_status;

static shardloss_status fragile_allgather(void *user, const void *mine, void *all, size_t bytes) {
    if (transport_status != SHARDLOSS_OK)
        return transport_status;
    return config_of(CALLERS_TRANSPORT).collective->allgather(user, mine, all, bytes);
}

static void callers_transport_fails(void) {
    shardloss_config config = config_of(CALLERS_TRANSPORT);
    shardloss_collective fragile = *config.collective;
    fragile.allgather = fragile_allgather;
    config.collective = &fragile;
    for (shardloss_status status = SHARDLOSS_COLLECTIVE_ERROR; status <= SHARDLOSS_TIMEOUT;
         status++) {
        trial *t = prepare(config);
        transport_status = status;
        expect_common_failure(t->context, trial_call(t, LOSS_GRAD), status, "shardloss_loss_grad");
        transport_status = SHARDLOSS_OK;
        expect_broken(t, status);
    }
}

static void mpi_returns_an_error(void) {
    trial *t = prepare(config_of(FAST_LINK));
    start_failing(ALLREDUCE, 0);
    shardloss_status status = trial_call(t, LOSS_GRAD);
    stop_failing();
    expect_common_failure(t->context, status, SHARDLOSS_COLLECTIVE_ERROR, "shardloss_loss_grad");
    expect_broken(t, SHARDLOSS_COLLECTIVE_ERROR);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST_OF_RANKS(callers_transport_fails),
                          TEST_OF_RANKS(mpi_returns_an_error), TEST_OF_RANKS(rank_never_calls),
                          TEST_OF_RANKS(rank_stops_in_mid_call),
                          TEST_OF_RANKS(rank_never_makes_its_context)};
    return run_once(argc, argv, tests, COUNT(tests));
}
