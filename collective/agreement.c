#include "collective/agreement.h"

#include <inttypes.h>
#include <string.h>

/* Where latency rules, a larger first message costs nothing and spares more batches a second. */
enum { SLOW_FIRST_PACKETS = 4 };

static int64_t first_packets(const sl_group *group) {
    return group->slow ? sl_min(SLOW_FIRST_PACKETS, group->most_packets) : 1;
}

/* Whatever their features. */
static int64_t packet_rows(bool wide) {
    return SL_PACKET_RECORD_BYTES / (MOST_LINES * (wide ? sizeof(double) : sizeof(float)));
}

int64_t sl_first_message_rows(const sl_group *group, bool wide) {
    return first_packets(group) * packet_rows(wide);
}

int64_t sl_message_rows(const sl_group *group, bool wide) {
    return group->most_packets * packet_rows(wide);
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

static void describe_disagreement(const job_int *details, sl_error *error) {
    static const char *const names[SAMES] = {
        [SAME_OPERATION] = "which call to make",
        [SAME_ROWS] = "the number of rows",
        [SAME_TYPE] = "the logits' type",
        [SAME_ORDER] = "whether shards follow rank order",
        [SAME_WIDTHS] = "the shards' widths",
        [SAME_VOCABULARY] = "the vocabulary size",
        [SAME_OPTIONS] = "the options, or the results asked for",
        [SAME_LABELS] = "the labels, or their weights or temperatures",
        [SAME_WEIGHTS] = "the weights",
    };
    if (details[0] < 0 || details[0] >= SAMES)
        (void)sl_fail(error, SHARDLOSS_DEVICE_ERROR, "the device gave a verdict with no meaning");
    else if (details[0] == SAME_ROWS || details[0] == SAME_VOCABULARY)
        (void)sl_invalid(error, "ranks disagree on %s: from %" PRId64 " to %" PRId64,
                         names[details[0]], details[1], details[2]);
    else
        (void)sl_invalid(error, "ranks disagree on %s", names[details[0]]);
}

static bool describe(const job_fault *fault, sl_error *error) {
    const job_int *d = fault->details;
    union {
        uint32_t bits;
        float value;
    } second = {(uint32_t)d[1]};
    switch (fault->code) {
    case FAULT_LABEL:
        return sl_invalid(error,
                          "row %" PRId64 " has label %" PRId64
                          ", outside the vocabulary of %" PRId64 " classes",
                          d[0], d[1], d[2]);
    case FAULT_CLASS_WEIGHT:
        return sl_invalid(error,
                          "class_weights: class %" PRId64
                          " has weight %g; it must be finite and not negative",
                          d[0], second.value);
    case FAULT_TEMPERATURE:
        return sl_invalid(error, "row %" PRId64 " has temperature %g; it must be in [1e-6, 1e6]",
                          d[0], second.value);
    case FAULT_TOTAL_WEIGHT:
        return sl_invalid(error, "the mean's denominator, or the rows' total weight, must be 0 or "
                                 "in [1e-30, 1e30] unless the logits are f64");
    case FAULT_VOCABULARY:
        return sl_invalid(error, "the vocabulary has %" PRId64 " classes, not 1 to 2^40", d[0]);
    case FAULT_WEIGHT_COUNT:
        return sl_invalid(error, "class_weights: %" PRId64 " weights for %" PRId64 " classes", d[0],
                          d[1]);
    case FAULT_K:
        return sl_invalid(
            error, "k is %" PRId64 "; it must be from 1 to the vocabulary's %" PRId64 " classes",
            d[0], d[1]);
    case FAULT_COVER:
        return sl_invalid(error,
                          "the ranks' shards do not cover the vocabulary of %" PRId64
                          " classes exactly once",
                          d[0]);
    case FAULT_UNPLACED:
        return sl_invalid(error, "a shard's width changed on some ranks only, which a call that "
                                 "does not wait learns too late: give start and vocab_size");
    case FAULT_SAVED_PROBLEM:
        return sl_invalid(
            error, "saved: the records are not from a call with these rows, labels and options");
    case FAULT_SAVED_ENTROPY:
        return sl_invalid(error,
                          "saved: the entropy's gradient needs a call that asked for the entropy");
    default:
        describe_disagreement(d, error);
        return false;
    }
}

bool sl_report_fault(const job_fault *fault, sl_error *error) {
    sl_error cause = {0};
    if (fault->code == FAULT_NONE)
        return true;
    describe(fault, &cause);
    return fault->rank < 0 ? sl_invalid(error, "%s", cause.message)
                           : sl_invalid(error, "rank %" PRId64 ": %s", fault->rank, cause.message);
}

bool sl_agree(sl_group *group, sl_agreement *agreement, const sl_records *records,
              sl_error *error) {
    if (!start(group, first_packets(group), agreement, records, error) || !finish(group, error))
        return false;
    *agreement = group->packets->agreement;
    job_fault verdict = agreement_verdict(&agreement->common, group->ranks);
    agreement->common.unplaced = verdict.code == FAULT_UNPLACED;
    if (verdict.code == FAULT_NONE && records)
        sl_packets_drain(group->packets, records);
    return agreement->common.unplaced || sl_report_fault(&verdict, error);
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
