/* Memory that lasts as long as a case, and tensors in it, on the host or on the device. */
#ifndef JOBS_BENCH_TENSOR_H
#define JOBS_BENCH_TENSOR_H

#include "bench/team.h"
#include "files/numbers.h"

#include <CL/cl.h>

/* Allocations are aligned to this and padded to it, so a plain pass needs no scalar tail. */
enum { GRANULE = 256 };

struct arena {
    struct team *team;
    bool on_device; /* where tensor_new puts tensors */
    size_t bytes;
    struct block *blocks;
    struct tensor *tensors;
};

/* Zeroed. Refuses to outgrow this rank's share of the machine's memory. */
void *arena_alloc(struct arena *arena, size_t count, size_t size);
void arena_release(struct arena *arena);

enum { AXIS_LIMIT = 3 };

struct tensor {
    DLTensor dl; /* what the library is given */
    int64_t shape[AXIS_LIMIT], strides[AXIS_LIMIT];
    size_t bytes;  /* from the first element to the end of the last */
    char *host;    /* the data, or its mirror if it is on the device */
    cl_mem device; /* NULL on the host */
    cl_mem kept;
    struct tensor *next;
};

/* Zeroed. NULL strides mean packed. */
struct tensor *tensor_new(struct arena *arena, DLDataType dtype, int ndim, const int64_t *shape,
                          const int64_t *strides);
/* Packed, and on the host wherever the large tensors are. `width` 0 leaves out the second axis. */
struct tensor *tensor_small(struct arena *arena, DLDataType dtype, int64_t length, int64_t width);

/* These block, and do nothing to a tensor on the host. */
bool tensor_upload(struct arena *arena, struct tensor *tensor);
bool tensor_download(struct arena *arena, struct tensor *tensor);

/* Keeps a copy of a device tensor on the device, and brings it back. */
bool tensor_keep(struct arena *arena, struct tensor *tensor);
bool tensor_restore(struct arena *arena, struct tensor *tensor);

/* Takes an OpenCL call's result, like team_ok. */
bool device_ok(struct team *team, cl_int error, const char *doing);
cl_context device_context(const struct team *team);

#endif
