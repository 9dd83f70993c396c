/* Memory that lasts as long as a case, and tensors in it, on the host or on the device. */
#ifndef JOBS_BENCH_TENSOR_H
#define JOBS_BENCH_TENSOR_H

#include "bench/team.h"
#include "files/numbers.h"

/* Allocations are aligned to this and padded to it, so a plain pass needs no scalar tail. */
enum { GRANULE = 256 };
/* In host memory, a plain pass may also write this far past the end. */
enum { SLACK = 4096 };

struct arena {
    struct team *team;
    bool on_device;       /* where tensor_new puts tensors */
    bool small_on_device; /* where tensor_small does */
    size_t bytes;
    struct block *blocks;
    struct tensor *tensors; /* those on the device */
};

/* Zeroed. Refuses to outgrow this rank's share of the machine's memory. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
void arena_release(struct arena *arena);

enum { AXIS_LIMIT = 3 };

struct tensor {
    DLTensor dl; /* what the library is given */
    int64_t shape[AXIS_LIMIT], strides[AXIS_LIMIT];
    size_t bytes; /* from the first element to the end of the last */
    char *host;   /* the data, or its mirror if it is on the device; NULL if it has no mirror */
    struct tensor *next;
};

/* Zeroed. NULL strides mean packed. */
struct tensor *tensor_new(struct arena *arena, DLDataType dtype, int ndim, const int64_t *shape,
                          const int64_t *strides);
/* Zeroed and packed. `width` 0 leaves out the second axis. */
struct tensor *tensor_small(struct arena *arena, DLDataType dtype, int64_t length, int64_t width);
/* Plain bytes on the device, with no mirror. */
struct tensor *tensor_scratch(struct arena *arena, size_t bytes);

static inline bool is_on_device(const struct tensor *tensor) {
    return tensor->dl.device.device_type != kDLCPU;
}

/* These block. They move a tensor from or to its mirror, if it has one. */
bool tensor_upload(struct arena *arena, struct tensor *tensor);
bool tensor_download(struct arena *arena, struct tensor *tensor);
/* The same for every tensor. */
bool arena_upload(struct arena *arena);
bool arena_download(struct arena *arena);

/* Blocks. Copies all the bytes of a device tensor into another of that size. */
bool tensor_copy(struct arena *arena, const struct tensor *from, struct tensor *to);

#endif
