/* Memory in CUDA. An sl_memory is an address. */
#include <stdlib.h>

#include "src/device/cuda/state.h"

enum { ALLOCATION_ALIGNMENT = 256 };

struct sl_retired {
    struct sl_retired *next;
    sl_buffer buffer;
};

/* The memory is put on a boundary, so that the offset shows the tensor's alignment, as it does in
 * a cl_mem. All tensors of a GPU share one address space. */
bool sl_cuda_locate(const sl_device *device, const DLTensor *given, sl_tensor *tensor,
                    sl_error *error) {
    if (given->device.device_id != device->tensor_device.device_id)
        return sl_invalid(error, "%s: it is on GPU %d, and the context on GPU %d", tensor->name,
                          given->device.device_id, device->tensor_device.device_id);
    char *first = (char *)given->data + given->byte_offset;
    tensor->address = (int64_t)(intptr_t)first;
    tensor->offset = tensor->address % ALLOCATION_ALIGNMENT;
    tensor->memory = (sl_memory)(first - tensor->offset);
    tensor->root = device->driver.context;
    return tensor->memory || sl_invalid(error, "%s: it has no data", tensor->name);
}

/* Freeing need not wait for the work that uses the memory, and that may be in any stream. */
static CUresult release(sl_buffer *buffer) {
    sl_cu.cuCtxSynchronize();
    if (buffer->host.data)
        sl_cu.cuMemFreeHost(buffer->host.data);
    return sl_cu.cuMemFree_v2(sl_cuda_address((sl_place){buffer->memory, 0}));
}

void sl_cuda_release(sl_buffer *buffer) {
    (void)SL_IN_CONTEXT(buffer->driver, release(buffer));
    buffer->host = (sl_scratch){0};
}

static bool retire(sl_cuda *state, sl_buffer *buffer, sl_error *error) {
    struct sl_retired *entry = malloc(sizeof *entry);
    if (!entry)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for a buffer");
    *entry = (struct sl_retired){state->retired, *buffer};
    state->retired = entry;
    *buffer = (sl_buffer){0};
    return true;
}

void sl_cuda_free_retired(sl_device *device) {
    sl_cuda *state = sl_cuda_of(device);
    while (state->retired) {
        struct sl_retired *entry = state->retired;
        state->retired = entry->next;
        sl_buffer_free(&entry->buffer);
        free(entry);
    }
}

/* A mirror is pinned, because a copy from any other host memory may wait. */
static CUresult allocate(sl_buffer *buffer, size_t bytes, bool mirrored) {
    CUdeviceptr address = 0;
    void *host = NULL;
    CUresult code = sl_cu.cuMemAlloc_v2(&address, bytes);
    if (code == CUDA_SUCCESS && mirrored && (code = sl_cu.cuMemAllocHost_v2(&host, bytes)))
        sl_cu.cuMemFree_v2(address);
    sl_memory memory = (sl_memory)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
    if (code == CUDA_SUCCESS)
        *buffer = (sl_buffer){memory, bytes, .host = {host, host ? bytes : 0}};
    return code;
}

bool sl_cuda_allocate(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                      sl_error *error) {
    sl_cuda *state = sl_cuda_of(device);
    sl_cuda_captures(device);
    if (buffer->memory && state->was_captured) {
        /* Doubling keeps all that is retired smaller than what is in use. */
        bytes = (size_t)sl_max((int64_t)bytes, 2 * (int64_t)buffer->bytes);
        if (!retire(state, buffer, error))
            return false;
    }
    sl_buffer_free(buffer);
    return sl_cuda_ok(SL_IN_CONTEXT(device->driver, allocate(buffer, bytes, mirrored)),
                      "allocating a device buffer", error);
}
