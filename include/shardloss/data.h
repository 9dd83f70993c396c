/* Moving data without a stall: multiplexing, readback, upload and zero fill. See docs/data.md.
 *
 * None of these calls is collective. Each puts its work on the context's queue, after what is
 * already there, and sets *event. With a NULL `event`, it waits for the work instead.
 *
 * The DLTensors themselves, and any cl_mem, may be released as soon as the call returns. Other
 * memory must stay, and the caller must leave it alone, until the event is done.
 *
 * Elements of any type of 8 to 128 bits are copied bit for bit. No output may overlap itself or
 * another tensor of the call. After SHARDLOSS_INVALID_ARGUMENT, nothing was written. */
#ifndef SHARDLOSS_DATA_H
#define SHARDLOSS_DATA_H

#include <shardloss/context.h>

/* The outcome of one call. A call that fails at once returns its status and still sets *event,
 * which carries the same; *event is NULL only if the context is unusable or memory ran out.
 *
 * An event may be handed to another thread while the context is in use, and may outlive it. */
typedef struct shardloss_event shardloss_event;

/* Nonzero once the work has ended, well or badly, and with it all that was queued before. */
SHARDLOSS_API int shardloss_event_done(shardloss_event *event);

SHARDLOSS_API shardloss_status shardloss_event_wait(shardloss_event *event);

/* The cause of a failure that shardloss_event_wait returned. It lasts as long as the event. */
SHARDLOSS_API const char *shardloss_event_message(const shardloss_event *event);

/* Does not wait: the work goes on. Accepts NULL. */
SHARDLOSS_API void shardloss_event_release(shardloss_event *event);

enum { SHARDLOSS_MOST_HEADS = 4096 };

/* output[i] = inputs[index[i]][i]. The `count` inputs and the output have one type and one shape,
 * [rows, ...], with fewer than 2^31 rows. The output may be the same view as an input.
 *
 * `index` is int32 or int64, of shape [rows] or [rows, 1]. A value outside [0, count) is an error
 * that names the first such row. An index on the host is read and checked before the call returns.
 * One on the device is read in queue order, so only the event carries that error. */
SHARDLOSS_API shardloss_status shardloss_multiplex(shardloss_context *context,
                                                   const DLTensor *const *inputs, int count,
                                                   const DLTensor *index, DLTensor *output,
                                                   shardloss_event **event);

/* gradients[k][i] = index[i] == k ? upstream[i] : 0. Any of the `count` gradients may be NULL, as
 * may `gradients` itself. The index is checked even so. */
SHARDLOSS_API shardloss_status shardloss_multiplex_grad(shardloss_context *context,
                                                        const DLTensor *upstream,
                                                        const DLTensor *index,
                                                        DLTensor *const *gradients, int count,
                                                        shardloss_event **event);

/* Copies a device tensor into a host tensor of the same shape, whose strides give the layout. The
 * types are the same, or else the source is f16 or bf16 and the target f32. */
SHARDLOSS_API shardloss_status shardloss_readback(shardloss_context *context,
                                                  const DLTensor *source, DLTensor *target,
                                                  shardloss_event **event);

/* The same from a host tensor to a device tensor. */
SHARDLOSS_API shardloss_status shardloss_upload(shardloss_context *context, const DLTensor *source,
                                                DLTensor *target, shardloss_event **event);

/* The same between two tensors on the device. */
SHARDLOSS_API shardloss_status shardloss_copy(shardloss_context *context, const DLTensor *source,
                                              DLTensor *target, shardloss_event **event);

/* Clears the tensor's elements, and no byte between them. */
SHARDLOSS_API shardloss_status shardloss_zero(shardloss_context *context, DLTensor *tensor,
                                              shardloss_event **event);

/* Memory on the device, for programs that make no OpenCL or CUDA calls of their own. It sets the
 * tensor's `data`, `device` and `byte_offset`, and leaves the rest. */
SHARDLOSS_API shardloss_status shardloss_allocate(shardloss_context *context, size_t bytes,
                                                  DLTensor *tensor);

/* Frees that memory once the queue's work has done with it, and sets `data` to NULL. Call it before
 * the context is destroyed. It accepts a tensor with no data. */
SHARDLOSS_API void shardloss_free(shardloss_context *context, DLTensor *tensor);

#endif
