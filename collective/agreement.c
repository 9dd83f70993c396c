#include "collective/agreement.h"

#include <inttypes.h>

/* Where latency rules, a larger first message costs nothing and spares more batches a second. */
enum { SLOW_FIRST_PACKETS = 4 };

static uint64_t boundary(int64_t class) {
    return sl_hash(0, &class, sizeof class);
}

/* Over shards that cover [0, V) exactly once, hash(end) - hash(start) telescopes to
 * hash(V) - hash(0). Any other set of ranges leaves a term over. */
void sl_agreement_shard(sl_agreement *agreement, int64_t start, int64_t count, int64_t vocabulary) {
    agreement->cover = boundary(start + count) - boundary(start);
    sl_agreement_state(agreement, SL_SAME_VOCABULARY, (uint64_t)vocabulary);
}

static int64_t first_packets(const sl_group *group) {
    return group->slow ? sl_min(SLOW_FIRST_PACKETS, group->most_packets) : 1;
}

int64_t sl_packet_rows(bool wide) {
    return SL_PACKET_RECORD_BYTES / (MOST_FIELDS * sl_real_bytes(wide));
}

int64_t sl_first_message_rows(const sl_group *group, bool wide) {
    return first_packets(group) * sl_packet_rows(wide);
}

int64_t sl_message_rows(const sl_group *group, bool wide) {
    return group->most_packets * sl_packet_rows(wide);
}

static bool start(sl_group *group, int64_t count, const sl_agreement *agreement,
                  const sl_records *records, sl_error *error) {
    if (group->broken.status != SHARDLOSS_OK)
        return sl_group_start(group, count, error);
    sl_packet *first = memset(group->packets, 0, count * sizeof(sl_packet));
    if (agreement)
        first->agreement = *agreement;
    if (error->status != SHARDLOSS_OK) {
        first->failures = 1;
        first->failed_rank = group->rank;
        first->error = *error;
    } else if (records) {
        sl_packets_fill(first, records);
    }
    return sl_group_start(group, count, error);
}

static bool finish(sl_group *group, sl_error *error) {
    if (!sl_group_wait(group, error))
        return false;
    const sl_packet *merged = group->packets;
    if (!merged->failures)
        return true;
    sl_clear_error(error);
    if (merged->failures == group->ranks)
        return sl_fail(error, merged->error.status, "%s", merged->error.message);
    return sl_fail(error, merged->error.status, "rank %d: %s", merged->failed_rank,
                   merged->error.message);
}

static bool check_same(const sl_agreement *agreement, int from, int to, sl_error *error) {
    static const char *const names[SL_SAME_COUNT] = {
        [SL_SAME_OPERATION] = "which call to make",
        [SL_SAME_ROWS] = "the number of rows",
        [SL_SAME_TYPE] = "the logits' type",
        [SL_SAME_ORDER] = "whether shards follow rank order",
        [SL_SAME_VOCABULARY] = "the vocabulary size",
        [SL_SAME_OPTIONS] = "the options, or the results asked for",
        [SL_SAME_LABELS] = "the labels",
        [SL_SAME_WEIGHTS] = "the weights",
    };
    for (int i = from; i < to; i++) {
        if (agreement->least[i] == agreement->most[i])
            continue;
        if (i == SL_SAME_ROWS || i == SL_SAME_VOCABULARY)
            return sl_invalid(error, "ranks disagree on %s: from %" PRIu64 " to %" PRIu64, names[i],
                              agreement->least[i], agreement->most[i]);
        return sl_invalid(error, "ranks disagree on %s", names[i]);
    }
    return true;
}

bool sl_agree(sl_group *group, sl_agreement *agreement, const sl_records *records,
              sl_error *error) {
    if (!start(group, first_packets(group), agreement, records, error) || !finish(group, error))
        return false;
    *agreement = group->packets->agreement;
    if (!check_same(agreement, 0, SL_SAME_VOCABULARY, error))
        return false;
    if (agreement->unplaced)
        return true;
    if (!check_same(agreement, SL_SAME_VOCABULARY, SL_SAME_COUNT, error))
        return false;
    int64_t vocabulary = (int64_t)agreement->most[SL_SAME_VOCABULARY];
    if (agreement->cover != boundary(vocabulary) - boundary(0))
        return sl_invalid(error,
                          "the ranks' shards do not cover the vocabulary of %" PRId64
                          " classes exactly once",
                          vocabulary);
    if (records)
        sl_packets_drain(group->packets, records);
    return true;
}

bool sl_combine_start(sl_group *group, const sl_records *records, sl_error *error) {
    return start(group, sl_packets_for(records), NULL, records, error);
}

bool sl_combine_wait(sl_group *group, const sl_records *records, sl_error *error) {
    if (!finish(group, error))
        return false;
    sl_packets_drain(group->packets, records);
    return true;
}

bool sl_share_failure(sl_group *group, sl_error *error) {
    return start(group, 1, NULL, NULL, error) && finish(group, error);
}
