#ifndef SL_PLACEMENT_H
#define SL_PLACEMENT_H

#include "src/context/context.h"

/* Collective. Sets the context's host and placement. */
bool sl_find_placement(shardloss_context *context);

#endif
