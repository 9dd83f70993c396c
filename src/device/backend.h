/* What a back end does for the device layer. Only src/device/ includes this. */
#ifndef SL_BACKEND_H
#define SL_BACKEND_H

#include "src/device/transfer.h"

enum {
    SL_MOST_BUFFERS = 40, /* of one kernel */
    SL_ANY_GPU = -1       /* in place of the config's ordinal: the one for this rank */
};

struct sl_kernel {
    sl_kernel *next;
    const sl_program *program;
    void *module; /* what its sources were compiled to */
    bool owns_module;
    void *function;
    uint64_t null_buffers; /* a bit for each that the function is known to hold as NULL */
    char options[];
};

/* A variant's whole text, and all of its -D options. */
typedef struct sl_source {
    const char *text;
    const char *options;
} sl_source;

typedef enum sl_direction { SL_TO_DEVICE, SL_TO_HOST } sl_direction;

/* So many bytes at `place`, and at `host`. */
typedef struct sl_run {
    sl_place place;
    void *host;
    size_t bytes;
    sl_direction direction;
} sl_run;

typedef struct sl_backend {
    /* Describes the device, up to the kernel shape. `close` follows even a failure. */
    bool (*open)(sl_device *device, const shardloss_config *config, const sl_placement *placement,
                 sl_error *error);
    void (*close)(sl_device *device);
    bool (*set_queue)(sl_device *device, void *queue, sl_error *error);
    bool (*may_wait)(const sl_device *device, sl_error *error); /* NULL: always */
    bool (*finish)(sl_device *device, sl_error *error);
    bool (*drain)(sl_device *device, sl_error *error);

    /* Sets the memory, offset, root and address of a tensor that is not empty. */
    bool (*locate)(const sl_device *device, const DLTensor *given, sl_tensor *tensor,
                   sl_error *error);
    /* Gives the buffer new memory and its size, and lets go of what it had. */
    bool (*allocate)(sl_device *device, sl_buffer *buffer, size_t bytes, bool mirrored,
                     sl_error *error);
    void (*release)(sl_buffer *buffer);
    /* Unless it `waits`, the host's memory is a mirrored buffer's. */
    bool (*copy)(sl_device *device, sl_run run, bool waits, sl_error *error);
    bool (*copy_within)(sl_device *device, sl_place from, sl_place to, size_t bytes,
                        sl_error *error);

    bool (*mark)(sl_device *device, sl_mark *mark, sl_error *error);
    bool (*read_after)(sl_device *device, const sl_mark *mark, sl_run run, sl_error *error);
    void (*release_fence)(sl_driver driver, sl_fence fence);

    /* Sets the kernel's function, after its module if it owns that. */
    bool (*build)(sl_device *device, sl_kernel *kernel, sl_source source, sl_error *error);
    bool (*launch)(sl_device *device, sl_kernel *kernel, const void *job, const sl_memory *buffers,
                   int64_t groups, sl_error *error);
    void (*free_kernel)(sl_device *device, sl_kernel *kernel);

    /* As in transfer.h and event.h. */
    bool (*transfer_directly)(sl_device *device, const sl_layout *layout, sl_error *error);
    bool (*begin_chunks)(sl_device *device, int64_t chunks, bool waits, shardloss_event *event,
                         sl_error *error);
    bool (*transfer_chunk)(sl_device *device, const sl_layout *chunk, sl_error *error);
    bool (*end_event)(sl_device *device, shardloss_event *event, sl_error *error);
    bool (*event_is_done)(shardloss_event *event);
    bool (*await_event)(shardloss_event *event, sl_error *error);
    /* A direct transfer may wait, or read the host's memory too early. */
    bool direct_transfers_wait;
} sl_backend;

extern const sl_backend sl_opencl_backend, sl_cuda_backend;

void sl_kernels_free(sl_device *device);

/* Sets the error of a build that failed. `log` may be NULL. */
void sl_report_build(const char *kernel, const char *cause, const char *log, sl_error *error);

/* The run of a layout that is packed on both sides. */
sl_run sl_run_of(const sl_layout *layout);

#endif
