#include <stdlib.h>

#include "src/device/backend.h"

/* Of the oldest events, how many are tried before a new one is made. */
enum { TRIES = 8 };

int shardloss_event_done(shardloss_event *event) {
    return !event || event->driver.calls->event_is_done(event);
}

shardloss_status shardloss_event_wait(shardloss_event *event) {
    if (!event)
        return SHARDLOSS_INVALID_ARGUMENT;
    if (event->driver.calls->await_event(event, &event->error) && event->inspect)
        event->inspect(event);
    return event->error.status;
}

static void forget_ends(shardloss_event *event) {
    if (event->end.fence)
        event->driver.calls->release_fence(event->driver, event->end.fence);
    if (event->host_end)
        event->driver.calls->release_fence(event->driver, event->host_end);
    event->end.fence = event->host_end = NULL;
}

const char *shardloss_event_message(const shardloss_event *event) {
    return event ? event->error.message : "no event: it is NULL, or could not be allocated";
}

void shardloss_event_release(shardloss_event *event) {
    if (!event || --event->owners > 0)
        return;
    forget_ends(event);
    sl_buffer_free(&event->table);
    free(event);
}

static shardloss_event *append(sl_events *events, shardloss_event *event) {
    event->next = NULL;
    *(events->first ? &events->last->next : &events->first) = event;
    return events->last = event;
}

static shardloss_event *find_idle(sl_events *events) {
    for (int i = 0; i < TRIES && events->first; i++) {
        shardloss_event *event = events->first;
        events->first = event->next;
        append(events, event);
        if (event->owners == 1 && !event->end.is_in_graph && shardloss_event_done(event))
            return event;
    }
    return NULL;
}

shardloss_event *sl_event_take(sl_device *device, sl_events *events, sl_error *error) {
    shardloss_event *event = find_idle(events);
    if (!event) {
        event = calloc(1, sizeof *event);
        if (!event) {
            sl_set_error(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate an event");
            return NULL;
        }
        event->driver = device->driver;
        append(events, event);
    }
    forget_ends(event);
    sl_clear_error(&event->error);
    event->owners = 2;
    event->host_code = 0;
    event->inspect = NULL;
    return event;
}

bool sl_event_mark(sl_device *device, shardloss_event *event, sl_error *error) {
    return device->driver.calls->end_event(device, event, error);
}

void sl_events_close(sl_events *events) {
    while (events->first) {
        shardloss_event *event = events->first;
        events->first = event->next;
        event->driver.calls->await_event(event, &(sl_error){0});
        shardloss_event_release(event);
    }
}
