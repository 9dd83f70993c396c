/* One call that moves data: it begins, enqueues its work, and ends with an event. */
#ifndef SL_TASK_H
#define SL_TASK_H

#include "kernels/data/data.h"
#include "src/context/context.h"
#include "src/device/transfer.h"

/* What a context keeps for moving data. */
typedef struct sl_mover {
    sl_events events;
    sl_buffer chunk;   /* on the device, in the host's order */
    sl_buffer scratch; /* of the cpu shape's work-items */
    sl_buffer mirrors; /* of tensors that the multiplexing kernel cannot reach */
    sl_scratch heads;
} sl_mover;

typedef struct sl_task {
    sl_device *device;
    sl_mover *mover;
    sl_error *error;
    shardloss_event *event;
    bool waits;    /* the caller does, for the end */
    bool enqueued; /* something may have been */
} sl_task;

/* Begins a task that only launches kernels. It has no event, and needs no end. */
bool sl_task_begin_launches(sl_task *task, shardloss_context *context, sl_error *error);

/* End the task even if this fails. */
bool sl_task_begin(sl_task *task, shardloss_context *context, bool waits, sl_error *error);

/* The same for a public call, which waits unless it has a place for the event. */
bool sl_task_begin_call(sl_task *task, shardloss_context *context, shardloss_event **event);

/* Leaves the event in *event, unless that is NULL. */
shardloss_status sl_task_end(sl_task *task, shardloss_event **event);

/* Reads a tensor that the call cannot do without. */
bool sl_task_tensor(sl_task *task, const DLTensor *given, const char *name, sl_tensor *tensor);

/* Enqueues a copy between tensors of one shape, at most one of them on the host unless the device
 * shares its memory. A NULL `from` is zeros. */
bool sl_task_move(sl_task *task, const sl_tensor *from, const sl_tensor *to);

/* Enqueues the kernel for a copy whose sides are both in its reach; or only builds it. */
bool sl_task_rearrange(sl_task *task, const sl_layout *layout);
bool sl_task_prepare(sl_task *task, const sl_layout *layout);

bool sl_task_reserve_scratch(sl_task *task);

/* Whether to use streaming stores, for so many bytes in runs of that length. */
bool sl_streams(int64_t bytes, int64_t run_bytes);

/* Completes a job that has its rows, width and types, and that writes `bytes` in all. Returns how
 * many groups it can use. */
int64_t sl_share_runs(const sl_device *device, runs_job *work, int64_t bytes);

#endif
