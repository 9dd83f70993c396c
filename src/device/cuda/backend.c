/* Opening a GPU through CUDA; its streams, marks and events; and the back end's table. */
#include <stdio.h>
#include <stdlib.h>

#include "src/device/cuda/state.h"

static int attribute(CUdevice gpu, unsigned which) {
    int value = 0;
    sl_cu.cuDeviceGetAttribute(&value, which, gpu);
    return value;
}

static void describe(sl_device *device, CUdevice gpu) {
    size_t memory = 0;
    sl_cu.cuDeviceTotalMem_v2(&memory, gpu);
    sl_cu.cuDeviceGetName(device->name, sizeof device->name - 1, gpu);
    (void)snprintf(device->platform, sizeof device->platform, "CUDA");
    device->is_gpu = device->has_f64 = true;
    device->buffer_limit = memory;
    device->cache_bytes = attribute(gpu, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
    device->most_group = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    device->threads = device->most_threads =
        attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

static bool choose(sl_device *device, int wanted, int local_rank, CUdevice *gpu, sl_error *error) {
    int count = 0;
    if (!sl_cuda_ok(sl_cu.cuDeviceGetCount(&count), "counting the GPUs", error))
        return false;
    int ordinal = wanted == SL_ANY_GPU ? local_rank % (int)sl_max(1, count) : wanted;
    if (ordinal >= count)
        return sl_invalid(error, "there is no CUDA device %d: this process sees %d", ordinal,
                          count);
    device->tensor_device = (DLDevice){kDLCUDA, ordinal};
    return sl_cuda_ok(sl_cu.cuDeviceGet(gpu, ordinal), "finding a GPU", error);
}

static bool set_queue(sl_device *device, void *queue, sl_error *error) {
    (void)error;
    device->queue =
        queue ? queue : (void *)CU_STREAM_LEGACY; /* NOLINT(performance-no-int-to-ptr) */
    return true;
}

/* The primary context is the one that frameworks use. Like them, the library never releases it:
 * that would free memory which the caller's events and tensors may still need. */
static bool open_gpu(sl_device *device, const shardloss_config *config,
                     const sl_placement *placement, sl_error *error) {
    CUdevice gpu = 0;
    CUcontext context = NULL;
    CUstream side = NULL;
    if (!sl_cuda_load(error) ||
        !choose(device, config->device.device_id, placement->local_rank, &gpu, error) ||
        !sl_cuda_ok(sl_cu.cuDevicePrimaryCtxRetain(&context, gpu), "opening the GPU", error))
        return false;
    device->driver.context = context;
    describe(device, gpu);
    sl_cuda *state = device->state = calloc(1, sizeof *state);
    if (!state)
        return sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory for a device");
    int architecture = 10 * attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                       attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    CUresult code =
        SL_IN_CONTEXT(device->driver, sl_cu.cuStreamCreate(&side, CU_STREAM_NON_BLOCKING));
    device->side_queue = (sl_queue)side;
    return sl_cuda_ok(code, "creating a stream", error) &&
           set_queue(device, config->queue, error) &&
           sl_choose_target(architecture, &state->target, error);
}

static void close_gpu(sl_device *device) {
    if (device->state) {
        sl_cuda_close_transfers(device);
        sl_cuda_free_retired(device);
    }
    if (device->side_queue)
        (void)SL_IN_CONTEXT(device->driver, sl_cu.cuStreamDestroy_v2((CUstream)device->side_queue));
    free(device->state);
}

static bool wait_for_all(sl_driver driver, sl_error *error) {
    return sl_cuda_ok(SL_IN_CONTEXT(driver, sl_cu.cuCtxSynchronize()), "the queued work", error);
}

/* Work may lie in any stream that the device has had, and the caller may have destroyed those. */
static bool drain(sl_device *device, sl_error *error) {
    return wait_for_all(device->driver, error);
}

static bool finish(sl_device *device, sl_error *error) {
    return sl_cuda_may_wait(device, error) &&
           sl_cuda_ok(
               SL_IN_CONTEXT(device->driver, sl_cu.cuStreamSynchronize(sl_cuda_stream(device))),
               "waiting for the GPU", error);
}

static void release_fence(sl_driver driver, sl_fence fence) {
    (void)SL_IN_CONTEXT(driver, sl_cu.cuEventDestroy_v2((CUevent)fence));
}

static CUresult record(sl_fence *fence, CUstream stream) {
    CUevent event = (CUevent)*fence;
    CUresult code = event ? CUDA_SUCCESS : sl_cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING);
    if (code != CUDA_SUCCESS)
        return code;
    *fence = (sl_fence)event;
    return sl_cu.cuEventRecord(event, stream);
}

/* An event that a graph has captured cannot be waited for, so none is recorded there. */
static bool set_mark(sl_device *device, sl_mark *mark, sl_error *error) {
    if (sl_cuda_captures(device)) {
        mark->is_in_graph = true;
        return true;
    }
    return sl_cuda_ok(SL_IN_CONTEXT(device->driver, record(&mark->fence, sl_cuda_stream(device))),
                      "marking the stream", error);
}

static bool await_mark(sl_driver driver, const sl_mark *mark, sl_error *error) {
    if (mark->is_in_graph)
        return wait_for_all(driver, error);
    return !mark->fence ||
           sl_cuda_ok(SL_IN_CONTEXT(driver, sl_cu.cuEventSynchronize((CUevent)mark->fence)),
                      "the queued work", error);
}

static bool read_after(sl_device *device, const sl_mark *mark, sl_run run, sl_error *error) {
    return sl_cuda_may_wait(device, error) && await_mark(device->driver, mark, error) &&
           sl_cuda_copy_in(device, device->side_queue, run, true, error);
}

static bool end_event(sl_device *device, shardloss_event *event, sl_error *error) {
    if (set_mark(device, &event->end, error))
        return true;
    /* Nothing else would tell when the work has ended. */
    drain(device, error);
    return false;
}

static bool event_is_done(shardloss_event *event) {
    return !event->end.fence ||
           SL_IN_CONTEXT(event->driver, sl_cu.cuEventQuery((CUevent)event->end.fence)) !=
               CUDA_ERROR_NOT_READY;
}

static bool await_event(shardloss_event *event, sl_error *error) {
    return await_mark(event->driver, &event->end, error);
}

const sl_backend sl_cuda_backend = {
    .open = open_gpu,
    .close = close_gpu,
    .set_queue = set_queue,
    .may_wait = sl_cuda_may_wait,
    .finish = finish,
    .drain = drain,
    .locate = sl_cuda_locate,
    .allocate = sl_cuda_allocate,
    .release = sl_cuda_release,
    .copy = sl_cuda_copy,
    .copy_within = sl_cuda_copy_within,
    .mark = set_mark,
    .read_after = read_after,
    .release_fence = release_fence,
    .build = sl_cuda_build,
    .launch = sl_cuda_launch,
    .free_kernel = sl_cuda_free_kernel,
    .transfer_directly = sl_cuda_transfer_directly,
    .begin_chunks = sl_cuda_begin_chunks,
    .transfer_chunk = sl_cuda_transfer_chunk,
    .end_event = end_event,
    .event_is_done = event_is_done,
    .await_event = await_event,
    .direct_transfers_wait = true,
};
