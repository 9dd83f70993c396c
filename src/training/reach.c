#include "src/training/reach.h"

#include "src/data/copy.h"

bool sl_stage(shardloss_context *context, sl_staged *tensor, bool on_host, bool read,
              sl_buffer *buffer) {
    sl_device *device = &context->device;
    sl_error *error = &context->error;
    const sl_tensor *given = &tensor->given;
    tensor->near = *given;
    if (on_host ? !given->memory : !given->host)
        return true;
    if (!on_host && device->shares_host_memory) {
        bool ok = sl_memory_wrap(device, given->host + given->low, given->high - given->low,
                                 &tensor->wrapper, error);
        tensor->near.memory = tensor->wrapper;
        tensor->near.offset = -given->low;
        return ok;
    }
    size_t bytes = given->elements * given->element_bytes;
    if (on_host ? !sl_scratch_reserve(&buffer->host, bytes, error)
                : !sl_buffer_reserve(device, buffer, bytes, false, error))
        return false;
    tensor->near = sl_tensor_packed(given, buffer->host.data, buffer->memory);
    tensor->is_copy = true;
    return !read || sl_copy(context, given, &tensor->near, error);
}

bool sl_write_back(shardloss_context *context, const sl_staged *tensor) {
    return !tensor->is_copy || sl_copy(context, &tensor->near, &tensor->given, &context->error);
}

void sl_unstage(sl_staged *tensor) {
    sl_memory_release(tensor->wrapper);
    tensor->wrapper = NULL;
}
