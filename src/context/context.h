#ifndef SL_CONTEXT_H
#define SL_CONTEXT_H

#include "collective/agreement.h"
#include "src/device/device.h"

/* The operations that keep something in a context. They are closed in this order. */
enum { SL_KEPT_TRAINING, SL_KEPT_LOSS, SL_KEPT_DATA, SL_KEEPERS };

struct shardloss_context {
    sl_error error;    /* of the latest call */
    sl_error deferred; /* a failure that the other ranks have yet to hear of */
    bool failed;       /* creating it did; `error` says why */
    sl_group group;
    sl_device device;
    sl_placement placement;
    char host[256];
    struct sl_kept {
        void *data;
        void (*close)(shardloss_context *context, void *data);
    } kept[SL_KEEPERS];
    double scan_seconds, combine_seconds, emit_seconds;
};

/* Collective. Joins the ranks, and opens the device, in a context of zeros. True if the ranks are
 * joined: they have then yet to agree on the context's error. Close it in either case. */
bool sl_context_open(shardloss_context *context, const shardloss_config *config);
void sl_context_close(shardloss_context *context);

/* A public call on any other context returns SHARDLOSS_INVALID_ARGUMENT at once. */
static inline bool sl_usable(const shardloss_context *context) {
    return context && !context->failed;
}

/* Start a call, local or collective, and return the context's error. That is clear, except when a
 * collective call has a deferred failure to share. */
sl_error *sl_begin_local(shardloss_context *context);
sl_error *sl_begin(shardloss_context *context, const char *operation);

/* What an operation keeps from call to call: `bytes` bytes, which start as zeros. `close` releases
 * what they hold when the context is destroyed, after the queue's work has ended. NULL, with the
 * context's error set, if there is no memory. */
void *sl_kept(shardloss_context *context, int owner, size_t bytes,
              void (*close)(shardloss_context *context, void *data));

/* An agreement that so far states only the operation in progress. */
sl_agreement sl_agreement_for(const shardloss_context *context);

/* For a failure after a call's last message: the other ranks hear of it at their next call. */
void sl_defer_failure(shardloss_context *context);

/* Collective. Shares the context's error, or its absence. */
bool sl_agree_on_error(shardloss_context *context);

#endif
