/* Blocking copies between the host and the device. */
#include "src/copy.h"

bool sl_copy(shardloss_context *context, const sl_tensor *from, const sl_tensor *to,
             sl_error *error) {
    const sl_tensor *remote = from->memory ? from : to;
    if (remote->elements == 0)
        return true;
    cl_command_queue queue = context->device.queue;
    cl_int code = CL_SUCCESS;
    char *mapped = clEnqueueMapBuffer(
        queue, remote->memory, CL_TRUE, remote == from ? CL_MAP_READ : CL_MAP_WRITE,
        remote->offset + remote->low, remote->high - remote->low, 0, NULL, NULL, &code);
    if (!sl_opencl_ok(code, "mapping a buffer", error))
        return false;
    const char *source = remote == from ? mapped - remote->low : from->host;
    char *target = remote == to ? mapped - remote->low : to->host;
    for (int64_t i = 0; i < remote->elements; i++) {
        int64_t rest = i, a = 0, b = 0;
        for (int axis = from->axes - 1; axis >= 0; rest /= from->shape[axis--]) {
            a += rest % from->shape[axis] * from->strides[axis];
            b += rest % from->shape[axis] * to->strides[axis];
        }
        memcpy(target + b * to->element_bytes, source + a * to->element_bytes, to->element_bytes);
    }
    code = clEnqueueUnmapMemObject(queue, remote->memory, mapped, 0, NULL, NULL);
    return sl_opencl_ok(code, "unmapping a buffer", error) &&
           sl_device_finish(&context->device, error);
}
