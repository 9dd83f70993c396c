#include "src/data/task.h"

/* Waits for the work in flight. */
static void close_mover(shardloss_context *context, void *data) {
    sl_mover *mover = data;
    (void)context;
    sl_events_close(&mover->events);
    sl_buffer_free(&mover->chunk);
    sl_buffer_free(&mover->scratch);
    sl_buffer_free(&mover->mirrors);
    sl_scratch_free(&mover->heads);
}

bool sl_task_begin_launches(sl_task *task, shardloss_context *context, sl_error *error) {
    sl_mover *mover = sl_kept(context, SL_KEPT_DATA, sizeof *mover, close_mover);
    *task = (sl_task){.device = &context->device, .mover = mover, .error = error};
    return mover || sl_fail(error, SHARDLOSS_OUT_OF_MEMORY, "cannot allocate host memory");
}

bool sl_task_begin(sl_task *task, shardloss_context *context, bool waits, sl_error *error) {
    if (!sl_task_begin_launches(task, context, error) ||
        (waits && !sl_device_may_wait(task->device, error)))
        return false;
    task->waits = waits;
    task->event = sl_event_take(task->device, &task->mover->events, error);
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
        sl_event_mark(task->device, task->event, error);
    /* After a failure the caller may free its host memory, so what did start must end first. */
    bool failed = error->status != SHARDLOSS_OK;
    if (failed)
        task->event->error = *error;
    bool waits = task->waits || (failed && sl_device_may_wait(task->device, &(sl_error){0}));
    if (waits && shardloss_event_wait(task->event) != SHARDLOSS_OK)
        *error = task->event->error;
    if (!event)
        shardloss_event_release(task->event);
    return error->status;
}

bool sl_task_tensor(sl_task *task, const DLTensor *given, const char *name, sl_tensor *tensor) {
    return given ? sl_tensor_read(task->device, given, name, tensor, task->error)
                 : sl_invalid(task->error, "%s: it is NULL", name);
}
