#ifndef SL_COPY_H
#define SL_COPY_H

#include "src/base/tensor.h"
#include "src/context/context.h"

/* Copies between a host tensor and a device tensor of the same shape and type, in either direction
 * and with any strides, after the queue's earlier work. Returns when the copy is done. */
bool sl_copy(shardloss_context *context, const sl_tensor *from, const sl_tensor *to,
             sl_error *error);

/* The same between tensors that are both in the device's reach, by kernels alone: it does not wait,
 * and a CUDA graph can capture it. A NULL `from` is zeros. `to` may be f32 for f16 or bf16. */
bool sl_enqueue_copy(shardloss_context *context, const sl_tensor *from, const sl_tensor *to,
                     sl_error *error);

#endif
