/* The steps of a queued call, on the whole batch, around a message that others carry. */
#ifndef SL_STEPS_H
#define SL_STEPS_H

#include "src/loss/call.h"

/* The values of shardloss_steps.again. */
enum { SL_LAST_ROUND, SL_WIDTHS_LEARNT, SL_SECOND_ROUND };

/* Plans a checked call, and prepares its rows. */
bool sl_start_steps(sl_call *call, bool heads_message);

/* Writes the records of this rank's message about a tile. `again` is what the last finish gave. */
void sl_scan_step(sl_call *call, sl_tile tile, int64_t again);

/* Takes all ranks' messages through `tasks`, leaving out what must wait for a second round.
 * Returns the next `again`. */
int64_t sl_finish_step(sl_call *call, sl_tile tile, int tasks, int64_t again);

/* If the call waits, makes a fault its error. */
bool sl_heed_verdict(sl_call *call);

/* Once they have been reported: hands the results and the saved records to the caller. */
bool sl_deliver_results(sl_call *call);

#endif
