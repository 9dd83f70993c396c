/* Where this rank's shard lies in the vocabulary.
 *
 * Shards in rank order are taken to lie where they last did, which costs no message. A rank whose
 * width has changed says so in the agreement; all then learn the widths and start again. */
#ifndef SL_SHARD_H
#define SL_SHARD_H

#include "src/loss/call.h"

/* Whether the place depends on the other ranks' widths. */
bool sl_shard_is_inferred(const sl_call *call);

/* Sets the call's start, count and vocabulary. False with no error: the widths must be learnt. */
bool sl_place_shard(sl_call *call);

/* Collective. */
bool sl_learn_widths(sl_call *call);

#endif
