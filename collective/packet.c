#include "collective/packet.h"

#include <math.h>

static sl_records records_of(sl_packet *packet) {
    return (sl_records){packet->records, packet->rows, packet->kind};
}

void sl_packet_merge(sl_packet *into, sl_packet *from) {
    if (from->failures && (!into->failures || from->failed_rank < into->failed_rank)) {
        into->failed_rank = from->failed_rank;
        into->error = from->error;
    }
    into->failures += from->failures;
    agreement_merge(&into->agreement.common, &from->agreement.common);
    into->agreement.tile_rows = sl_max(into->agreement.tile_rows, from->agreement.tile_rows);
    into->agreement.latency = fmax(into->agreement.latency, from->agreement.latency);
    /* Packets differ only where the agreement is about to fail. */
    sl_records ours = records_of(into), theirs = records_of(from);
    if (ours.rows == theirs.rows && ours.kind.features == theirs.kind.features &&
        ours.kind.wide == theirs.kind.wide)
        sl_records_merge(&ours, &theirs);
}

static int64_t rows_a_packet(const sl_records *records) {
    return SL_PACKET_RECORD_BYTES / (int64_t)sl_record_bytes(records->kind);
}

int64_t sl_packets_for(const sl_records *records) {
    return sl_max(1, sl_divide_up(records->rows, rows_a_packet(records)));
}

size_t sl_packets_used_bytes(const sl_packet *packets, int64_t count) {
    while (count > 1 && packets[count - 1].rows == 0)
        count--;
    const sl_packet *last = &packets[count - 1];
    return (count - 1) * sizeof *last + offsetof(sl_packet, records) +
           last->rows * sl_record_bytes(last->kind);
}

void sl_packets_fill(sl_packet *packets, const sl_records *records) {
    int64_t step = rows_a_packet(records);
    for (int64_t row = 0; row < records->rows; row += step, packets++) {
        packets->rows = sl_min(step, records->rows - row);
        packets->kind = records->kind;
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
