/* Carrying a call's records and messages between the ranks' devices. Each function is collective.
 * A blocking call's rank takes part even after it has failed. */
#ifndef SL_EXCHANGE_H
#define SL_EXCHANGE_H

#include "src/loss/call.h"

/* A tile's share of the whole records, between the device and the context's memory on the host. */
sl_records sl_records_on_host(const sl_call *call, sl_tile tile);
void sl_move_records(sl_call *call, sl_tile tile, bool to_host);

/* The allreduce of those, in two halves. One may be under way at a time. */
bool sl_start_combining(sl_call *call, sl_tile tile);
bool sl_end_combining(sl_call *call, sl_tile tile);

/* The collectives of a call with these steps, which have been read whole; NULL is a blocking call.
 * A place is on the device or the host. Both leave their error in the context. */

/* Leaves every rank's `bytes` bytes in `all`, in rank order. */
bool sl_gather_places(shardloss_context *context, const shardloss_steps *steps, sl_place mine,
                      sl_place all, int64_t bytes);

/* Sums f32 numbers over the ranks, in place. */
bool sl_sum_place(shardloss_context *context, const shardloss_steps *steps, sl_place values,
                  int64_t count);

/* The first, for the call's own message, which the plan has made room for. */
bool sl_gather_messages(sl_call *call, int64_t bytes);

#endif
