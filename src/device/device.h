/* The device layer: all of the library's OpenCL calls are made in this folder. */
#ifndef SL_DEVICE_H
#define SL_DEVICE_H

#include <CL/cl.h>

#include "src/base/basics.h"

typedef struct sl_kernel sl_kernel;

typedef struct sl_device {
    cl_device_id id;
    cl_context context;
    cl_command_queue queue;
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
    int unroll;       /* loads in flight a work-item */
    uint64_t buffer_limit;
    double timeout;     /* for the kernel cache's lock */
    sl_kernel *kernels; /* the programs built so far */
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

/* Waits for everything in the queue. */
bool sl_device_finish(sl_device *device, sl_error *error);

/* False, with a message that names `what`, unless `code` is CL_SUCCESS. */
bool sl_opencl_ok(cl_int code, const char *what, sl_error *error);

/* A kernel takes a job struct by value, then buffers. It is launched with `group` work-items a
 * group, shares its job among however many groups there are, and does nothing with a job of zeros.
 * Its source sees GPU_SHAPE, GROUP and UNROLL. */
typedef struct sl_program {
    const char *kernel;
    const char *const *sources; /* joined in order; NULL ends the list */
    size_t job_bytes;
    int buffers;
} sl_program;

/* Builds the variant that `options` selects, or finds it. The device owns it. */
bool sl_kernel_get(sl_device *device, const sl_program *program, const char *options,
                   sl_kernel **kernel, sl_error *error);

/* Enqueues enough groups for `groups` pieces of work. A buffer may be NULL, as may `event`. */
bool sl_kernel_launch(sl_device *device, const sl_kernel *kernel, const void *job,
                      const cl_mem *buffers, int64_t groups, cl_event *event, sl_error *error);

void sl_kernels_free(sl_device *device);

/* Device memory that grows and is reused. Growing does not keep the contents. */
typedef struct sl_buffer {
    cl_mem memory;
    size_t bytes;
    sl_scratch host; /* if mirrored: the host's copy, or the same bytes on a device that shares */
} sl_buffer;

bool sl_buffer_reserve(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                       sl_error *error);
void sl_buffer_free(sl_buffer *buffer);

/* Enqueue a copy of part of a mirrored buffer, to the device and to the host. */
bool sl_buffer_push(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                    sl_error *error);
bool sl_buffer_pull(sl_device *device, sl_buffer *buffer, size_t offset, size_t bytes,
                    sl_error *error);

/* A cl_mem over host memory, on a device that shares it. */
bool sl_memory_wrap(sl_device *device, void *host, size_t bytes, cl_mem *memory, sl_error *error);
void sl_memory_release(cl_mem memory);

/* Where a caller's cl_mem lies: the buffer that it is part of (or itself), its offset and size. */
typedef struct sl_region {
    cl_mem root;
    size_t offset;
    size_t bytes;
} sl_region;

bool sl_memory_region(const sl_device *device, cl_mem memory, const char *name, sl_region *region,
                      sl_error *error);

#endif
