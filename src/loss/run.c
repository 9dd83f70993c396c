/* Check, scan, combine, emit. */
#include "src/loss/run.h"

#include "src/loss/check.h"
#include "src/loss/plan.h"
#include "src/loss/rows.h"
#include "src/loss/saved.h"
#include "src/loss/shard.h"
#include "src/loss/tile.h"

typedef struct run {
    sl_call *call;
    sl_group *group;
    bool (*also)(sl_call *call, void *user);
    void *user;
    bool combines;    /* records cross between ranks */
    bool one_message; /* all of them, beside the agreement */
    sl_tile tiles[SL_SLOTS];
    int64_t tile_rows;
} run;

static bool check_placed(run *r) {
    sl_call *call = r->call;
    return sl_place_shard(call) && sl_check_targets(call) && sl_check_saved(call) &&
           sl_plan_call(call) && (!r->also || r->also(call, r->user));
}

/* The first message. Until it has succeeded, nothing of the caller's is written. */
static bool agree(run *r, bool widths_are_fresh, bool *placed) {
    sl_call *call = r->call;
    sl_agreement agreement = sl_agreement_for(call->context);
    bool checked = !sl_failed(call), ready = checked && check_placed(r);
    /* Bad input may only look so because another rank's width has changed. */
    if (checked && !ready && sl_shard_is_inferred(call) && !widths_are_fresh &&
        (!sl_failed(call) || call->error->status == SHARDLOSS_INVALID_ARGUMENT)) {
        sl_clear_error(call->error);
        agreement.unplaced = 1;
    }
    if (checked)
        sl_state_call(call, &agreement);
    r->combines = call->scans && r->group->ranks > 1;
    r->one_message = r->combines && call->rows <= sl_first_message_rows(r->group, call->wide);
    bool early = ready && r->one_message;
    if (ready)
        agreement.tile_rows = sl_tile_rows_wanted(call);
    if (early) {
        r->tiles[0] = sl_tile_open(call, 0, 0, call->rows);
        sl_tile_scan(call, &r->tiles[0]);
    }
    double start = sl_now();
    bool agreed = sl_agree(r->group, &agreement, early ? &r->tiles[0].records : NULL, call->error);
    call->context->combine_seconds += sl_now() - start;
    r->tile_rows = agreement.tile_rows;
    *placed = !agreement.unplaced;
    return agreed;
}

static bool check(run *r) {
    bool placed = false;
    if (!sl_failed(r->call))
        sl_check_request(r->call);
    return agree(r, false, &placed) &&
           (placed || (sl_learn_widths(r->call) && agree(r, true, &placed)));
}

static bool combine(run *r, bool (*step)(sl_group *, const sl_records *, sl_error *),
                    const sl_tile *tile) {
    double start = sl_now();
    bool ok = step(r->group, &tile->records, r->call->error);
    r->call->context->combine_seconds += sl_now() - start;
    return ok;
}

/* Each tile's message travels while the tile before it is emitted and the one after it scanned. */
static bool run_sharded(run *r) {
    sl_call *call = r->call;
    const sl_tile *waiting = NULL;
    for (int64_t row = 0, turn = 0; row < call->rows || waiting; row += r->tile_rows, turn++) {
        sl_tile *next = row < call->rows ? &r->tiles[turn % SL_SLOTS] : NULL;
        if (next) {
            *next = sl_tile_open(call, (int)(turn % SL_SLOTS), row, r->tile_rows);
            sl_tile_scan(call, next);
        }
        if ((waiting && !combine(r, sl_combine_wait, waiting)) ||
            (next && !combine(r, sl_combine_start, next)))
            return false;
        if (waiting)
            sl_tile_emit(call, waiting);
        if (next && !sl_group_advance(r->group, call->error))
            return false;
        waiting = next;
    }
    return true;
}

static void run_locally(run *r) {
    sl_call *call = r->call;
    for (int64_t row = 0; row < call->rows; row += r->tile_rows) {
        sl_tile tile = sl_tile_open(call, 0, row, r->tile_rows);
        (call->scans ? sl_tile_run_alone : sl_tile_emit)(call, &tile);
    }
}

/* The device may have failed since the last message. One more tells the others, unless it would
 * double a small call's time; they then hear of it at their next call. */
static bool conclude(run *r) {
    sl_call *call = r->call;
    bool small = call->rows <= sl_first_message_rows(r->group, call->wide);
    if (!call->emits || (r->group->slow && small)) {
        sl_defer_failure(call->context);
        return !sl_failed(call);
    }
    double start = sl_now();
    bool ok = sl_share_failure(r->group, call->error);
    call->context->combine_seconds += sl_now() - start;
    return ok;
}

bool sl_run(shardloss_context *context, const sl_request *request, sl_call *call,
            bool (*also)(sl_call *call, void *user), void *user) {
    *call = (sl_call){.context = context, .error = &context->error, .request = *request};
    run r = {.call = call, .group = &context->group, .also = also, .user = user};
    if (!check(&r)) {
        /* Copies that were queued may still read the workspace. */
        sl_device_finish(&context->device, call->error);
        return false;
    }
    if (r.one_message)
        sl_tile_emit(call, &r.tiles[0]);
    else if (!r.combines)
        run_locally(&r);
    else if (!run_sharded(&r))
        return false;
    if (!sl_failed(call) && sl_return_output(call) && request->results && sl_deliver_results(call))
        sl_seal_saved(call);
    return conclude(&r);
}
