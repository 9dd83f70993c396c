/* A tile: a run of rows that is scanned, combined and emitted together.
 *
 * After a failure on this rank, the steps on the device do nothing, so that the rank can keep in
 * step with the others until its next message tells them. */
#ifndef SL_TILE_H
#define SL_TILE_H

#include "src/loss/call.h"

enum { CACHE_LINE = 64 };

typedef struct sl_tile {
    sl_buffer *slot;
    int64_t first_row;
    sl_records records; /* the host's side */
} sl_tile;

bool sl_reserve_tiles(sl_call *call);

/* Prepares the rows from `first_row`, at most `rows` of them, in one of the slots. */
sl_tile sl_tile_open(sl_call *call, int slot, int64_t first_row, int64_t rows);

/* Leaves this shard's records on the host. */
void sl_tile_scan(sl_call *call, const sl_tile *tile);

/* From whole records on the host: writes the output, and adds to the results. */
void sl_tile_emit(sl_call *call, const sl_tile *tile);

/* Scan and emit for a rank that needs no other, with no trip to the host between them. */
void sl_tile_run_alone(sl_call *call, const sl_tile *tile);

#endif
