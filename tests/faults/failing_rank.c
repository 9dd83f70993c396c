/* One rank fails alone. Every rank must return the same error, naming that rank and the cause.
 * Each test moves the failure through every call of its kind, first to last. */
#include "../loss/trial.h"
#include "../support/interpose.h"

enum { ROWS = 200, VOCAB = 6000, VICTIM = 1, MOST_CALLS = 200 };

typedef struct fault {
    call_kind kind;
    shardloss_status status;
    const char *words;
} fault;

static const fault host_memory = {HOST_ALLOCATION, SHARDLOSS_OUT_OF_MEMORY, "rank 1|memory"};
static const fault device_memory = {DEVICE_ALLOCATION, SHARDLOSS_OUT_OF_MEMORY, "rank 1|memory"};
static const fault no_device = {DEVICE_SEARCH, SHARDLOSS_DEVICE_ERROR, "rank 1|device"};
static const fault build = {KERNEL_BUILD, SHARDLOSS_DEVICE_ERROR, "rank 1|build"};
static const fault launch = {KERNEL_LAUNCH, SHARDLOSS_DEVICE_ERROR, "rank 1|launch"};

/* A fixed latency makes the same tiles every time. */
static shardloss_config steady_config(context_kind kind) {
    shardloss_config config = config_of(kind);
    config.latency = config_of(FAST_LINK).latency;
    return config;
}

static void arm(const fault *f, int64_t spared) {
    if (world_rank() == VICTIM)
        start_failing(f->kind, spared);
}

/* Returns whether the fault struck. */
static bool disarm(void) {
    int struck = world_rank() == VICTIM && stop_failing() > 0;
    PMPI_Bcast(&struck, 1, MPI_INT, VICTIM, MPI_COMM_WORLD);
    return struck;
}

static bool fail_creation(const fault *f, context_kind kind, int64_t spared) {
    shardloss_config config = steady_config(kind);
    shardloss_context *context = NULL;
    describe("context %d, after %lld calls", kind, (long long)spared);
    arm(f, spared);
    shardloss_status status = shardloss_context_create(&config, &context);
    bool struck = disarm();
    /* A rank with no context has nowhere to keep the common message. */
    if (struck && f == &host_memory && spared == 0)
        expect_status(context, status, f->status, context ? f->words : "memory");
    else if (struck)
        expect_common_failure(context, status, f->status, f->words);
    else
        expect_ok(context, status);
    shardloss_context_destroy(context);
    return struck;
}

static trial *prepare(context_kind kind, operation op) {
    rng random = {3};
    recipe wanted = {F32, F32, op == TOPK ? 0 : LABEL | CLASS_WEIGHTS};
    batch *b = draw_batch(&random, wanted, (dimensions){2, {op == TOPK ? 4 : ROWS, VOCAB}, 1});
    trial *t = trial_new(b, (placement){even_shard(VOCAB), kind, .in_place = false});
    if (op == TOPK)
        trial_ask_top(t, 4);
    return t;
}

static void fail_calls(const fault *f, context_kind kind, operation op) {
    trial *t = prepare(kind, op);
    shardloss_context *latest = NULL;
    int64_t spared = 0;
    /* Launches are alike, so after the first few a sample serves. */
    for (bool struck = true; struck && !any_rank_failed(); spared += 1 + spared / 4) {
        describe("context %d, operation %d, after %lld calls", kind, op, (long long)spared);
        require(spared < MOST_CALLS);
        shardloss_context *previous = latest;
        t->context = latest = scratch_context(steady_config(kind));
        tensors_before_call();
        arm(f, spared);
        shardloss_status status = trial_call(t, op);
        struck = disarm();
        tensors_after_call();
        if (!struck) {
            expect_ok(t->context, status);
            expect(previous, "the fault never struck");
            /* The context that failed last is still sound. */
            t->context = previous ? previous : latest;
            trial_run(t, op);
        } else if (expect_common_failure(t->context, status, f->status, f->words) &&
                   f->kind != KERNEL_LAUNCH) {
            expect_only_written(NULL, 0);
        }
    }
    release_scratch();
}

static void allocation_fails_in_creation(void) {
    for (context_kind kind = PLAIN_CONTEXT; kind <= CALLERS_TRANSPORT; kind += CALLERS_TRANSPORT) {
        int64_t spared = 0;
        while (spared < MOST_CALLS && fail_creation(&host_memory, kind, spared))
            spared++;
        expect_true(spared > 0 && spared < MOST_CALLS);
    }
}

static void no_device_is_found(void) {
    expect_true(fail_creation(&no_device, PLAIN_CONTEXT, 0));
    expect_true(fail_creation(&no_device, CALLERS_TRANSPORT, 0));
}

static void host_allocation_fails(void) {
    fail_calls(&host_memory, PLAIN_CONTEXT, LOSS_GRAD);
    fail_calls(&host_memory, PLAIN_CONTEXT, TOPK);
}

static void device_allocation_fails(void) {
    fail_calls(&device_memory, SEPARATE_MEMORY, LOSS_GRAD);
}

static void kernel_build_fails(void) {
    fail_calls(&build, PLAIN_CONTEXT, LOSS_GRAD);
    fail_calls(&build, CALLERS_TRANSPORT, TOPK);
}

static void launch_fails_in_mid_call(void) {
    fail_calls(&launch, PLAIN_CONTEXT, LOSS_GRAD);
    fail_calls(&launch, CALLERS_TRANSPORT, FORWARD);
    fail_calls(&launch, PLAIN_CONTEXT, TOPK);
}

int main(int argc, char **argv) {
    const test tests[] = {
        TEST_OF_RANKS(allocation_fails_in_creation), TEST_OF_RANKS(no_device_is_found),
        TEST_OF_RANKS(host_allocation_fails),        TEST_OF_RANKS(device_allocation_fails),
        TEST_OF_RANKS(kernel_build_fails),           TEST_OF_RANKS(launch_fails_in_mid_call)};
    return run_once(argc, argv, tests, COUNT(tests));
}
