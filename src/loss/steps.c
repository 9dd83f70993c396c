#include "src/loss/steps.h"

#include "src/loss/launch.h"
#include "src/loss/plan.h"
#include "src/loss/reach.h"
#include "src/loss/shard.h"

bool sl_start_steps(sl_call *call, bool heads_message) {
    if (!sl_plan_call(call) || !sl_copy_in(call, 0, LIST_ROW_LOSS) ||
        (call->request.from_saved && !sl_copy_in(call, SL_SAVED, SL_SAVED + 1)))
        return false;
    if (!call->request.only_finishes)
        sl_prepare(call, heads_message);
    return !sl_failed(call);
}

static bool is_first_of_two(const sl_call *call, int64_t again) {
    return sl_has(call, FEATURE_JENSEN_SHANNON) && again != SL_SECOND_ROUND;
}

void sl_scan_step(sl_call *call, sl_tile tile, int64_t again) {
    sl_sets message = sl_messages(call, tile, SL_MESSAGE);
    bool is_first = is_first_of_two(call, again);
    if (call->unplaced)
        return;
    sl_scan(call, tile, is_first ? SL_FIRST_ROUND : SL_SCAN, message);
    if (call->k && !is_first)
        sl_select(call, tile, message);
}

/* Whether the ranks have all learnt their places from this round, and must start again. One that
 * does not wait cannot know, so it is a fault if only some were unplaced. */
static bool learn_place(sl_call *call) {
    const job_fault *fault = &call->verdict.fault;
    if (fault->code != FAULT_UNPLACED)
        return false;
    sl_remember_place(call->memory, call->verdict.place);
    return call->waits || fault->details[0] == sl_ranks(call);
}

int64_t sl_finish_step(sl_call *call, sl_tile tile, int tasks, int64_t again) {
    bool has_own_only = sl_ranks(call) == 1 && !call->small[SL_MESSAGES].name;
    bool goes_on = (tasks & FINISH_MERGE) && is_first_of_two(call, again);
    tasks &= goes_on ? FINISH_JUDGE | FINISH_MERGE : call->k ? ~0 : ~FINISH_RANK;
    sl_finish(call, tile, tasks, sl_messages(call, tile, has_own_only ? SL_MESSAGE : SL_MESSAGES));
    if ((tasks & FINISH_JUDGE) && (call->waits || call->unplaced) && sl_read_verdict(call)) {
        if (learn_place(call))
            return SL_WIDTHS_LEARNT;
        if (call->waits)
            sl_report_fault(&call->verdict.fault, call->error);
    }
    return goes_on && !sl_failed(call) ? SL_SECOND_ROUND : SL_LAST_ROUND;
}

bool sl_heed_verdict(sl_call *call) {
    if (call->waits && sl_read_verdict(call))
        sl_report_fault(&call->verdict.fault, call->error);
    return !sl_failed(call);
}

bool sl_deliver_results(sl_call *call) {
    if (!sl_copy_out(call, LIST_ROW_LOSS, LISTS) || !sl_copy_out(call, SL_SAVED, SL_SAVED + 1))
        return false;
    if (call->waits)
        sl_deliver_totals(call);
    return true;
}
