/* Running a row operation over all ranks. */
#ifndef SL_RUN_H
#define SL_RUN_H

#include "src/loss/call.h"

/* Collective, after sl_begin(). Leaves `call` for an operation that builds on this one to read;
 * sl_plan_release() ends it. `also`, which may be NULL, is that operation's own check, run once
 * the call's has passed. */
bool sl_run(shardloss_context *context, const sl_request *request, sl_call *call,
            bool (*also)(sl_call *call, void *user), void *user);

#endif
