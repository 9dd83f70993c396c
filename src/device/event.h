/* Events: the ends of calls that do not wait. */
#ifndef SL_EVENT_H
#define SL_EVENT_H

#include <stdatomic.h>

#include <shardloss/data.h>

#include "src/device/device.h"

struct shardloss_event {
    shardloss_event *next;
    atomic_int owners; /* its context, and the caller until it releases the event */
    sl_driver driver;
    sl_mark end;          /* of the work in the queue. One that is in a graph is never reused. */
    sl_fence host_end;    /* of the work on the host, or NULL */
    atomic_int host_code; /* the driver's code for what went wrong in the host's work */
    sl_error error;
    /* Mirrored memory that is this call's own until it ends, and is then reused. */
    sl_buffer table;
    /* If set, looks there for an error that the device found. */
    void (*inspect)(shardloss_event *event);
};

/* A context's events, oldest first. They are reused, so that a repeated call allocates nothing. */
typedef struct sl_events {
    shardloss_event *first, *last;
} sl_events;

/* NULL on failure. */
shardloss_event *sl_event_take(sl_device *device, sl_events *events, sl_error *error);

/* Marks the end of what has been enqueued, and starts it. */
bool sl_event_mark(sl_device *device, shardloss_event *event, sl_error *error);

/* Waits for them all, and gives up the context's share in them. */
void sl_events_close(sl_events *events);

#endif
