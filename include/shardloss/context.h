/* Contexts, status codes and messages.
 *
 * A context joins one device to one group of ranks. Use it from one thread at a time; different
 * contexts are independent. A call marked "collective" is made by every rank, in the same order.
 *
 * Option structs begin with their size, so that they can grow. Start from the _INIT macro.
 *
 * A tensor is a DLTensor with any strides (NULL means packed, row-major), aligned to its element.
 * On kDLCPU, `data` is host memory. On kDLOpenCL, it is a cl_mem of the queue's OpenCL context.
 * On kDLCUDA, it is an address on the context's GPU. `byte_offset` applies to all three. */
#ifndef SHARDLOSS_CONTEXT_H
#define SHARDLOSS_CONTEXT_H

#include <stddef.h>
#include <stdint.h>

#include <dlpack/dlpack.h>

/* Open MPI's C++ bindings would need a library of their own. */
#if defined(__cplusplus) && !defined(OMPI_SKIP_MPICXX)
#define OMPI_SKIP_MPICXX 1
#endif
/* pkg-config defines this for a library that was configured --without-mpi. */
#ifndef SHARDLOSS_WITHOUT_MPI
#include <mpi.h>
#endif

#ifdef __cplusplus
#define SHARDLOSS_API extern "C" __attribute__((visibility("default")))
#else
#define SHARDLOSS_API __attribute__((visibility("default")))
#endif

typedef enum shardloss_status {
    SHARDLOSS_OK = 0,
    SHARDLOSS_INVALID_ARGUMENT = 1, /* bad input, or ranks that disagree; nothing was written */
    SHARDLOSS_OUT_OF_MEMORY = 2,
    SHARDLOSS_DEVICE_ERROR = 3,
    SHARDLOSS_COLLECTIVE_ERROR = 4, /* the transport failed; later calls fail at once */
    SHARDLOSS_TIMEOUT = 5           /* a rank missed the deadline; later calls fail at once */
} shardloss_status;

typedef struct shardloss_context shardloss_context;

/* A transport in place of MPI. Each function blocks, keeps a deadline of its own, and returns
 * SHARDLOSS_OK, SHARDLOSS_TIMEOUT or SHARDLOSS_COLLECTIVE_ERROR. Buffers are host memory. */
typedef struct shardloss_collective {
    size_t size;
    int rank;
    int ranks;
    void *user;
    /* Leaves every rank's `bytes` bytes in `all`, in rank order. */
    shardloss_status (*allgather)(void *user, const void *mine, void *all, size_t bytes);
    /* Sums over ranks in place. Only the fused output layer calls it; otherwise it may be NULL. */
    shardloss_status (*sum)(void *user, float *values, size_t count);
} shardloss_collective;

#define SHARDLOSS_COLLECTIVE_INIT                                                                  \
    { sizeof(shardloss_collective), 0, 1, NULL, NULL, NULL }

typedef enum shardloss_kernel_shape {
    SHARDLOSS_SHAPE_AUTO = 0, /* $SHARDLOSS_KERNEL_SHAPE, or else by the device's type */
    SHARDLOSS_SHAPE_CPU = 1,  /* a work-item walks a row */
    SHARDLOSS_SHAPE_GPU = 2   /* a work-group shares a row */
} shardloss_kernel_shape;

typedef struct shardloss_config {
    size_t size;
    /* The ranks: a communicator (duplicated), or a collective (copied), or neither. */
#ifdef SHARDLOSS_WITHOUT_MPI
    const void *comm;
#else
    const MPI_Comm *comm;
#endif
    const shardloss_collective *collective;
    /* An in-order cl_command_queue (retained). NULL: the device that $SHARDLOSS_DEVICE names (cpu,
     * gpu, an index, or part of a name), or else a GPU before a CPU, spread over a node's ranks.
     * With a CUDA `device`, it is a CUstream, and NULL is the legacy default stream. */
    void *queue;
    /* Seconds that a rank waits for the others. 0: $SHARDLOSS_TIMEOUT, or else 600. */
    double timeout;
    /* Seconds that one small message takes, which sets the tile size. 0: measure it. */
    double latency;
    /* A limit on a CPU device's threads, or 0. They are this rank's share of its cores. */
    int threads;
    shardloss_kernel_shape kernel_shape;
    /* Nonzero: copy host tensors to the device even where it could use them in place. */
    int separate_memory;
    int unused;
    /* {kDLCUDA, n}: that GPU, through CUDA. Zeros: OpenCL, unless there is no `queue` and
     * $SHARDLOSS_DEVICE is cuda, which spreads a node's ranks over its GPUs, or cuda:n. */
    DLDevice device;
} shardloss_config;

#define SHARDLOSS_CONFIG_INIT                                                                      \
    {                                                                                              \
        sizeof(shardloss_config), NULL, NULL, NULL, 0, 0, 0, SHARDLOSS_SHAPE_AUTO, 0, 0, {         \
            (DLDeviceType)0, 0                                                                     \
        }                                                                                          \
    }

/* Collective. A NULL config means one process. On failure too, *context is set (to NULL, if there
 * was no memory for it): read its message, then destroy it. */
SHARDLOSS_API shardloss_status shardloss_context_create(const shardloss_config *config,
                                                        shardloss_context **context);

/* Waits for the context's own work, but for no other rank. Accepts NULL. */
SHARDLOSS_API void shardloss_context_destroy(shardloss_context *context);

/* The cause of the latest failure. It lasts until the next call on the context. */
SHARDLOSS_API const char *shardloss_message(const shardloss_context *context);

/* Collective. Makes the caller's own outcome common to all ranks: if any rank passes a failure,
 * every rank returns the status of the lowest such rank, and gets its message. */
SHARDLOSS_API shardloss_status shardloss_agree(shardloss_context *context, shardloss_status status,
                                               const char *message);

/* Strings and the queue belong to the context. */
typedef struct shardloss_info {
    size_t size;
    int rank;
    int ranks;
    int cores;   /* that this rank is bound to */
    int threads; /* that kernels use on a CPU device; on others, compute units */
    int is_gpu;
    int shares_host_memory;
    shardloss_kernel_shape kernel_shape;
    const char *host;
    const char *platform;
    const char *device;
    void *queue;           /* a cl_command_queue, or a CUstream */
    uint64_t buffer_limit; /* most bytes that one allocation on the device may have */
    double latency;        /* seconds a small message, the same on all ranks */
    /* The latest call on this rank. Where one launch both scans and emits, it counts as emit. */
    int64_t messages;
    double scan_seconds;
    double combine_seconds;
    double emit_seconds;
    DLDevice tensor_device; /* of tensors in the device's memory: {kDLOpenCL, 0} or {kDLCUDA, n} */
} shardloss_info;

#define SHARDLOSS_INFO_INIT                                                                        \
    {                                                                                              \
        sizeof(shardloss_info), 0, 0, 0, 0, 0, 0, SHARDLOSS_SHAPE_AUTO, NULL, NULL, NULL, NULL, 0, \
            0, 0, 0, 0, 0, {                                                                       \
            (DLDeviceType)0, 0                                                                     \
        }                                                                                          \
    }

SHARDLOSS_API shardloss_status shardloss_context_info(const shardloss_context *context,
                                                      shardloss_info *info);

/* Changes the config's `threads` on this rank. It cannot go above what the context started with. */
SHARDLOSS_API shardloss_status shardloss_context_set_threads(shardloss_context *context,
                                                             int threads);

/* Changes the queue for the calls that follow, on this rank: a CUstream of the context's GPU, or an
 * in-order queue of its OpenCL device and context. Calls share the context's own memory, so the
 * caller must order the new queue's work after the old one's. */
SHARDLOSS_API shardloss_status shardloss_context_set_queue(shardloss_context *context, void *queue);

/* Waits for everything in the context's queue. */
SHARDLOSS_API shardloss_status shardloss_wait(shardloss_context *context);

/* The even split of `total` classes: the first total % ranks shards are one class longer. */
SHARDLOSS_API shardloss_status shardloss_even_shard(int64_t total, int rank, int ranks,
                                                    int64_t *start, int64_t *count);

SHARDLOSS_API const char *shardloss_version(void);

#endif
