/* Records on the host, as the kernels leave them: a line of f32 or f64 for each field in use. */
#ifndef SL_RECORDS_H
#define SL_RECORDS_H

#include <stddef.h>
#include <stdint.h>

#include "kernels/host.h"

/* All that a merge needs to know of them. */
typedef struct sl_record_kind {
    int32_t features, wide;
    double gain, teacher_gain;
} sl_record_kind;

typedef struct sl_records {
    void *data; /* [line][row] */
    int64_t rows;
    sl_record_kind kind;
} sl_records;

int sl_record_lines(int features);

/* Of one row. */
size_t sl_record_bytes(sl_record_kind kind);

void sl_records_copy(const sl_records *to, int64_t to_row, const sl_records *from, int64_t from_row,
                     int64_t rows);

/* For the same rows and kind. It works in f64, and commutes bit for bit. */
void sl_records_merge(const sl_records *into, const sl_records *from);

#endif
