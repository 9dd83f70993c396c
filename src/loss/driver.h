/* A whole call, with its messages, a tile at a time. The loss's own calls and the fused layer are
 * built from these. Each function is collective, and a rank whose error is set still takes part.
 *
 * A call with `steps` is queued: it never waits, errors that the host sees are this rank's alone,
 * and its messages go through the caller's allgather. */
#ifndef SL_DRIVER_H
#define SL_DRIVER_H

#include "src/loss/exchange.h"

/* In place of sl_begin, for a call that sends nothing: it leaves a deferred failure for one that
 * can share it. */
sl_error *sl_begin_silent(shardloss_context *context, const char *operation);

/* Checks the request, places the shard, reserves all that the call needs, and prepares the rows.
 * Unless it is queued, the ranks then agree. Nothing of the caller's has been written. */
bool sl_call_begin(sl_call *call, shardloss_context *context, const sl_request *request);

/* Not collective. Only checks the request, and sets call->workspace.bytes to what any place of the
 * shard may need. */
bool sl_call_measure(sl_call *call, shardloss_context *context, const sl_request *request);

/* Not collective, and only for a call that waits. Numbers the rows anew, with the active ones
 * first, so that tiles need cover only [0, call->active). Row i of a tile is then the caller's row
 * order[i]: int64 in the workspace, and in call->host_order. */
bool sl_call_order_rows(sl_call *call, sl_place *order);

/* Scans and combines a tile of at most call->tile_rows rows, selects its top classes, and emits it
 * if the call has an output. False if all ranks know of a failure; this rank's own is otherwise
 * told with the next message. */
bool sl_call_tile(sl_call *call, sl_tile tile);

/* Writes the results. Unless the call is queued, it waits, and shares a failure with the others. */
bool sl_call_end(sl_call *call);

/* All of the above, for a call whose views are whole. */
void sl_call_run(shardloss_context *context, const sl_request *request);

#endif
