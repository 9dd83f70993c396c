/* What ranks exchange. A message is a run of packets of one size, and each packet says what it
 * holds, so MPI may cut a message anywhere and the merge needs no state. */
#ifndef SL_PACKET_H
#define SL_PACKET_H

#include "collective/records.h"
#include "src/base/basics.h"

/* What a call's first message states. */
typedef struct sl_agreement {
    job_agreement common;
    int64_t tile_rows; /* the largest wish */
    double latency;    /* the largest */
} sl_agreement;

/* A packet stays below 4 KiB, which shared-memory transports send without a handshake. */
enum { SL_PACKET_RECORD_BYTES = 64 * MOST_LINES * 4 };

typedef struct sl_packet {
    int32_t failures;
    int32_t failed_rank; /* the lowest; `error` is its own */
    sl_error error;
    sl_agreement agreement;
    int64_t rows;
    sl_record_kind kind;
    double records[SL_PACKET_RECORD_BYTES / sizeof(double)];
} sl_packet;

/* into = into merged with from; commutative. */
void sl_packet_merge(sl_packet *into, sl_packet *from);

/* Packets needed for these records, at least 1. */
int64_t sl_packets_for(const sl_records *records);

/* From here on, the packets hold only zeros. */
size_t sl_packets_used_bytes(const sl_packet *packets, int64_t count);

void sl_packets_fill(sl_packet *packets, const sl_records *records);
void sl_packets_drain(sl_packet *packets, const sl_records *records);

#endif
