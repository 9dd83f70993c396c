/* What ranks exchange. A message is a run of packets of one size, and each packet says what it
 * holds, so MPI may cut a message anywhere and the merge needs no state. */
#ifndef SL_PACKET_H
#define SL_PACKET_H

#include "collective/records.h"
#include "src/base/basics.h"

/* What all ranks must have in common. A call's first message states it. */
enum {
    SL_SAME_OPERATION,
    SL_SAME_ROWS,
    SL_SAME_TYPE,
    SL_SAME_ORDER, /* whether shards follow rank order */
    /* These may depend on where a rank believes its shard to be. */
    SL_SAME_VOCABULARY,
    SL_SAME_OPTIONS,
    SL_SAME_LABELS,
    SL_SAME_WEIGHTS,
    SL_SAME_COUNT
};

typedef struct sl_agreement {
    uint64_t least[SL_SAME_COUNT], most[SL_SAME_COUNT];
    uint64_t cover;    /* summed */
    int64_t unplaced;  /* summed: ranks that need to learn the others' widths */
    int64_t tile_rows; /* the largest wish */
    double latency;    /* the largest */
} sl_agreement;

/* A packet stays below 4 KiB, which shared-memory transports send without a handshake. */
enum { SL_PACKET_RECORD_BYTES = 64 * MOST_FIELDS * 4 };

typedef struct sl_packet {
    int32_t failures;
    int32_t failed_rank; /* the lowest; `error` is its own */
    sl_error error;
    sl_agreement agreement;
    int32_t rows, features, wide;
    record_gains gains;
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
