/* What the files of the CUDA back end share. Most of the functions are those of backend.h. */
#ifndef SL_CUDA_STATE_H
#define SL_CUDA_STATE_H

#include "src/device/cuda/compiler.h"

typedef struct sl_cuda {
    sl_target target;
    /* A graph may hold the addresses of the device's buffers, so outgrown ones are kept. */
    bool was_captured;
    struct sl_retired *retired;
    /* For transfers in chunks. */
    void *pinned;
    struct sl_host_step *steps, *next_step;
} sl_cuda;

static inline sl_cuda *sl_cuda_of(const sl_device *device) {
    return device->state;
}

/* Whether a graph is capturing the queue. Call it before enqueueing: it notes that one did. */
static inline bool sl_cuda_captures(const sl_device *device) {
    unsigned status = CU_STREAM_CAPTURE_STATUS_NONE;
    (void)SL_IN_CONTEXT(device->driver, sl_cu.cuStreamIsCapturing(sl_cuda_stream(device), &status));
    sl_cuda_of(device)->was_captured |= status != CU_STREAM_CAPTURE_STATUS_NONE;
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

/* Refuses to wait under capture, where the driver would spoil the whole graph. */
static inline bool sl_cuda_may_wait(const sl_device *device, sl_error *error) {
    return !sl_cuda_captures(device) ||
           sl_invalid(error, "this call must wait for the GPU, so a CUDA graph cannot capture it. "
                             "Use queued calls on device tensors, and run them once before");
}

bool sl_cuda_locate(const sl_device *device, const DLTensor *given, sl_tensor *tensor,
                    sl_error *error);
bool sl_cuda_allocate(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                      sl_error *error);
void sl_cuda_release(sl_buffer *buffer);
void sl_cuda_free_retired(sl_device *device);

bool sl_cuda_build(sl_device *device, sl_kernel *kernel, sl_source source, sl_error *error);
bool sl_cuda_launch(sl_device *device, sl_kernel *kernel, const void *job, const sl_memory *buffers,
                    int64_t groups, sl_error *error);
void sl_cuda_free_kernel(sl_device *device, sl_kernel *kernel);

/* In the given queue, which is the device's own or its side queue. */
bool sl_cuda_copy_in(sl_device *device, sl_queue queue, sl_run run, bool waits, sl_error *error);
bool sl_cuda_copy(sl_device *device, sl_run run, bool waits, sl_error *error);
bool sl_cuda_copy_within(sl_device *device, sl_place from, sl_place to, size_t bytes,
                         sl_error *error);
bool sl_cuda_transfer_directly(sl_device *device, const sl_layout *layout, sl_error *error);
bool sl_cuda_begin_chunks(sl_device *device, int64_t chunks, bool waits, shardloss_event *event,
                          sl_error *error);
bool sl_cuda_transfer_chunk(sl_device *device, const sl_layout *chunk, sl_error *error);
void sl_cuda_close_transfers(sl_device *device);

#endif
