/* A walker: the kernels that move through the logits, and how work is cut for them. */
#ifndef SL_WALKER_H
#define SL_WALKER_H

#include "kernels/host.h"
#include "src/device/device.h"

/* The sources that every walker's follow. The arguments are those that define `number`. */
#define SL_TERM_SOURCES(...)                                                                       \
    job_h, agreement_h, real_h, __VA_ARGS__, record_h, logarithm_h, element_h, transform_h,        \
        terms_h, tables_h

/* A call as a walker sees it. The job has the whole batch's rows and its views. */
typedef struct sl_walk {
    const sl_device *device;
    job job;
    int features;
    int element_bytes;     /* of a logit */
    int64_t most_parts;    /* that there is room for; parts of 2^17 classes always fit */
    bool may_fuse;         /* one launch scans and emits, if a row has one part */
    int64_t scratch_bytes; /* that the walker wants; the rows' strides must not decide */
    bool across;           /* the kernels' ACROSS: lanes run across rows, not along one */
} sl_walk;

typedef struct sl_walker {
    /* For scan, for emit, and for both in one launch. They may be one program. */
    const sl_program *scan, *emit, *both;
    /* For top-k. It is built with ACROSS=0, and launched with one part and a group for each row. */
    const sl_program *select;
    /* Sets `across`, and the job's parts, part_length and team. Only the call's shape and the
     * device may decide, and whether there is a second input, since these change a sum's bits. */
    void (*fit)(sl_walk *walk);
    /* The groups that a launch on `rows` rows can use. */
    int64_t (*groups)(const sl_walk *walk, int64_t rows);
} sl_walker;

extern const sl_walker sl_cpu_walker, sl_gpu_walker;

#endif
