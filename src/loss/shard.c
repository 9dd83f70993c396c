#include "src/loss/shard.h"

#include <inttypes.h>

#include "src/loss/options.h"

bool sl_shard_is_inferred(const sl_call *call) {
    return call->problem.start == SHARDLOSS_RANK_ORDER && call->context->group.ranks > 1;
}

bool sl_place_shard(sl_call *call) {
    const sl_workspace *workspace = &call->context->workspace;
    int64_t total = call->width;
    call->start = sl_max(call->problem.start, 0);
    if (sl_shard_is_inferred(call)) {
        if (!workspace->order.known || workspace->order.width != call->width)
            return false;
        call->start = workspace->order.start;
        total = workspace->order.total;
    } else if (call->problem.vocab_size == 0 && call->context->group.ranks > 1) {
        return sl_invalid(call->error, "a shard with a start needs vocab_size too");
    }
    call->vocabulary = call->problem.vocab_size ? call->problem.vocab_size : total;
    call->count = sl_max(0, sl_min(call->width, call->vocabulary - call->start));
    if (call->vocabulary > SL_MOST_CLASSES || (call->vocabulary == 0 && call->rows > 0))
        return sl_invalid(call->error, "the vocabulary has %" PRId64 " classes, not 1 to 2^40",
                          call->vocabulary);
    return true;
}

bool sl_learn_widths(sl_call *call) {
    sl_group *group = &call->context->group;
    sl_workspace *workspace = &call->context->workspace;
    int64_t *widths = workspace->per_rank.data, total = 0;
    if (!sl_group_gather(group, &call->width, widths, sizeof *widths, call->error))
        return false;
    for (int rank = 0; rank < group->ranks; rank++) {
        if (rank == group->rank)
            workspace->order.start = total;
        total = sl_min(total + widths[rank], 2 * SL_MOST_CLASSES);
    }
    workspace->order.known = true;
    workspace->order.width = call->width;
    workspace->order.total = total;
    return true;
}
