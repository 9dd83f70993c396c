#include "src/device/event.h"

#include <stdlib.h>

/* Of the oldest events, how many are tried before a new one is made. */
enum { TRIES = 8 };

static cl_int status_of(cl_event event) {
    cl_int status = CL_COMPLETE;
    cl_int code = event ? clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status,
                                         &status, NULL)
                        : CL_SUCCESS;
    return code ? code : status;
}

cl_int sl_await(cl_event event) {
    cl_int status = status_of(event);
    if (status <= CL_COMPLETE)
        return status;
    cl_int code = clWaitForEvents(1, &event);
    status = status_of(event);
    return status <= CL_COMPLETE ? status : code ? code : CL_INVALID_EVENT;
}

void sl_replace_event(cl_event *place, cl_event event) {
    if (*place)
        clReleaseEvent(*place);
    *place = event;
}

static void forget_ends(shardloss_event *event) {
    sl_replace_event(&event->ends[0], NULL);
    sl_replace_event(&event->ends[1], NULL);
}

int shardloss_event_done(shardloss_event *event) {
    return !event ||
           (status_of(event->ends[0]) <= CL_COMPLETE && status_of(event->ends[1]) <= CL_COMPLETE);
}

shardloss_status shardloss_event_wait(shardloss_event *event) {
    if (!event)
        return SHARDLOSS_INVALID_ARGUMENT;
    cl_int code = sl_await(event->ends[0]);
    sl_await(event->ends[1]);
    if (sl_opencl_ok(code ? code : event->host_code, "the queued work", &event->error) &&
        event->inspect)
        event->inspect(event);
    return event->error.status;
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
        if (event->owners == 1 && shardloss_event_done(event))
            return event;
    }
    return NULL;
}

shardloss_event *sl_event_take(sl_events *events, sl_error *error) {
    shardloss_event *event = find_idle(events);
    if (!event) {
        event = calloc(1, sizeof *event);
        if (!event) {
            sl_set_error(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate an event");
            return NULL;
        }
        append(events, event);
    }
    forget_ends(event);
    sl_clear_error(&event->error);
    event->owners = 2;
    event->host_code = CL_SUCCESS;
    event->inspect = NULL;
    return event;
}

bool sl_event_mark(sl_device *device, shardloss_event *event, cl_event host_end, sl_error *error) {
    if (host_end)
        clRetainEvent(event->ends[1] = host_end);
    cl_int code = clEnqueueMarkerWithWaitList(device->queue, 0, NULL, &event->ends[0]);
    code = code ? code : clFlush(device->queue);
    if (code != CL_SUCCESS) /* nothing else would tell when the work has ended */
        clFinish(device->queue);
    return sl_opencl_ok(code, "marking the queue", error);
}

void sl_events_close(sl_events *events) {
    while (events->first) {
        shardloss_event *event = events->first;
        events->first = event->next;
        sl_await(event->ends[0]);
        sl_await(event->ends[1]);
        shardloss_event_release(event);
    }
}
