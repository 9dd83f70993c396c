/* Check: everything that one rank's host can tell about a call by itself. */
#ifndef SL_CHECK_H
#define SL_CHECK_H

#include "src/loss/call.h"

/* Starts the call anew from the request. Reads its structs and tensors, and picks the features. */
bool sl_check_request(sl_call *call, shardloss_context *context, const sl_request *request);

/* Whether the first `axes` axes of `tensor` number the call's rows. */
bool sl_is_per_row(const sl_call *call, const sl_tensor *tensor, int axes);

/* Of one rank's message about so many rows, and of the records that a call saves. */
int64_t sl_message_bytes(const sl_call *call, int64_t rows);
int64_t sl_saved_bytes(const sl_call *call);

#endif
