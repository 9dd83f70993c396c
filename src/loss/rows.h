/* The loss formula's share of one row: the terms that emit needs, and the results of a record. */
#ifndef SL_ROWS_H
#define SL_ROWS_H

#include "src/loss/call.h"

/* The host's side of one tile's tables; job.h gives their layout. */
typedef struct sl_tables {
    int64_t first_row, rows;
    int64_t *classes;
    sl_reals entries, terms;
} sl_tables;

/* Starts the results: their count and denominator. */
void sl_count_rows(sl_call *call);

bool sl_reserve_rows(sl_call *call);
void sl_fill_tables(const sl_call *call, const sl_tables *tables);

/* Adds a tile's whole records to the results. */
void sl_report_rows(sl_call *call, int64_t first_row, const sl_records *records);

/* Writes the results to the caller. */
bool sl_deliver_results(sl_call *call);

#endif
