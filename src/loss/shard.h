/* Where this rank's shard lies in the vocabulary, and what the rank states to the others.
 *
 * A shard in rank order is taken to lie where it last did at this width, which costs no message.
 * The ranks state their beliefs. If one has none, or they differ, all learn the widths anew. */
#ifndef SL_SHARD_H
#define SL_SHARD_H

#include "src/loss/call.h"

/* Sets the call's place, start, count and vocabulary: to a guess, if it also sets `unplaced`. */
bool sl_place_shard(sl_call *call);

void sl_remember_place(sl_loss_memory *memory, job_place place);

/* Collective. */
bool sl_learn_widths(sl_call *call);

/* Of a call that has a place. */
job_statement sl_statement_of(const sl_call *call);

#endif
