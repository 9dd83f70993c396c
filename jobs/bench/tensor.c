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
    for (struct tensor *tensor = arena->tensors; tensor; tensor = tensor->next) {
        if (tensor->device)
            clReleaseMemObject(tensor->device);
        if (tensor->kept)
            clReleaseMemObject(tensor->kept);
    }
    arena->tensors = NULL;
    while (arena->blocks) {
        struct block *block = arena->blocks;
        arena->blocks = block->next;
        free(block);
    }
    arena->bytes = 0;
}

bool device_ok(struct team *team, cl_int error, const char *doing) {
    return error == CL_SUCCESS ||
           FAIL(&team->job->failure, "OpenCL error %d while %s", error, doing);
}

cl_context device_context(const struct team *team) {
    cl_context context = NULL;
    clGetCommandQueueInfo(team->info.queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    return context;
}

static bool device_buffer(struct team *team, size_t bytes, cl_mem *buffer) {
    if (padded(bytes) > team->info.buffer_limit)
        return REFUSE(&team->job->failure,
                      "a tensor of %.4g GB is above the device's buffer limit of %.4g GB",
                      (double)bytes / 1e9, (double)team->info.buffer_limit / 1e9);
    cl_int error = CL_SUCCESS;
    *buffer = clCreateBuffer(device_context(team), CL_MEM_READ_WRITE, padded(bytes), NULL, &error);
    return device_ok(team, error, "allocating a tensor");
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
    tensor->host = arena_alloc(arena, (size_t)span, element);
    tensor->dl = (DLTensor){.data = tensor->host,
                            .device = {kDLCPU, 0},
                            .ndim = ndim,
                            .dtype = dtype,
                            .shape = tensor->shape,
                            .strides = tensor->strides};
    return tensor->host ? tensor : NULL;
}

struct tensor *tensor_small(struct arena *arena, DLDataType dtype, int64_t length, int64_t width) {
    return on_host(arena, dtype, width ? 2 : 1, (int64_t[]){length, width}, NULL);
}

struct tensor *tensor_new(struct arena *arena, DLDataType dtype, int ndim, const int64_t *shape,
                          const int64_t *strides) {
    struct tensor *tensor = on_host(arena, dtype, ndim, shape, strides);
    if (!tensor || !arena->on_device)
        return tensor;
    tensor->next = arena->tensors;
    arena->tensors = tensor;
    if (!device_buffer(arena->team, tensor->bytes, &tensor->device))
        return NULL;
    tensor->dl.data = tensor->device;
    tensor->dl.device.device_type = kDLOpenCL;
    return tensor_upload(arena, tensor) ? tensor : NULL;
}

bool tensor_upload(struct arena *arena, struct tensor *tensor) {
    return !tensor->device ||
           device_ok(arena->team,
                     clEnqueueWriteBuffer(arena->team->info.queue, tensor->device, CL_TRUE, 0,
                                          padded(tensor->bytes), tensor->host, 0, NULL, NULL),
                     "uploading a tensor");
}

bool tensor_download(struct arena *arena, struct tensor *tensor) {
    return !tensor->device ||
           device_ok(arena->team,
                     clEnqueueReadBuffer(arena->team->info.queue, tensor->device, CL_TRUE, 0,
                                         padded(tensor->bytes), tensor->host, 0, NULL, NULL),
                     "reading a tensor back");
}

static bool copy(struct team *team, cl_mem from, cl_mem to, size_t bytes) {
    cl_int error =
        clEnqueueCopyBuffer(team->info.queue, from, to, 0, 0, padded(bytes), 0, NULL, NULL);
    return device_ok(team, error ? error : clFinish(team->info.queue), "copying a tensor");
}

bool tensor_keep(struct arena *arena, struct tensor *tensor) {
    return (tensor->kept || device_buffer(arena->team, tensor->bytes, &tensor->kept)) &&
           copy(arena->team, tensor->device, tensor->kept, tensor->bytes);
}

bool tensor_restore(struct arena *arena, struct tensor *tensor) {
    return copy(arena->team, tensor->kept, tensor->device, tensor->bytes);
}
