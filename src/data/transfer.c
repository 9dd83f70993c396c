/* Readback, upload and zero fill. */
#include "src/data/task.h"

static bool check_place(sl_task *task, const DLTensor *given, const char *name, bool on_device) {
    return (given->device.device_type == task->device->tensor_device.device_type) == on_device ||
           sl_invalid(task->error, "%s: it must be %s", name,
                      on_device ? "on the device" : "in host memory");
}

static bool check_pair(sl_task *task, const sl_tensor *from, const sl_tensor *to) {
    if (!sl_same_shape(from, to))
        return sl_invalid(task->error, "the source has shape %s, and the target %s",
                          sl_shape_of(from).text, sl_shape_of(to).text);
    bool widens = sl_tensor_is_float(from) && from->type.bits == 16 && to->type.code == kDLFloat &&
                  to->type.bits == 32;
    if (!widens && !sl_same_type(from, to))
        return sl_invalid(task->error,
                          "the target must have the source's type, or be f32 for f16 or bf16");
    return sl_tensor_check_writable(to, task->error);
}

static shardloss_status transfer(shardloss_context *context, const DLTensor *source,
                                 DLTensor *target, bool reads, shardloss_event **event) {
    sl_task task;
    sl_tensor from, to;
    if (sl_task_begin_call(&task, context, event) &&
        sl_task_tensor(&task, source, "source", &from) &&
        sl_task_tensor(&task, target, "target", &to) &&
        check_place(&task, source, "source", reads) &&
        check_place(&task, target, "target", !reads) && check_pair(&task, &from, &to))
        sl_task_move(&task, &from, &to);
    return sl_task_end(&task, event);
}

shardloss_status shardloss_readback(shardloss_context *context, const DLTensor *source,
                                    DLTensor *target, shardloss_event **event) {
    return transfer(context, source, target, true, event);
}

shardloss_status shardloss_upload(shardloss_context *context, const DLTensor *source,
                                  DLTensor *target, shardloss_event **event) {
    return transfer(context, source, target, false, event);
}

shardloss_status shardloss_zero(shardloss_context *context, DLTensor *tensor,
                                shardloss_event **event) {
    sl_task task;
    sl_tensor to;
    if (sl_task_begin_call(&task, context, event) && sl_task_tensor(&task, tensor, "tensor", &to) &&
        sl_tensor_check_writable(&to, task.error))
        sl_task_move(&task, NULL, &to);
    return sl_task_end(&task, event);
}
