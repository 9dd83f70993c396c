/* The device: its memory, its queue and its kernels. OpenCL or CUDA stands behind this interface,
 * and nothing above it knows which. */
#ifndef SL_DEVICE_H
#define SL_DEVICE_H

#include "src/base/tensor.h"

typedef struct sl_kernel sl_kernel;
typedef struct sl_queue *sl_queue; /* a cl_command_queue, or a CUstream */
typedef struct sl_fence *sl_fence; /* a cl_event, or a CUevent */

/* What it takes to release memory or a fence. It may outlive the device. */
typedef struct sl_driver {
    const struct sl_backend *calls;
    void *context; /* a cl_context, or a CUcontext */
} sl_driver;

typedef struct sl_device {
    sl_driver driver;
    void *state; /* the back end's own */
    sl_queue queue;
    /* For work that must not wait for that one, which the caller may be holding back. */
    sl_queue side_queue;
    DLDevice tensor_device; /* what a DLTensor in its memory says */
    char name[256];
    char platform[128];
    bool is_gpu;
    bool is_pocl;
    bool is_simulator;
    bool runs_in_caller; /* commands run on the thread that enqueues or waits for them */
    bool has_f64;
    bool shares_host_memory; /* kernels use host memory in place, with no mapping */
    bool gpu_shape;
    int threads;      /* work-items in the cpu shape; otherwise compute units */
    int most_threads; /* that it was opened with */
    int group;        /* work-group size: 1 in the cpu shape */
    int most_group;
    int unroll; /* loads in flight a work-item */
    uint64_t buffer_limit;
    int64_t cache_bytes; /* of its last level; 0 if unknown */
    double timeout;      /* for the kernel cache's lock */
    sl_kernel *kernels;  /* built so far */
} sl_device;

/* Where this rank stands among those of its node. */
typedef struct sl_placement {
    int cores; /* that it is bound to */
    int share; /* of those cores, when the ranks bound to them divide them */
    int local_rank;
} sl_placement;

bool sl_device_open(sl_device *device, const shardloss_config *config,
                    const sl_placement *placement, sl_error *error);
void sl_device_close(sl_device *device);

/* 0: no limit. A GPU has none. */
void sl_device_limit_threads(sl_device *device, int threads);

bool sl_device_set_queue(sl_device *device, void *queue, sl_error *error);

/* Waits for everything in the queue. */
bool sl_device_finish(sl_device *device, sl_error *error);

/* The same for all the queues that it has had, before it is closed. */
void sl_device_drain(sl_device *device);

/* False, with an error, while a CUDA graph is capturing the queue. */
bool sl_device_may_wait(const sl_device *device, sl_error *error);

/* Checks a caller's tensor, and finds its memory. A NULL `given` leaves a tensor with no name. */
bool sl_tensor_read(const sl_device *device, const DLTensor *given, const char *name,
                    sl_tensor *tensor, sl_error *error);

/* Whether kernels can use the tensor where it lies. */
static inline bool sl_in_reach(const sl_device *device, const sl_tensor *view) {
    return !view->host || device->shares_host_memory;
}

/* Kernels */

/* A kernel takes a job struct by value, then buffers: under 1024 bytes in all. It is launched with
 * `group` work-items a group, shares its job among however many groups there are, and does nothing
 * with a job of zeros. Its source follows kernels/portable.h, and sees GPU_SHAPE, GROUP and UNROLL.
 * Programs that point to one list of sources are compiled together. */
typedef struct sl_program {
    const char *kernel;
    const char *const *sources; /* joined in order; NULL ends the list */
    size_t job_bytes;
    int buffers;
} sl_program;

/* Builds the variant that `options`, a run of -DNAME=VALUE, selects, or finds it. The device owns
 * it. */
bool sl_kernel_get(sl_device *device, const sl_program *program, const char *options,
                   sl_kernel **kernel, sl_error *error);

/* Enqueues enough groups for `groups` pieces of work: on a CPU, at most one for each thread. Any
 * of the buffers may be NULL. */
bool sl_kernel_launch(sl_device *device, const sl_kernel *kernel, const void *job,
                      const sl_memory *buffers, int64_t groups, sl_error *error);

/* Memory */

/* Device memory that grows and is reused. It starts as all zeros. */
typedef struct sl_buffer {
    sl_memory memory;
    size_t bytes;
    sl_scratch host; /* if mirrored: the host's copy, or the same bytes on a device that shares */
    bool is_on_host; /* they are the same bytes */
    sl_driver driver;
} sl_buffer;

/* Growing does not keep the contents. It is safe while queued work uses the buffer: a mirrored one
 * then waits for the queue. */
bool sl_buffer_reserve(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                       sl_error *error);

/* The same with no wait, for a buffer that no queued work uses. */
bool sl_buffer_reserve_idle(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                            sl_error *error);

/* Queued work must have done with a mirrored buffer. */
void sl_buffer_free(sl_buffer *buffer);

static inline sl_place sl_buffer_place(const sl_buffer *buffer) {
    return buffer->is_on_host ? sl_host_place(buffer->host.data) : (sl_place){buffer->memory, 0};
}

/* Enqueue a copy of part of a mirrored buffer, to the device and to the host. */
bool sl_buffer_push(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                    sl_error *error);
bool sl_buffer_pull(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                    sl_error *error);

/* Copy in the queue's order, and return when that is done. */
bool sl_device_write(sl_device *device, sl_place to, const void *host, size_t bytes,
                     sl_error *error);
bool sl_device_read(sl_device *device, sl_place from, void *host, size_t bytes, sl_error *error);

/* Marks */

/* A point in the queue. It starts as all zeros. */
typedef struct sl_mark {
    sl_fence fence;
    bool is_in_graph; /* it was set in a CUDA graph, which may be replayed at any time */
} sl_mark;

/* Moves the mark to the queue's present end, without waiting. */
bool sl_device_mark(sl_device *device, sl_mark *mark, sl_error *error);

/* Waits for the mark, but not for later work, and reads past the queue. */
bool sl_device_read_after(sl_device *device, const sl_mark *mark, sl_place from, void *host,
                          size_t bytes, sl_error *error);

void sl_mark_free(sl_device *device, sl_mark *mark);

#endif
