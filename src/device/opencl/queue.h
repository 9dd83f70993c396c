/* Single commands in an OpenCL queue, and their events. */
#ifndef SL_OPENCL_QUEUE_H
#define SL_OPENCL_QUEUE_H

#include "src/device/opencl/opencl.h"

/* The copy starts after `gate`. That and `done` may be NULL. */
cl_int sl_enqueue_run(cl_command_queue queue, sl_run run, bool waits, cl_event gate,
                      cl_event *done);

/* An event's status, now or after waiting for it. NULL is complete. */
cl_int sl_status_of(cl_event event);
cl_int sl_await(cl_event event);

/* Releases the event at `place`, if there is one, and puts `event` there. */
void sl_replace_event(cl_event *place, cl_event event);

#endif
