/* What the row operations keep from call to call, so that a repeated call allocates nothing. */
#ifndef SL_WORKSPACE_H
#define SL_WORKSPACE_H

#include "kernels/job.h"
#include "src/device/device.h"
#include "src/training/workspace.h"

/* The small tensors of a call, which the host works on as packed doubles or int64. */
enum {
    SL_LABELS,
    SL_LABEL_WEIGHTS,
    SL_CLASS_WEIGHTS,
    SL_ROW_WEIGHTS,
    SL_UPSTREAM_LOSS,
    SL_UPSTREAM_LOG_PROBS,
    SL_UPSTREAM_ENTROPY,
    SL_UPSTREAM_LSE,
    SL_ROW_LOSS, /* from here on, outputs */
    SL_ROW_Z_LOSS,
    SL_LOG_PROBS,
    SL_ENTROPY,
    SL_LSE,
    SL_ARGMAX,
    SL_LISTS
};

enum { SL_SLOTS = 2 }; /* one tile is scanned while another is combined */

typedef struct sl_workspace {
    sl_scratch lists[SL_LISTS];
    sl_scratch bounce;     /* a small device tensor on its way to or from a list */
    sl_scratch distinct;   /* a hash table of one row's labels */
    sl_scratch per_rank;   /* 16 bytes a rank */
    sl_scratch candidates; /* for top-k */
    sl_buffer slots[SL_SLOTS];
    sl_buffer class_weights;
    sl_buffer selection;      /* for top-k */
    sl_buffer mirrors[VIEWS]; /* of host tensors, on a device with its own memory */
    /* For shards in rank order: this rank's latest width, and what that led to. */
    struct {
        bool known;
        int64_t width, start, total;
    } order;
    sl_training_workspace training;
} sl_workspace;

void sl_workspace_free(sl_workspace *workspace);

#endif
