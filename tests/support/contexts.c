#include "contexts.h"

static shardloss_context *shared[CONTEXT_KINDS];
static cl_command_queue queue;

static shardloss_status world_allgather(void *user, const void *mine, void *all, size_t bytes) {
    int count = (int)bytes;
    int error = PMPI_Allgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, *(MPI_Comm *)user);
    return error ? SHARDLOSS_COLLECTIVE_ERROR : SHARDLOSS_OK;
}

static shardloss_status world_sum(void *user, float *values, size_t count) {
    MPI_Comm comm = *(MPI_Comm *)user;
    int error = PMPI_Allreduce(MPI_IN_PLACE, values, (int)count, MPI_FLOAT, MPI_SUM, comm);
    return error ? SHARDLOSS_COLLECTIVE_ERROR : SHARDLOSS_OK;
}

shardloss_config config_of(context_kind kind) {
    static MPI_Comm world;
    static shardloss_collective transport;
    world = MPI_COMM_WORLD;
    transport = (shardloss_collective){sizeof transport, world_rank(),    world_ranks(),
                                       &world,           world_allgather, world_sum};
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    config.kernel_shape = test_shape();
    config.comm = kind == ONE_PROCESS || kind == CALLERS_TRANSPORT ? NULL : &world;
    config.collective = kind == CALLERS_TRANSPORT ? &transport : NULL;
    config.queue = kind == CALLERS_QUEUE ? callers_queue() : NULL;
    if (config.queue)
        config.device = device_of_tensors();
    config.separate_memory = kind == SEPARATE_MEMORY;
    config.latency = kind == SLOW_LINK ? 1e-2 : kind == FAST_LINK ? 1e-7 : 0;
    return config;
}

static shardloss_context *create(shardloss_config config) {
    shardloss_context *context;
    if (shardloss_context_create(&config, &context) != SHARDLOSS_OK)
        give_up(__FILE__, __LINE__, shardloss_message(context));
    return context;
}

shardloss_context *shared_context(context_kind kind) {
    if (!shared[kind])
        shared[kind] = create(config_of(kind));
    return shared[kind];
}

void close_shared_contexts(void) {
    for (int kind = 0; kind < CONTEXT_KINDS; kind++) {
        shardloss_context_destroy(shared[kind]);
        shared[kind] = NULL;
    }
    if (queue)
        release_queue(queue);
    queue = NULL;
}

static void destroy(void *context) {
    shardloss_context_destroy(context);
}

shardloss_context *scratch_context(shardloss_config config) {
    shardloss_context *context = create(config);
    defer(destroy, context);
    return context;
}

shardloss_info info_of(const shardloss_context *context) {
    shardloss_info info = SHARDLOSS_INFO_INIT;
    require(shardloss_context_info(context, &info) == SHARDLOSS_OK);
    return info;
}

cl_command_queue callers_queue(void) {
    if (!queue)
        queue = new_queue(0);
    return queue;
}
