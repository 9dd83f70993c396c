/* Transfers between the host and a device's own memory: direct ones, and ones in chunks through
 * pinned slots, which a thread of the context's fills and empties.
 *
 * Every command is enqueued at once, so the queue's order holds. One that needs the thread to have
 * finished a step waits for that step's gate, a user event. */
#ifndef SL_STAGING_H
#define SL_STAGING_H

#include <pthread.h>

#include "src/device/opencl/queue.h"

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

#endif
