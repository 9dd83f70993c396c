#ifndef SL_LOSS_MEMORY_H
#define SL_LOSS_MEMORY_H

#include "src/context/context.h"

enum { SL_KNOWN_PLACES = 16 };

/* What a context keeps from call to call, so that a repeated call allocates nothing. */
typedef struct sl_loss_memory {
    sl_buffer workspace;
    sl_buffer mirrors[VIEWS]; /* of host tensors, on a device with its own memory */
    sl_scratch on_host;       /* records or messages on their way between ranks */
    sl_scratch order;
    job_place places[SL_KNOWN_PLACES]; /* for shards in rank order, by this rank's width */
    int known_places, oldest_place;
    sl_buffer unchecked; /* the first fault since shardloss_check */
    bool unchecked_is_clear, awaits_check;
    sl_mark judged;
} sl_loss_memory;

/* NULL, with the context's error set, if there is no memory for it. */
sl_loss_memory *sl_loss_memory_of(shardloss_context *context);

#endif
