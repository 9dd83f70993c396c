/* One call of a row operation: what was asked, and what checking it found. */
#ifndef SL_CALL_H
#define SL_CALL_H

#include <shardloss/loss.h>

#include "src/base/tensor.h"
#include "src/context/context.h"

typedef enum sl_operation {
    SL_FORWARD,
    SL_BACKWARD,
    SL_LOSS_GRAD,
    SL_SOFTMAX,
    SL_LOG_SOFTMAX,
    SL_SOFTMAX_BACKWARD,
    SL_LOG_SOFTMAX_BACKWARD
} sl_operation;

/* The public calls' arguments, unchecked. */
typedef struct sl_request {
    sl_operation operation;
    const shardloss_problem *problem;
    const shardloss_upstream *upstream;
    shardloss_results *results;
    const void *saved;
    size_t saved_size;
    const DLTensor *output_gradient;
    DLTensor *output;
    uint64_t extra_options; /* of an operation built on these, for the ranks to agree on */
} sl_request;

/* How the kernel will see the call. */
typedef struct sl_plan {
    job job; /* all but the tile */
    bool across;
    int64_t most_rows;      /* in a tile */
    int64_t powers_rows;    /* that a slot has room for */
    sl_kernel *kernel;      /* NULL for a shard of no width */
    sl_tensor bound[VIEWS]; /* the views, in the device's reach */
    sl_memory wrappers[VIEWS];
} sl_plan;

typedef struct sl_call {
    shardloss_context *context;
    sl_error *error;
    sl_request request;
    shardloss_problem problem;
    shardloss_upstream upstream;
    shardloss_results results;

    sl_tensor views[VIEWS];
    sl_tensor lists[SL_LISTS];
    int axis;
    int64_t rows;
    int64_t start, count, width, vocabulary; /* width is count with the padding */
    int64_t entries;                         /* labels a row */
    bool one_label;                          /* a row has one, with no weight */
    bool wide;                               /* arithmetic is f64 */
    bool scans, emits;
    int features;
    double smoothing; /* e in the formula */
    record_gains gains;
    uint64_t labels_hash, weights_hash;
    sl_records saved; /* being read or written; reals.data is NULL if neither */

    sl_plan plan;
} sl_call;

static inline bool sl_has(const sl_call *call, int features) {
    return (call->features & features) != 0;
}

static inline bool sl_failed(const sl_call *call) {
    return call->error->status != SHARDLOSS_OK;
}

/* A list's packed values, or NULL if the call has no such list. */
static inline void *sl_list(const sl_call *call, int which) {
    return call->lists[which].name ? call->context->workspace.lists[which].data : NULL;
}

#endif
