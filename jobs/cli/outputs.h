/* Tensor files that the ranks write together, each its own part. They appear whole or not at all.
 * Add the tensors, create the files, write with box_write, and publish. */
#ifndef JOBS_CLI_OUTPUTS_H
#define JOBS_CLI_OUTPUTS_H

#include "cli/job.h"
#include "files/draft.h"
#include "files/tensor.h"

/* It starts as all zeros. */
struct outputs {
    json_t *metadata; /* of the safetensors files; borrowed */
    bool durable;     /* the files are on the disk before they replace older ones */
    int count;
    struct output {
        struct tensor_file tensor;
        const char *spec;
        const char *name; /* in a safetensors file; NULL for .npy */
        /* The rest is rank 0's. */
        char path[PATH_MAX];
        struct output *first; /* tensor in the same file */
        struct draft draft;
        char *header;
        int64_t header_size;
    } items[MAX_DRAFTS];
};

/* `spec` is x.npy, x.safetensors (where the tensor gets `name`) or x.safetensors:NAME. Tensors
 * may share a safetensors file. Only .npy can be column-major. Returns NULL on failure. */
struct tensor_file *outputs_add(struct outputs *outputs, const char *spec, const char *name,
                                DLDataType type, const struct shape *shape, bool column_major,
                                struct failure *failure);

/* Both are collective. */
bool outputs_create(struct job *job, struct outputs *outputs);
bool outputs_publish(struct job *job, struct outputs *outputs);

/* Drops whatever was not published. */
void outputs_close(struct outputs *outputs);

#endif
