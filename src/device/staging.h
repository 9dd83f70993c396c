/* Transfers between the host and a device's own memory: direct ones, and ones in chunks through
 * pinned slots, which a thread of the context's fills and empties.
 *
 * Every command is enqueued at once, so the queue's order holds. One that needs the thread to have
 * finished a step waits for that step's gate, a user event. */
#ifndef SL_STAGING_H
#define SL_STAGING_H

#include <pthread.h>

#include "src/device/event.h"
#include "src/device/layout.h"

enum { SL_STAGING_SLOTS = 2 }; /* one is transferred while the host works on the other */

typedef struct sl_step sl_step;

typedef struct sl_staging {
    cl_mem pinned;
    char *mapped;
    struct sl_slot {
        cl_event emptied; /* the gate of its latest readback */
        cl_event sent;    /* its latest write in this upload */
    } slots[SL_STAGING_SLOTS];
    int turn;
    cl_event latest; /* the newest gate */

    /* The transfer that is being enqueued. */
    shardloss_event *event;
    bool threaded;

    bool started;
    pthread_t thread;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t wake;
    sl_step *first, *last, *spare;
    int64_t spares;
    bool stopping;
} sl_staging;

int64_t sl_chunk_bytes(const sl_device *device);

/* Enqueues a copy of one contiguous run, between the host and the device. */
bool sl_transfer_directly(sl_device *device, sl_staging *staging, const sl_layout *layout,
                          sl_error *error);

/* Allocates all that a transfer of so many chunks needs. If the caller `waits` for it anyway, the
 * host's part may be done on the caller's thread. */
bool sl_staging_begin(sl_device *device, sl_staging *staging, int64_t chunks, bool waits,
                      shardloss_event *event, sl_error *error);

/* Enqueues one chunk, in either direction. Its side on the device is packed. */
bool sl_staging_transfer(sl_device *device, sl_staging *staging, const sl_layout *chunk,
                         sl_error *error);

/* Finishes the steps that remain. */
void sl_staging_close(sl_device *device, sl_staging *staging);

#endif
