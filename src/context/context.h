#ifndef SL_CONTEXT_H
#define SL_CONTEXT_H

#include "collective/agreement.h"
#include "src/data/mover.h"
#include "src/loss/workspace.h"

struct shardloss_context {
    sl_error error;    /* of the latest call */
    sl_error deferred; /* a failure that the other ranks have yet to hear of */
    bool failed;       /* creating it did; `error` says why */
    sl_group group;
    sl_device device;
    sl_placement placement;
    char host[256];
    sl_workspace workspace;
    sl_mover mover;
    double scan_seconds, combine_seconds, emit_seconds;
};

/* A public call on any other context returns SHARDLOSS_INVALID_ARGUMENT at once. */
static inline bool sl_usable(const shardloss_context *context) {
    return context && !context->failed;
}

/* Start a call, local or collective, and return the context's error. That is clear, except when a
 * collective call has a deferred failure to share. */
sl_error *sl_begin_local(shardloss_context *context);
sl_error *sl_begin(shardloss_context *context, const char *operation);

/* An agreement that so far states only the operation in progress. */
sl_agreement sl_agreement_for(const shardloss_context *context);

/* For a failure after a call's last message: the other ranks hear of it at their next call. */
void sl_defer_failure(shardloss_context *context);

/* Collective. Shares the context's error, or its absence. */
bool sl_agree_on_error(shardloss_context *context);

#endif
