#include "src/context/context.h"

#include <stdlib.h>
#include <string.h>

#include "src/context/placement.h"

enum { DEFAULT_TIMEOUT = 600 };

sl_error *sl_begin_local(shardloss_context *context) {
    sl_clear_error(&context->error);
    return &context->error;
}

sl_error *sl_begin(shardloss_context *context, const char *operation) {
    sl_error *error = sl_begin_local(context);
    if (context->group.broken.status != SHARDLOSS_OK)
        *error = context->group.broken;
    else if (context->deferred.status != SHARDLOSS_OK)
        sl_set_error(error, context->deferred.status, "%s", context->deferred.message);
    sl_clear_error(&context->deferred);
    context->group.operation = operation;
    context->group.messages = 0;
    context->scan_seconds = context->combine_seconds = context->emit_seconds = 0;
    return error;
}

void *sl_kept(shardloss_context *context, int owner, size_t bytes,
              void (*close)(shardloss_context *context, void *data)) {
    struct sl_kept *kept = &context->kept[owner];
    if (!kept->data)
        *kept = (struct sl_kept){calloc(1, bytes), close};
    if (!kept->data)
        sl_set_error(&context->error, SHARDLOSS_OUT_OF_MEMORY,
                     "cannot allocate %zu bytes of host memory", bytes);
    return kept->data;
}

sl_agreement sl_agreement_for(const shardloss_context *context) {
    const char *operation = context->group.operation;
    sl_agreement agreement = {0};
    agreement_state(&agreement.common, SAME_OPERATION, sl_hash(0, operation, strlen(operation)));
    return agreement;
}

void sl_defer_failure(shardloss_context *context) {
    if (context->group.ranks > 1)
        context->deferred = context->error;
}

bool sl_agree_on_error(shardloss_context *context) {
    sl_agreement agreement = sl_agreement_for(context);
    return sl_agree(&context->group, &agreement, NULL, &context->error);
}

/* A bad setting leaves a usable one, with which the ranks can still hear of the error. */
static void read_config(shardloss_config *config, const shardloss_config *given, sl_error *error) {
    sl_read_struct(config, sizeof *config, given, "shardloss_config", error);
    const char *text = getenv("SHARDLOSS_TIMEOUT");
    char *end = "";
    if (config->timeout == 0)
        config->timeout = text && *text ? strtod(text, &end) : DEFAULT_TIMEOUT;
    if (*end || !(config->timeout > 0)) {
        config->timeout = DEFAULT_TIMEOUT;
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT,
                     "the timeout (or SHARDLOSS_TIMEOUT) must be a positive number of seconds");
    }
    if (config->comm && config->collective)
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT,
                     "give a communicator or a collective, not both");
    if (config->threads < 0 || !(config->latency >= 0))
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT, "threads and latency must not be negative");
}

bool sl_context_open(shardloss_context *context, const shardloss_config *given) {
    shardloss_config config = SHARDLOSS_CONFIG_INIT;
    sl_error *error = &context->error;
    read_config(&config, given, error);
    if (!sl_group_open(&context->group, &config, error) || !sl_find_placement(context))
        return false;
    sl_device_open(&context->device, &config, &context->placement, error);
    return true;
}

void sl_context_close(shardloss_context *context) {
    if (!context->failed &&
        (context->kept[SL_KEPT_LOSS].data || context->kept[SL_KEPT_TRAINING].data))
        sl_device_drain(&context->device);
    for (struct sl_kept *kept = context->kept; kept < context->kept + SL_KEEPERS; kept++) {
        if (kept->data)
            kept->close(context, kept->data);
        free(kept->data);
    }
    sl_device_close(&context->device);
    sl_group_close(&context->group);
}

void shardloss_context_destroy(shardloss_context *context) {
    if (context)
        sl_context_close(context);
    free(context);
}

const char *shardloss_message(const shardloss_context *context) {
    return context ? context->error.message
                   : "no context: it is NULL, or there was no memory for it";
}

shardloss_status shardloss_agree(shardloss_context *context, shardloss_status status,
                                 const char *message) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    /* The message may be the context's own. */
    sl_error given = {0};
    if (status != SHARDLOSS_OK)
        sl_set_error(&given, status, "%s", message ? message : "failed");
    sl_error *error = sl_begin(context, __func__);
    if (error->status == SHARDLOSS_OK)
        *error = given;
    sl_agree_on_error(context);
    return error->status;
}

shardloss_status shardloss_context_info(const shardloss_context *context, shardloss_info *info) {
    shardloss_info values;
    if (!sl_usable(context) || !info ||
        !sl_read_struct(&values, sizeof values, info, "shardloss_info", &(sl_error){0}))
        return SHARDLOSS_INVALID_ARGUMENT;
    const sl_device *device = &context->device;
    values = (shardloss_info){
        .rank = context->group.rank,
        .ranks = context->group.ranks,
        .cores = context->placement.cores,
        .threads = device->threads,
        .is_gpu = device->is_gpu,
        .shares_host_memory = device->shares_host_memory,
        .kernel_shape = device->gpu_shape ? SHARDLOSS_SHAPE_GPU : SHARDLOSS_SHAPE_CPU,
        .host = context->host,
        .platform = device->platform,
        .device = device->name,
        .queue = device->queue,
        .buffer_limit = device->buffer_limit,
        .latency = context->group.latency,
        .messages = context->group.messages,
        .scan_seconds = context->scan_seconds,
        .combine_seconds = context->combine_seconds,
        .emit_seconds = context->emit_seconds,
        .tensor_device = device->tensor_device,
    };
    sl_write_struct(info, &values);
    return SHARDLOSS_OK;
}

shardloss_status shardloss_context_set_threads(shardloss_context *context, int threads) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = sl_begin_local(context);
    if (threads < 0)
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT, "threads must not be negative");
    else
        sl_device_limit_threads(&context->device, threads);
    return error->status;
}

shardloss_status shardloss_context_set_queue(shardloss_context *context, void *queue) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_device_set_queue(&context->device, queue, sl_begin_local(context));
    return context->error.status;
}

shardloss_status shardloss_wait(shardloss_context *context) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_device_finish(&context->device, sl_begin_local(context));
    return context->error.status;
}

shardloss_status shardloss_even_shard(int64_t total, int rank, int ranks, int64_t *start,
                                      int64_t *count) {
    if (total < 0 || rank < 0 || rank >= ranks || !start || !count)
        return SHARDLOSS_INVALID_ARGUMENT;
    *start = total / ranks * rank + sl_min(rank, total % ranks);
    *count = total / ranks + (rank < total % ranks);
    return SHARDLOSS_OK;
}

const char *shardloss_version(void) {
    return PACKAGE_VERSION;
}
