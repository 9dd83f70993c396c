/* Device memory: callers' tensors, the library's buffers, and small copies. */
#include <inttypes.h>
#include <string.h>

#include "src/device/backend.h"

static bool locate(const sl_device *device, const DLTensor *given, sl_tensor *tensor,
                   sl_error *error) {
    DLDevice at = given->device, own = device->tensor_device;
    bool on_host = at.device_type == kDLCPU || at.device_type == kDLCUDAHost;
    if (!on_host && at.device_type != own.device_type)
        return sl_invalid(error, "%s: DLPack device type %d is neither host memory nor %s",
                          tensor->name, (int)at.device_type,
                          own.device_type == kDLCUDA ? "CUDA" : "OpenCL");
    if (tensor->elements == 0)
        return true;
    if (!given->data || given->byte_offset > (uint64_t)SL_MOST_BYTES)
        return sl_invalid(error, "%s: it has no data", tensor->name);
    if (on_host) {
        tensor->host = (char *)given->data + given->byte_offset;
        tensor->address = (int64_t)(intptr_t)tensor->host;
    } else if (!device->driver.calls->locate(device, given, tensor, error)) {
        return false;
    }
    int64_t alignment = tensor->element_bytes / (tensor->type.code == kDLComplex ? 2 : 1);
    return alignment <= 1 || tensor->address % alignment == 0 ||
           sl_invalid(error, "%s: it is not aligned to its %" PRId64 "-byte elements", tensor->name,
                      alignment);
}

bool sl_tensor_read(const sl_device *device, const DLTensor *given, const char *name,
                    sl_tensor *tensor, sl_error *error) {
    *tensor = (sl_tensor){0};
    return !given || (sl_tensor_read_layout(given, name, tensor, error) &&
                      locate(device, given, tensor, error));
}

bool sl_buffer_reserve(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                       sl_error *error) {
    bool frees_mirror = buffer->memory && buffer->host.data && bytes > buffer->bytes;
    return (!frees_mirror || sl_device_finish(device, error)) &&
           sl_buffer_reserve_idle(device, buffer, bytes, mirrored, error);
}

bool sl_buffer_reserve_idle(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                            sl_error *error) {
    if (buffer->memory && bytes <= buffer->bytes)
        return true;
    bytes = bytes ? bytes : 1; /* no driver has empty buffers */
    if (!device->driver.calls->allocate(device, buffer, bytes, mirrored, error))
        return false;
    buffer->is_on_host = mirrored && device->shares_host_memory;
    buffer->driver = device->driver;
    return true;
}

void sl_buffer_free(sl_buffer *buffer) {
    if (buffer->memory)
        buffer->driver.calls->release(buffer);
    sl_scratch_free(&buffer->host);
    *buffer = (sl_buffer){0};
}

static bool mirror(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                   sl_direction direction, sl_error *error) {
    if (buffer->is_on_host || bytes == 0)
        return true;
    sl_run run = {
        {buffer->memory, (int64_t)offset}, (char *)buffer->host.data + offset, bytes, direction};
    return device->driver.calls->copy(device, run, false, error);
}

bool sl_buffer_push(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                    sl_error *error) {
    return mirror(device, buffer, offset, bytes, SL_TO_DEVICE, error);
}

bool sl_buffer_pull(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                    sl_error *error) {
    return mirror(device, buffer, offset, bytes, SL_TO_HOST, error);
}

static bool copy_and_wait(sl_device *device, sl_run run, sl_error *error) {
    if (run.place.memory && run.bytes)
        return device->driver.calls->copy(device, run, true, error);
    if (!sl_device_finish(device, error))
        return false;
    void *shared = sl_place_address(run.place);
    if (run.bytes)
        memmove(run.direction == SL_TO_HOST ? run.host : shared,
                run.direction == SL_TO_HOST ? shared : run.host, run.bytes);
    return true;
}

bool sl_device_write(sl_device *device, sl_place to, const void *host, size_t bytes,
                     sl_error *error) {
    return copy_and_wait(device, (sl_run){to, (void *)host, bytes, SL_TO_DEVICE}, error);
}

bool sl_device_read(sl_device *device, sl_place from, void *host, size_t bytes, sl_error *error) {
    return copy_and_wait(device, (sl_run){from, host, bytes, SL_TO_HOST}, error);
}

/* A device that runs in the caller's thread has no later work to pass, so it needs no marks. */
bool sl_device_mark(sl_device *device, sl_mark *mark, sl_error *error) {
    return device->runs_in_caller || device->driver.calls->mark(device, mark, error);
}

bool sl_device_read_after(sl_device *device, const sl_mark *mark, sl_place from, void *host,
                          size_t bytes, sl_error *error) {
    sl_run run = {from, host, bytes, SL_TO_HOST};
    return device->runs_in_caller ? copy_and_wait(device, run, error)
                                  : device->driver.calls->read_after(device, mark, run, error);
}

void sl_mark_free(sl_device *device, sl_mark *mark) {
    if (mark->fence)
        device->driver.calls->release_fence(device->driver, mark->fence);
    *mark = (sl_mark){0};
}
