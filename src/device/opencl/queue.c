#include "src/device/opencl/queue.h"

cl_int sl_enqueue_run(cl_command_queue queue, sl_run run, bool waits, cl_event gate,
                      cl_event *done) {
    cl_mem memory = (cl_mem)run.place.memory;
    const cl_event *gates = gate ? &gate : NULL;
    return run.direction == SL_TO_HOST
               ? sl_cl.clEnqueueReadBuffer(queue, memory, waits, run.place.offset, run.bytes,
                                           run.host, gate != NULL, gates, done)
               : sl_cl.clEnqueueWriteBuffer(queue, memory, waits, run.place.offset, run.bytes,
                                            run.host, gate != NULL, gates, done);
}

cl_int sl_status_of(cl_event event) {
    cl_int status = CL_COMPLETE;
    cl_int code = event ? sl_cl.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                               sizeof status, &status, NULL)
                        : CL_SUCCESS;
    return code ? code : status;
}

cl_int sl_await(cl_event event) {
    cl_int status = sl_status_of(event);
    if (status <= CL_COMPLETE)
        return status;
    cl_int code = sl_cl.clWaitForEvents(1, &event);
    status = sl_status_of(event);
    return status <= CL_COMPLETE ? status : code ? code : CL_INVALID_EVENT;
}

void sl_replace_event(cl_event *place, cl_event event) {
    if (*place)
        sl_cl.clReleaseEvent(*place);
    *place = event;
}
