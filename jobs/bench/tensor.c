#include "bench/tensor.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct block {
    struct block *next;
};

static size_t padded(size_t bytes) {
    return (bytes / GRANULE + 1) * GRANULE;
}

static bool fits(struct arena *arena, double bytes) {
    double share =
        (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / arena->team->neighbours;
    double need = (double)arena->bytes + bytes;
    return need <= share || REFUSE(&arena->team->job->failure,
                                   "this size needs at least %.4g GB a rank, and a rank's share "
                                   "of the machine's memory is %.4g GB",
                                   need / 1e9, share / 1e9);
}

void *arena_alloc(struct arena *arena, size_t count, size_t size) {
    if (!fits(arena, (double)count * (double)size))
        return NULL;
    size_t bytes = GRANULE + padded(count * size);
    struct block *block = aligned_alloc(GRANULE, bytes);
    if (!block) {
        failure_set(&arena->team->job->failure, EXIT_FAILURE, "cannot allocate %zu bytes", bytes);
        return NULL;
    }
    memset(block, 0, bytes);
    block->next = arena->blocks;
    arena->blocks = block;
    arena->bytes += bytes;
    return (char *)block + GRANULE;
}

void arena_release(struct arena *arena) {
    for (struct tensor *tensor = arena->tensors; tensor; tensor = tensor->next)
        shardloss_free(arena->team->context, &tensor->dl);
    arena->tensors = NULL;
    while (arena->blocks) {
        struct block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    arena->bytes = 0;
}

static struct tensor *on_host(struct arena *arena, DLDataType dtype, int ndim, const int64_t *shape,
                              const int64_t *strides) {
    struct tensor *tensor = arena_alloc(arena, 1, sizeof *tensor);
    if (!tensor)
        return NULL;
    size_t element = type_size(dtype);
    double span = 1; /* exact for any size that fits in memory */
    for (int axis = ndim - 1; axis >= 0 && fits(arena, span * (double)element); axis--) {
        tensor->shape[axis] = shape[axis];
        tensor->strides[axis] = strides ? strides[axis] : (int64_t)span;
        span = shape[axis] && span
                   ? span + (double)(shape[axis] - 1) * (double)tensor->strides[axis]
                   : 0;
    }
    if (!fits(arena, span * (double)element))
        return NULL;
    tensor->bytes = (size_t)span * element;
    tensor->host = arena_alloc(arena, tensor->bytes + SLACK, 1);
    tensor->dl = (DLTensor){.data = tensor->host,
                            .device = {kDLCPU, 0},
                            .ndim = ndim,
                            .dtype = dtype,
                            .shape = tensor->shape,
                            .strides = tensor->strides};
    return tensor->host ? tensor : NULL;
}

/* A tensor's bytes and their padding, as words. The view points to `length`. */
static DLTensor as_words(const struct tensor *tensor, int64_t *length) {
    *length = (int64_t)(padded(tensor->bytes) / sizeof(int64_t));
    DLTensor words = host_tensor(tensor->dl.data, TYPE_I64, 1, length);
    words.device = tensor->dl.device;
    return words;
}

static bool move_to_device(struct arena *arena, struct tensor *tensor) {
    struct team *team = arena->team;
    if (padded(tensor->bytes) > team->info.buffer_limit)
        return REFUSE(&team->job->failure,
                      "a tensor of %.4g GB is above the device's buffer limit of %.4g GB",
                      (double)tensor->bytes / 1e9, (double)team->info.buffer_limit / 1e9);
    if (!team_ok(team, shardloss_allocate(team->context, padded(tensor->bytes), &tensor->dl)))
        return false;
    tensor->next = arena->tensors;
    arena->tensors = tensor;
    return tensor_upload(arena, tensor);
}

struct tensor *tensor_small(struct arena *arena, DLDataType dtype, int64_t length, int64_t width) {
    struct tensor *tensor = on_host(arena, dtype, width ? 2 : 1, (int64_t[]){length, width}, NULL);
    return tensor && (!arena->small_on_device || move_to_device(arena, tensor)) ? tensor : NULL;
}

struct tensor *tensor_new(struct arena *arena, DLDataType dtype, int ndim, const int64_t *shape,
                          const int64_t *strides) {
    struct tensor *tensor = on_host(arena, dtype, ndim, shape, strides);
    return tensor && (!arena->on_device || move_to_device(arena, tensor)) ? tensor : NULL;
}

struct tensor *tensor_scratch(struct arena *arena, size_t bytes) {
    struct tensor *tensor = arena_alloc(arena, 1, sizeof *tensor);
    if (tensor)
        tensor->bytes = bytes;
    return tensor && move_to_device(arena, tensor) ? tensor : NULL;
}

static bool transfer(struct arena *arena, struct tensor *tensor, bool up) {
    if (!is_on_device(tensor) || !tensor->host)
        return true;
    int64_t length;
    DLTensor device = as_words(tensor, &length);
    DLTensor host = host_tensor(tensor->host, TYPE_I64, 1, &length);
    shardloss_context *context = arena->team->context;
    return team_ok(arena->team, up ? shardloss_upload(context, &host, &device, NULL)
                                   : shardloss_readback(context, &device, &host, NULL));
}

bool tensor_upload(struct arena *arena, struct tensor *tensor) {
    return transfer(arena, tensor, true);
}

bool tensor_download(struct arena *arena, struct tensor *tensor) {
    return transfer(arena, tensor, false);
}

static bool transfer_all(struct arena *arena, bool up) {
    for (struct tensor *tensor = arena->tensors; tensor; tensor = tensor->next)
        if (!transfer(arena, tensor, up))
            return false;
    return true;
}

bool arena_upload(struct arena *arena) {
    return transfer_all(arena, true);
}

bool arena_download(struct arena *arena) {
    return transfer_all(arena, false);
}

bool tensor_copy(struct arena *arena, const struct tensor *from, struct tensor *to) {
    int64_t length;
    DLTensor source = as_words(from, &length), target = as_words(to, &length);
    return team_ok(arena->team, shardloss_copy(arena->team->context, &source, &target, NULL));
}
