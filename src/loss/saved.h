/* The records that a forward call leaves for a backward one. They are for this library version
 * and this run, not for storage. */
#ifndef SL_SAVED_H
#define SL_SAVED_H

#include "src/loss/call.h"

/* Checks the caller's memory, to be read or written, and sets call->saved. */
bool sl_check_saved(sl_call *call);

/* Marks written records as whole. */
void sl_seal_saved(const sl_call *call);

#endif
