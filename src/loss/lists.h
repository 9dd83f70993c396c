/* Small tensors, of any type, layout and place, as packed lists on the host. */
#ifndef SL_LISTS_H
#define SL_LISTS_H

#include "src/base/tensor.h"
#include "src/context/context.h"

/* Reads `tensor` in row-major order: as int64 if `integers`, or else as doubles. */
bool sl_list_read(shardloss_context *context, const sl_tensor *tensor, bool integers,
                  sl_scratch *list);

/* Makes room for an output's list, and for all that writing it needs. */
bool sl_list_reserve(shardloss_context *context, const sl_tensor *tensor, sl_scratch *list);

/* Writes int64 to an int64 tensor, or doubles to an f32 or f64 one. */
bool sl_list_write(shardloss_context *context, const sl_scratch *list, const sl_tensor *tensor);

#endif
