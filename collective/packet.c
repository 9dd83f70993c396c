#include "collective/packet.h"

static sl_records records_of(sl_packet *packet) {
    return (sl_records){
        {packet->records, packet->wide}, packet->rows, packet->features, packet->gains};
}

static void merge_agreement(sl_agreement *into, const sl_agreement *from) {
    for (int i = 0; i < SL_SAME_COUNT; i++) {
        into->least[i] = into->least[i] < from->least[i] ? into->least[i] : from->least[i];
        into->most[i] = into->most[i] > from->most[i] ? into->most[i] : from->most[i];
    }
    into->cover += from->cover;
    into->unplaced += from->unplaced;
    into->tile_rows = sl_max(into->tile_rows, from->tile_rows);
    into->latency = fmax(into->latency, from->latency);
}

static inline __attribute__((always_inline)) void merge_records(sl_packet *into, sl_packet *from,
                                                                int features, bool wide) {
    sl_records ours = records_of(into), theirs = records_of(from);
    ours.features = theirs.features = features;
    ours.reals.wide = theirs.reals.wide = wide;
    for (int64_t row = 0; row < ours.rows; row++) {
        record merged = sl_record_get(&ours, row);
        record_merge(&merged, sl_record_get(&theirs, row), features, ours.gains);
        sl_record_set(&ours, row, &merged);
    }
}

void sl_packet_merge(sl_packet *into, sl_packet *from) {
    if (from->failures && (!into->failures || from->failed_rank < into->failed_rank)) {
        into->failed_rank = from->failed_rank;
        into->error = from->error;
    }
    into->failures += from->failures;
    merge_agreement(&into->agreement, &from->agreement);
    /* Packets differ only where the agreement is about to fail. */
    if (into->rows != from->rows || into->features != from->features || into->wide != from->wide)
        return;
    /* With many short rows this loop is the call's cost, so the common records get their own. */
    if (into->wide || RECORD_FIELDS(into->features) > RECORD_FIELDS(FEATURE_LABELS))
        merge_records(into, from, into->features, into->wide);
    else if (into->features & FEATURE_LABELS)
        merge_records(into, from, FEATURE_LABELS, false);
    else
        merge_records(into, from, 0, false);
}

static int64_t rows_a_packet(const sl_records *records) {
    return SL_PACKET_RECORD_BYTES /
           (RECORD_FIELDS(records->features) * sl_real_bytes(records->reals.wide));
}

int64_t sl_packets_for(const sl_records *records) {
    return sl_max(1, sl_divide_up(records->rows, rows_a_packet(records)));
}

size_t sl_packets_used_bytes(const sl_packet *packets, int64_t count) {
    while (count > 1 && packets[count - 1].rows == 0)
        count--;
    const sl_packet *last = &packets[count - 1];
    return (count - 1) * sizeof *last + offsetof(sl_packet, records) +
           (size_t)last->rows * RECORD_FIELDS(last->features) * sl_real_bytes(last->wide);
}

void sl_packets_fill(sl_packet *packets, const sl_records *records) {
    int64_t step = rows_a_packet(records);
    for (int64_t row = 0; row < records->rows; row += step, packets++) {
        packets->rows = (int32_t)sl_min(step, records->rows - row);
        packets->features = records->features;
        packets->wide = records->reals.wide;
        packets->gains = records->gains;
        sl_records held = records_of(packets);
        sl_records_copy(&held, 0, records, row, held.rows);
    }
}

void sl_packets_drain(sl_packet *packets, const sl_records *records) {
    for (int64_t row = 0; row < records->rows; row += packets->rows, packets++) {
        sl_records held = records_of(packets);
        sl_records_copy(records, row, &held, 0, held.rows);
    }
}
