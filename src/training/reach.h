/* A caller's tensor, put where the work on it is done. */
#ifndef SL_REACH_H
#define SL_REACH_H

#include "src/base/tensor.h"
#include "src/context/context.h"

/* It starts as all zeros. */
typedef struct sl_staged {
    sl_tensor given;
    sl_tensor near; /* the same memory, or a packed copy */
    bool is_copy;
    sl_memory wrapper;
} sl_staged;

/* Sets `near`, on the host or on the device. A copy goes in `buffer`, and gets the values if
 * `read`. Call sl_unstage even if this fails. */
bool sl_stage(shardloss_context *context, sl_staged *tensor, bool on_host, bool read,
              sl_buffer *buffer);

/* Brings an output's values back to the caller. */
bool sl_write_back(shardloss_context *context, const sl_staged *tensor);

void sl_unstage(sl_staged *tensor);

#endif
