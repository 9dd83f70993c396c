/* Readback, upload, copying, zero fill and allocation. */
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
    return sl_tensor_check_writable(to, task->error) &&
           (!sl_may_overlap(from, to) || sl_invalid(task->error, "the target overlaps the source"));
}

static shardloss_status transfer(shardloss_context *context, const DLTensor *source,
                                 DLTensor *target, bool from_device, bool to_device,
                                 shardloss_event **event) {
    sl_task task;
    sl_tensor from, to;
    if (sl_task_begin_call(&task, context, event) &&
        sl_task_tensor(&task, source, "source", &from) &&
        sl_task_tensor(&task, target, "target", &to) &&
        check_place(&task, source, "source", from_device) &&
        check_place(&task, target, "target", to_device) && check_pair(&task, &from, &to))
        sl_task_move(&task, &from, &to);
    return sl_task_end(&task, event);
}

shardloss_status shardloss_readback(shardloss_context *context, const DLTensor *source,
                                    DLTensor *target, shardloss_event **event) {
    return transfer(context, source, target, true, false, event);
}

shardloss_status shardloss_upload(shardloss_context *context, const DLTensor *source,
                                  DLTensor *target, shardloss_event **event) {
    return transfer(context, source, target, false, true, event);
}

shardloss_status shardloss_copy(shardloss_context *context, const DLTensor *source,
                                DLTensor *target, shardloss_event **event) {
    return transfer(context, source, target, true, true, event);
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

shardloss_status shardloss_allocate(shardloss_context *context, size_t bytes, DLTensor *tensor) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = sl_begin_local(context);
    sl_buffer buffer = {0};
    if (!tensor) {
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT, "tensor: it is NULL");
    } else if (sl_buffer_reserve(&context->device, &buffer, bytes, false, error)) {
        tensor->data = buffer.memory;
        tensor->device = context->device.tensor_device;
        tensor->byte_offset = 0;
    }
    return error->status;
}

void shardloss_free(shardloss_context *context, DLTensor *tensor) {
    if (!sl_usable(context) || !tensor)
        return;
    sl_buffer_free(&(sl_buffer){.memory = tensor->data, .driver = context->device.driver});
    tensor->data = NULL;
}
