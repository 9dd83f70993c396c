/* Records on the host. They are stored as the kernels leave them, field by field in f32 or f64,
 * and are worked on in f64. */
#ifndef SL_RECORDS_H
#define SL_RECORDS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "kernels/job.h"

typedef double record_number;
#define RECORD_FUNCTION static inline __attribute__((always_inline))
#define RECORD_UNROLLED _Pragma("GCC unroll 16")
#define RECORD_LENGTH MOST_FIELDS

/* One side of each merge already has the larger max. */
static inline double record_exp(double x) {
    return x == 0 ? 1 : exp(x);
}

#include "kernels/record.h"

/* An array of f32 or f64. */
typedef struct sl_reals {
    void *data;
    bool wide;
} sl_reals;

static inline int64_t sl_real_bytes(bool wide) {
    return wide ? sizeof(double) : sizeof(float);
}

static inline double sl_real_get(sl_reals reals, int64_t index) {
    return reals.wide ? ((double *)reals.data)[index] : ((float *)reals.data)[index];
}

static inline void sl_real_set(sl_reals reals, int64_t index, double value) {
    if (reals.wide)
        ((double *)reals.data)[index] = value;
    else
        ((float *)reals.data)[index] = (float)value;
}

typedef struct sl_records {
    sl_reals reals; /* [field][row] */
    int64_t rows;
    int features;
    record_gains gains;
} sl_records;

RECORD_FUNCTION record sl_record_get(const sl_records *records, int64_t row) {
    record value = {{0}};
    EACH_FIELD(i) {
        if (record_uses(i, records->features))
            value.field[i] = sl_real_get(records->reals, i * records->rows + row);
    }
    return value;
}

RECORD_FUNCTION void sl_record_set(const sl_records *records, int64_t row, const record *value) {
    EACH_FIELD(i) {
        if (record_uses(i, records->features))
            sl_real_set(records->reals, i * records->rows + row, value->field[i]);
    }
}

/* Copies the fields that `to` has. */
static inline void sl_records_copy(const sl_records *to, int64_t to_row, const sl_records *from,
                                   int64_t from_row, int64_t rows) {
    int64_t size = sl_real_bytes(to->reals.wide);
    for (int i = 0; i < RECORD_FIELDS(to->features); i++)
        memcpy((char *)to->reals.data + (i * to->rows + to_row) * size,
               (char *)from->reals.data + (i * from->rows + from_row) * size, rows * size);
}

#endif
