/* Making contexts, and the calls of context.h. */
#include <math.h>
#include <string.h>

#include "../loss/trial.h"

static void expect_refusal(shardloss_config config, const char *words) {
    shardloss_context *context = NULL;
    shardloss_status status = shardloss_context_create(&config, &context);
    expect_common_failure(context, status, SHARDLOSS_INVALID_ARGUMENT, words);
    /* What failed to be made does no work, and says so. */
    expect_true(shardloss_agree(context, SHARDLOSS_OK, "") != SHARDLOSS_OK);
    shardloss_context_destroy(context);
}

static void expect_right_loss(shardloss_context *context, placement where) {
    trial *t = trial_new(batch_new(1, 99, NULL, (double[]){98}), where);
    t->context = context;
    trial_run(t, LOSS_GRAD);
}

static void null_config_means_one_process(void) {
    shardloss_context *context = NULL;
    expect_ok(context, shardloss_context_create(NULL, &context));
    expect_true(info_of(context).rank == 0 && info_of(context).ranks == 1);
    expect_right_loss(context, (placement){{0, 99, true}, ONE_PROCESS, .in_place = true});
    shardloss_context_destroy(context);
    shardloss_context_destroy(NULL);
    expect_true(shardloss_context_create(NULL, NULL) == SHARDLOSS_INVALID_ARGUMENT);
}

static void info_describes_the_context(void) {
    for (context_kind kind = 0; kind < ONE_PROCESS; kind++) {
        describe("context %d", kind);
        shardloss_info info = info_of(shared_context(kind));
        expect_true(info.rank == world_rank() && info.ranks == world_ranks());
        expect_true(*info.host && *info.platform && *info.device && info.queue);
        expect_true(info.cores >= 1 && info.threads >= 1 && info.buffer_limit > 0);
        expect_true(info.is_gpu || info.threads <= info.cores);
        expect_true(kind != SEPARATE_MEMORY || !info.shares_host_memory);
        expect_true(kind != CALLERS_QUEUE || info.queue == callers_queue());
        expect_true(world_ranks() == 1 || (info.latency > 0 && isfinite(info.latency)));
        expect_true(world_ranks() == 1 || kind != SLOW_LINK ||
                    info.latency == config_of(kind).latency);
        expect_same_on_all_ranks("latency", digest_bytes(0, &info.latency, sizeof info.latency));
    }
    shardloss_info unsized = {0};
    expect_true(shardloss_context_info(shared_context(PLAIN_CONTEXT), &unsized) ==
                SHARDLOSS_INVALID_ARGUMENT);
}

static void threads_can_be_limited(void) {
    shardloss_config config = config_of(PLAIN_CONTEXT);
    config.threads = 1;
    shardloss_context *context = scratch_context(config);
    expect_true(info_of(context).is_gpu || info_of(context).threads == 1);
    expect_right_loss(context, (placement){.shard = even_shard(99)});
}

static void threads_can_be_changed(void) {
    shardloss_context *context = scratch_context(config_of(PLAIN_CONTEXT));
    shardloss_info first = info_of(context);
    expect_ok(context, shardloss_context_set_threads(context, 1));
    expect_true(first.is_gpu || info_of(context).threads == 1);
    expect_right_loss(context, (placement){.shard = even_shard(99)});
    expect_ok(context, shardloss_context_set_threads(context, 10000));
    expect_true(info_of(context).threads == first.threads);
    expect_status(context, shardloss_context_set_threads(context, -1), SHARDLOSS_INVALID_ARGUMENT,
                  "threads");
}

static void environment_sets_the_shape_unless_the_config_does(void) {
    SKIP_ON_CUDA();
    shardloss_config config = config_of(PLAIN_CONTEXT);
    set_for_this_test("SHARDLOSS_KERNEL_SHAPE", "");
    shardloss_info chosen = info_of(scratch_context(config));
    expect_true(chosen.kernel_shape == (chosen.is_gpu ? SHARDLOSS_SHAPE_GPU : SHARDLOSS_SHAPE_CPU));
    set_for_this_test("SHARDLOSS_KERNEL_SHAPE", "gpu");
    expect_true(info_of(scratch_context(config)).kernel_shape == SHARDLOSS_SHAPE_GPU);
    config.kernel_shape = SHARDLOSS_SHAPE_CPU;
    expect_true(info_of(scratch_context(config)).kernel_shape == SHARDLOSS_SHAPE_CPU);
}

static void environment_names_the_device(void) {
    SKIP_ON_CUDA();
    const char *name = info_of(shared_context(PLAIN_CONTEXT)).device;
    set_for_this_test("SHARDLOSS_DEVICE", name);
    expect_true(strcmp(info_of(scratch_context(config_of(PLAIN_CONTEXT))).device, name) == 0);
    set_for_this_test("SHARDLOSS_DEVICE", "0");
    expect_right_loss(scratch_context(config_of(PLAIN_CONTEXT)),
                      (placement){.shard = even_shard(99)});
}

static void bad_environment_on_one_rank(void) {
    static const char *const settings[][2] = {
        {"SHARDLOSS_DEVICE", "no such device"}, {"SHARDLOSS_DEVICE", "99"},
        {"SHARDLOSS_DEVICE", "cuda:first"},     {"SHARDLOSS_KERNEL_SHAPE", "round"},
        {"SHARDLOSS_TIMEOUT", "soon"},          {"SHARDLOSS_TIMEOUT", "-1"},
    };
    for (size_t i = 0; i < COUNT(settings); i++) {
        describe("%s=%s", settings[i][0], settings[i][1]);
        if (world_rank() == world_ranks() - 1)
            set_for_this_test(settings[i][0], settings[i][1]);
        expect_refusal(config_of(PLAIN_CONTEXT), settings[i][0]);
        release_scratch();
    }
}

#define REFUSED_CONFIG(kind, applies, words, change)                                               \
    do {                                                                                           \
        shardloss_config config = config_of(kind);                                                 \
        describe("%s", #change);                                                                   \
        if (applies)                                                                               \
            (void)(change);                                                                        \
        expect_refusal(config, words);                                                             \
    } while (0)

static void bad_config_on_one_rank(void) {
    bool last = world_rank() == world_ranks() - 1;
    cl_command_queue unordered = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    for (context_kind kind = PLAIN_CONTEXT; kind <= CALLERS_TRANSPORT; kind += CALLERS_TRANSPORT) {
        REFUSED_CONFIG(kind, last, "timeout", config.timeout = -1);
        REFUSED_CONFIG(kind, last, "timeout", config.timeout = NAN);
        REFUSED_CONFIG(kind, last, "latency", config.latency = -1);
        REFUSED_CONFIG(kind, last, "threads", config.threads = -1);
        REFUSED_CONFIG(kind, last, "shape", config.kernel_shape = 9);
        REFUSED_CONFIG(kind, last, "device", config.device.device_type = kDLMetal);
        if (!on_cuda())
            REFUSED_CONFIG(kind, last, "in-order", config.queue = unordered);
    }
    release_queue(unordered);
}

static void bad_ranks(void) {
    MPI_Comm null = MPI_COMM_NULL;
    shardloss_collective idle = SHARDLOSS_COLLECTIVE_INIT;
    shardloss_collective outside = *config_of(CALLERS_TRANSPORT).collective;
    outside.rank = outside.ranks;
    REFUSED_CONFIG(PLAIN_CONTEXT, true, "size", config.size = 0);
    REFUSED_CONFIG(PLAIN_CONTEXT, true, "communicator", config.comm = &null);
    REFUSED_CONFIG(PLAIN_CONTEXT, true, "collective",
                   config.collective = config_of(CALLERS_TRANSPORT).collective);
    REFUSED_CONFIG(ONE_PROCESS, true, "allgather", config.collective = &idle);
    REFUSED_CONFIG(ONE_PROCESS, true, "rank", config.collective = &outside);
}

/* Ranks in reverse, on a communicator that is gone by the time of the call. */
static void communicator_is_duplicated(void) {
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -world_rank(), &reversed);
    shardloss_config config = config_of(PLAIN_CONTEXT);
    config.comm = &reversed;
    shardloss_context *context = scratch_context(config);
    MPI_Comm_free(&reversed);
    int rank = world_ranks() - 1 - world_rank();
    expect_true(info_of(context).rank == rank);
    rng random = {4};
    shard mine = draw_shard(&random, 99, rank, world_ranks());
    expect_right_loss(context, (placement){.shard = mine});
}

static void queue_is_retained(void) {
    SKIP_ON_CUDA();
    shardloss_config config = config_of(PLAIN_CONTEXT);
    config.queue = new_queue(0);
    shardloss_context *context = scratch_context(config);
    release_queue(config.queue);
    expect_right_loss(context, (placement){even_shard(99), .layout.queue = config.queue});
}

static void queue_can_be_changed(void) {
    SKIP_ON_CUDA();
    shardloss_context *context = scratch_context(config_of(CALLERS_QUEUE));
    cl_context owner = NULL;
    cl_device_id device = NULL;
    clGetCommandQueueInfo(callers_queue(), CL_QUEUE_CONTEXT, sizeof(cl_context), &owner, NULL);
    clGetCommandQueueInfo(callers_queue(), CL_QUEUE_DEVICE, sizeof(cl_device_id), &device, NULL);
    cl_command_queue sibling = clCreateCommandQueue(owner, device, 0, NULL), foreign = new_queue(0);
    expect_status(context, shardloss_context_set_queue(context, foreign),
                  SHARDLOSS_INVALID_ARGUMENT, "another");
    expect_ok(context, shardloss_context_set_queue(context, sibling));
    release_queue(foreign);
    clReleaseCommandQueue(sibling);
    expect_true(info_of(context).queue == sibling);
    expect_right_loss(context, (placement){even_shard(99), .layout.queue = sibling});
}

static void agree_spreads_the_lowest_failure(void) {
    for (context_kind kind = 0; kind < ONE_PROCESS; kind++) {
        shardloss_context *context = shared_context(kind);
        int first = world_ranks() / 2, rank = world_rank();
        shardloss_status mine = rank < first    ? SHARDLOSS_OK
                                : rank == first ? SHARDLOSS_OUT_OF_MEMORY
                                                : SHARDLOSS_DEVICE_ERROR;
        expect_common_failure(context,
                              shardloss_agree(context, mine, rank == first ? "100%s full" : "no"),
                              SHARDLOSS_OUT_OF_MEMORY, "100%s full");
        expect_ok(context, shardloss_agree(context, SHARDLOSS_OK, NULL));
    }
    shardloss_context *context = shared_context(PLAIN_CONTEXT);
    char *endless = memset(scratch(100001, 1), 'x', 100000);
    expect_common_failure(context, shardloss_agree(context, SHARDLOSS_INVALID_ARGUMENT, endless),
                          SHARDLOSS_INVALID_ARGUMENT, "xxxxxxxx");
}

static void even_shards_tile_the_vocabulary(void) {
    static const int64_t totals[] = {0, 1, 7, 50257, INT64_MAX};
    int64_t start = 0, count = 0;
    for (size_t i = 0; i < COUNT(totals); i++)
        for (int ranks = 1; ranks <= 9; ranks++) {
            int64_t next = 0;
            for (int rank = 0; rank < ranks; rank++, next += count) {
                expect_true(shardloss_even_shard(totals[i], rank, ranks, &start, &count) == 0);
                expect_true(start == next &&
                            count == totals[i] / ranks + (rank < totals[i] % ranks));
            }
        }
    expect_true(shardloss_even_shard(-1, 0, 1, &start, &count) == SHARDLOSS_INVALID_ARGUMENT);
    expect_true(shardloss_even_shard(8, 2, 2, &start, &count) == SHARDLOSS_INVALID_ARGUMENT);
    expect_true(shardloss_even_shard(8, -1, 2, &start, &count) == SHARDLOSS_INVALID_ARGUMENT);
    expect_true(shardloss_even_shard(8, 0, 0, &start, &count) == SHARDLOSS_INVALID_ARGUMENT);
    expect_true(shardloss_even_shard(8, 0, 2, NULL, &count) == SHARDLOSS_INVALID_ARGUMENT);
}

static void version_is_the_packages(void) {
    expect_true(strcmp(shardloss_version(), PACKAGE_VERSION) == 0);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST(null_config_means_one_process),
                          TEST(info_describes_the_context),
                          TEST(threads_can_be_limited),
                          TEST(threads_can_be_changed),
                          TEST(environment_sets_the_shape_unless_the_config_does),
                          TEST(environment_names_the_device),
                          TEST(bad_environment_on_one_rank),
                          TEST(bad_config_on_one_rank),
                          TEST(bad_ranks),
                          TEST(communicator_is_duplicated),
                          TEST(queue_is_retained),
                          TEST(queue_can_be_changed),
                          TEST(agree_spreads_the_lowest_failure),
                          TEST_AT(even_shards_tile_the_vocabulary, 1, 1),
                          TEST_AT(version_is_the_packages, 1, 1)};
    return run_once(argc, argv, tests, COUNT(tests));
}
