/* Events: the ends of calls that do not wait. */
#ifndef SL_EVENT_H
#define SL_EVENT_H

#include <stdatomic.h>

#include <shardloss/data.h>

#include "src/device/device.h"

struct shardloss_event {
    shardloss_event *next;
    atomic_int owners;    /* its context, and the caller until it releases the event */
    cl_event ends[2];     /* of the work in the queue, and of that on the host; each may be NULL */
    atomic_int host_code; /* what went wrong for the host's work */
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
shardloss_event *sl_event_take(sl_events *events, sl_error *error);

/* Marks the end of what has been enqueued, and starts it. `host_end` may be NULL. */
bool sl_event_mark(sl_device *device, shardloss_event *event, cl_event host_end, sl_error *error);

/* Waits for them all, and gives up the context's share in them. */
void sl_events_close(sl_events *events);

/* Waits, and gives the OpenCL event's status. NULL is complete. */
cl_int sl_await(cl_event event);

/* Releases the event at `place`, if there is one, and puts `event` there. */
void sl_replace_event(cl_event *place, cl_event event);

#endif
