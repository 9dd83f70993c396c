/* A call of multiplex or of its gradient. Its rows pass between the heads and one merged tensor. */
#ifndef SL_ROUTING_H
#define SL_ROUTING_H

#include "src/data/task.h"

typedef struct sl_head {
    sl_tensor tensor; /* it has no name if it is absent */
    char name[24];
    /* Where the kernel finds it: in place, or else packed in a mirror. */
    bool mirrored;
    sl_memory memory;
    head_place place;
} sl_head;

typedef struct sl_routing {
    sl_task task;
    bool backward;
    int count;
    sl_head *heads; /* `count` of them, then the merged tensor */
    sl_head *merged;
    sl_tensor index;
    int64_t rows, width;
    int64_t slab_rows; /* that go at a time, so that the mirrors fit in one buffer */
} sl_routing;

/* Checks everything but the index's values. `heads` may be NULL for a gradient. */
bool sl_routing_read(sl_routing *routing, const DLTensor *const *heads, const DLTensor *merged,
                     const DLTensor *index);

#endif
