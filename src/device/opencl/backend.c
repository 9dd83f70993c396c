/* Memory, marks and events in OpenCL, and the back end's table. */
#include <inttypes.h>
#include <string.h>

#include "src/device/opencl/state.h"

static bool finish(sl_device *device, sl_error *error) {
    return sl_opencl_ok(sl_cl.clFinish(sl_opencl_queue(device)), "waiting for the device", error);
}

/* A sub-buffer's root is the buffer that it is part of. */
static bool locate(const sl_device *device, const DLTensor *given, sl_tensor *tensor,
                   sl_error *error) {
    cl_mem memory = given->data, root = NULL;
    cl_context context = NULL;
    size_t bytes = 0, start = 0;
    if (sl_cl.clGetMemObjectInfo(memory, CL_MEM_CONTEXT, sizeof(cl_context), &context, NULL) ||
        context != device->driver.context)
        return sl_invalid(error, "%s: not a cl_mem of the queue's OpenCL context", tensor->name);
    sl_cl.clGetMemObjectInfo(memory, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    sl_cl.clGetMemObjectInfo(memory, CL_MEM_OFFSET, sizeof start, &start, NULL);
    sl_cl.clGetMemObjectInfo(memory, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof(cl_mem), &root, NULL);
    tensor->memory = (sl_memory)memory;
    tensor->offset = (int64_t)given->byte_offset;
    tensor->root = root ? root : memory;
    tensor->address = (int64_t)start + tensor->offset;
    return (tensor->offset + tensor->low >= 0 && tensor->offset + tensor->high <= (int64_t)bytes) ||
           sl_invalid(error, "%s: it reaches outside its buffer of %zu bytes", tensor->name, bytes);
}

static bool allocate(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                     sl_error *error) {
    sl_buffer_free(buffer);
    if (bytes > device->buffer_limit)
        return sl_invalid(error,
                          "a buffer of %zu bytes is above the device's limit of %" PRIu64
                          " (CL_DEVICE_MAX_MEM_ALLOC_SIZE): pass fewer rows a call",
                          bytes, device->buffer_limit);
    if (mirrored && !sl_scratch_reserve(&buffer->host, bytes, error))
        return false;
    void *shared = device->shares_host_memory ? buffer->host.data : NULL;
    cl_mem_flags flags = CL_MEM_READ_WRITE | (shared ? CL_MEM_USE_HOST_PTR : 0);
    cl_int code = CL_SUCCESS;
    buffer->memory =
        (sl_memory)sl_cl.clCreateBuffer(device->driver.context, flags, bytes, shared, &code);
    buffer->bytes = bytes;
    return sl_opencl_ok(code, "allocating a device buffer", error);
}

static void release(sl_buffer *buffer) {
    sl_cl.clReleaseMemObject((cl_mem)buffer->memory);
}

/* A blocking write may return as soon as the host's memory has been read. */
static bool copy(sl_device *device, sl_run run, bool waits, sl_error *error) {
    return sl_opencl_ok(sl_enqueue_run(sl_opencl_queue(device), run, false, NULL, NULL),
                        "copying between the host and the device", error) &&
           (!waits || finish(device, error));
}

static bool copy_within(sl_device *device, sl_place from, sl_place to, size_t bytes,
                        sl_error *error) {
    cl_int code =
        sl_cl.clEnqueueCopyBuffer(sl_opencl_queue(device), (cl_mem)from.memory, (cl_mem)to.memory,
                                  from.offset, to.offset, bytes, 0, NULL, NULL);
    return sl_opencl_ok(code, "copying on the device", error);
}

static void release_fence(sl_driver driver, sl_fence fence) {
    (void)driver;
    sl_cl.clReleaseEvent((cl_event)fence);
}

/* Also starts what has been enqueued. */
static bool set_fence(sl_device *device, sl_fence *fence, sl_error *error) {
    cl_event marker = NULL;
    cl_int code = sl_cl.clEnqueueMarkerWithWaitList(sl_opencl_queue(device), 0, NULL, &marker);
    if (*fence)
        release_fence(device->driver, *fence);
    *fence = (sl_fence)marker;
    code = code ? code : sl_cl.clFlush(sl_opencl_queue(device));
    if (code != CL_SUCCESS) /* nothing else would tell when the work has ended */
        sl_cl.clFinish(sl_opencl_queue(device));
    return sl_opencl_ok(code, "marking the queue", error);
}

static bool set_mark(sl_device *device, sl_mark *mark, sl_error *error) {
    return set_fence(device, &mark->fence, error);
}

static bool read_after(sl_device *device, const sl_mark *mark, sl_run run, sl_error *error) {
    if (!sl_opencl_ok(sl_await((cl_event)mark->fence), "the queued work", error))
        return false;
    if (run.place.memory)
        return sl_opencl_ok(
            sl_enqueue_run((cl_command_queue)device->side_queue, run, true, NULL, NULL),
            "copying from the device", error);
    memcpy(run.host, sl_place_address(run.place), run.bytes);
    return true;
}

static bool end_event(sl_device *device, shardloss_event *event, sl_error *error) {
    cl_event host_end = sl_opencl_of(device)->staging.latest;
    if (host_end)
        sl_cl.clRetainEvent(host_end);
    if (event->host_end)
        release_fence(device->driver, event->host_end);
    event->host_end = (sl_fence)host_end;
    return set_fence(device, &event->end.fence, error);
}

static bool event_is_done(shardloss_event *event) {
    return sl_status_of((cl_event)event->end.fence) <= CL_COMPLETE &&
           sl_status_of((cl_event)event->host_end) <= CL_COMPLETE;
}

static bool await_event(shardloss_event *event, sl_error *error) {
    cl_int code = sl_await((cl_event)event->end.fence);
    sl_await((cl_event)event->host_end);
    return sl_opencl_ok(code ? code : event->host_code, "the queued work", error);
}

const sl_backend sl_opencl_backend = {
    .open = sl_opencl_open,
    .close = sl_opencl_close,
    .set_queue = sl_opencl_set_queue,
    .finish = finish,
    .drain = finish,
    .locate = locate,
    .allocate = allocate,
    .release = release,
    .copy = copy,
    .copy_within = copy_within,
    .mark = set_mark,
    .read_after = read_after,
    .release_fence = release_fence,
    .build = sl_opencl_build,
    .launch = sl_opencl_launch,
    .free_kernel = sl_opencl_free_kernel,
    .transfer_directly = sl_opencl_transfer_directly,
    .begin_chunks = sl_opencl_begin_chunks,
    .transfer_chunk = sl_opencl_transfer_chunk,
    .end_event = end_event,
    .event_is_done = event_is_done,
    .await_event = await_event,
};
