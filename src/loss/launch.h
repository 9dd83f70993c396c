/* The launches of a planned call. None waits, unless a view has a mirror.
 *
 * After a failure on this rank they do nothing, so that the rank can keep in step with the others
 * until its next message tells them. */
#ifndef SL_LAUNCH_H
#define SL_LAUNCH_H

#include "src/loss/call.h"

/* Sets of one tile's records and candidates, `stride` bytes apart. */
typedef struct sl_sets {
    sl_place head;               /* of the first: a summary, if it is a message */
    int64_t records, candidates; /* offsets from a head */
    int64_t line_stride;
    int64_t count, stride;
} sl_sets;

/* The tile's share of the whole batch's records, which are what a call saves. */
sl_sets sl_whole_records(const sl_call *call, sl_tile tile);

/* This rank's message about the tile, with SL_MESSAGE, or all ranks', with SL_MESSAGES. */
sl_sets sl_messages(const sl_call *call, sl_tile tile, int which);

/* Makes the tables and the verdict. With `heads_message`, the summary also goes there. */
void sl_prepare(sl_call *call, bool heads_message);

/* `kernel` is SL_FIRST_ROUND, SL_SCAN or SL_BOTH. Leaves one set of records. */
void sl_scan(sl_call *call, sl_tile tile, int kernel, sl_sets to);

void sl_select(sl_call *call, sl_tile tile, sl_sets to);

/* `tasks` are FINISH_ flags. A merge goes to the whole records, and a report is of the batch. */
void sl_finish(sl_call *call, sl_tile tile, int tasks, sl_sets from);

void sl_emit(sl_call *call, sl_tile tile);

/* Waits, and sets call->verdict. */
bool sl_read_verdict(sl_call *call);

/* Sets the numbers in the caller's results from call->verdict. */
void sl_deliver_totals(sl_call *call);

#endif
