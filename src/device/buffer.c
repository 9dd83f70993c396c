/* Device memory. */
#include <inttypes.h>

#include "src/device/device.h"

static bool create(sl_device *device, void *host, size_t bytes, cl_mem *memory, sl_error *error) {
    if (bytes > device->buffer_limit)
        return sl_invalid(error,
                          "a buffer of %zu bytes is above the device's limit of %" PRIu64
                          " (CL_DEVICE_MAX_MEM_ALLOC_SIZE): pass fewer rows a call",
                          bytes, device->buffer_limit);
    cl_int code = CL_SUCCESS;
    *memory = clCreateBuffer(device->context, CL_MEM_READ_WRITE | (host ? CL_MEM_USE_HOST_PTR : 0),
                             bytes, host, &code);
    return sl_opencl_ok(code, "allocating a device buffer", error);
}

bool sl_memory_wrap(sl_device *device, void *host, size_t bytes, cl_mem *memory, sl_error *error) {
    return create(device, host, bytes, memory, error);
}

void sl_memory_release(cl_mem memory) {
    if (memory)
        clReleaseMemObject(memory);
}

bool sl_memory_region(const sl_device *device, cl_mem memory, const char *name, sl_region *region,
                      sl_error *error) {
    cl_context context = NULL;
    *region = (sl_region){0};
    if (clGetMemObjectInfo(memory, CL_MEM_CONTEXT, sizeof(cl_context), &context, NULL) ||
        context != device->context)
        return sl_invalid(error, "%s: not a cl_mem of the queue's OpenCL context", name);
    clGetMemObjectInfo(memory, CL_MEM_SIZE, sizeof(size_t), &region->bytes, NULL);
    clGetMemObjectInfo(memory, CL_MEM_OFFSET, sizeof(size_t), &region->offset, NULL);
    clGetMemObjectInfo(memory, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &region->root, NULL);
    if (!region->root)
        region->root = memory;
    return true;
}

bool sl_buffer_reserve(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                       sl_error *error) {
    if (buffer->memory && bytes <= buffer->bytes)
        return true;
    sl_buffer_free(buffer);
    bytes = bytes ? bytes : 1; /* OpenCL has no empty buffers */
    if ((mirrored && !sl_scratch_reserve(&buffer->host, bytes, error)) ||
        !create(device, device->shares_host_memory ? buffer->host.data : NULL, bytes,
                &buffer->memory, error))
        return false;
    buffer->bytes = bytes;
    return true;
}

void sl_buffer_free(sl_buffer *buffer) {
    sl_memory_release(buffer->memory);
    sl_scratch_free(&buffer->host);
    *buffer = (sl_buffer){0};
}

bool sl_buffer_push(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                    sl_error *error) {
    return device->shares_host_memory || bytes == 0 ||
           sl_opencl_ok(clEnqueueWriteBuffer(device->queue, buffer->memory, CL_FALSE, offset, bytes,
                                             (char *)buffer->host.data + offset, 0, NULL, NULL),
                        "copying to the device", error);
}

bool sl_buffer_pull(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                    sl_error *error) {
    return device->shares_host_memory || bytes == 0 ||
           sl_opencl_ok(clEnqueueReadBuffer(device->queue, buffer->memory, CL_FALSE, offset, bytes,
                                            (char *)buffer->host.data + offset, 0, NULL, NULL),
                        "copying from the device", error);
}
