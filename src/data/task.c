#include "src/data/task.h"

bool sl_task_begin(sl_task *task, shardloss_context *context, bool waits, sl_error *error) {
    *task = (sl_task){&context->device, &context->mover, error, .waits = waits};
    task->event = sl_event_take(&context->mover.events, error);
    return task->event != NULL;
}

bool sl_task_begin_call(sl_task *task, shardloss_context *context, shardloss_event **event) {
    *task = (sl_task){0};
    return sl_usable(context) && sl_task_begin(task, context, !event, sl_begin_local(context));
}

shardloss_status sl_task_end(sl_task *task, shardloss_event **event) {
    sl_error *error = task->error;
    if (event)
        *event = task->event;
    if (!task->event)
        return error ? error->status : SHARDLOSS_INVALID_ARGUMENT;
    if (task->enqueued || error->status == SHARDLOSS_OK)
        sl_event_mark(task->device, task->event, task->mover->staging.latest, error);
    /* After a failure the caller may free its host memory, so what did start must end first. */
    bool failed = error->status != SHARDLOSS_OK;
    if (failed)
        task->event->error = *error;
    if ((failed || task->waits) && shardloss_event_wait(task->event) != SHARDLOSS_OK)
        *error = task->event->error;
    if (!event)
        shardloss_event_release(task->event);
    return error->status;
}

bool sl_task_tensor(sl_task *task, const DLTensor *given, const char *name, sl_tensor *tensor) {
    return given ? sl_tensor_read(task->device, given, name, tensor, task->error)
                 : sl_invalid(task->error, "%s: it is NULL", name);
}

void sl_mover_close(sl_device *device, sl_mover *mover) {
    sl_events_close(&mover->events);
    sl_staging_close(device, &mover->staging);
    sl_buffer_free(&mover->chunk);
    sl_buffer_free(&mover->scratch);
    sl_buffer_free(&mover->mirrors);
    sl_scratch_free(&mover->heads);
}
