/* The terms' own merge, compiled for the host, where MPI applies it. */
#include "collective/records.h"

#include <math.h>
#include <string.h>

#include "src/base/basics.h"

typedef double real;
typedef double number;

typedef union {
    uint64_t bits;
    double value;
} number_bits;

#define TYPE TYPE_F64
#define FRACTION_BITS 52
#define number_of_bits(word) ((number_bits){.bits = (word)}.value)
#define bits_of_number(x) ((number_bits){.value = (x)}.bits)
#define multiply_add(a, b, c) ((a) * (b) + (c))
#define any_above(a, b) ((a) > (b))
#define logarithm log

#include "kernels/power.h"

#include "kernels/record.h"

#include "kernels/element.h"

#include "kernels/terms.h"

int sl_record_lines(int features) {
    int lines = 0;
    EACH_FIELD(i) {
        lines += record_uses(i, features);
    }
    return lines;
}

size_t sl_record_bytes(sl_record_kind kind) {
    return sl_record_lines(kind.features) * (kind.wide ? sizeof(double) : sizeof(float));
}

void sl_records_copy(const sl_records *to, int64_t to_row, const sl_records *from, int64_t from_row,
                     int64_t rows) {
    size_t size = to->kind.wide ? sizeof(double) : sizeof(float);
    for (int line = sl_record_lines(to->kind.features) - 1; line >= 0; line--)
        memcpy((char *)to->data + (line * to->rows + to_row) * size,
               (char *)from->data + (line * from->rows + from_row) * size, rows * size);
}

INLINE record get_record(const formula *f, bool wide, const sl_records *records, int64_t at) {
    record r = record_empty(f, 0);
    EACH_FIELD(i) {
        if (!record_uses(i, f->features))
            continue;
        r.field[i] = wide ? ((double *)records->data)[at] : ((float *)records->data)[at];
        at += records->rows;
    }
    return r;
}

INLINE void set_record(const formula *f, bool wide, const sl_records *records, int64_t at,
                       const record *r) {
    EACH_FIELD(i) {
        if (!record_uses(i, f->features))
            continue;
        if (wide)
            ((double *)records->data)[at] = r->field[i];
        else
            ((float *)records->data)[at] = (float)r->field[i];
        at += records->rows;
    }
}

INLINE void merge_rows(const sl_records *into, const sl_records *from, int features, bool wide) {
    const formula f = {
        features,
        {[CONSTANT_GAIN] = into->kind.gain, [CONSTANT_TEACHER_GAIN] = into->kind.teacher_gain}};
    const sl_records ours = *into, theirs = *from;
#pragma omp simd
    for (int64_t row = 0; row < ours.rows; row++) {
        record merged = get_record(&f, wide, &ours, row);
        record_merge(&f, &merged, get_record(&f, wide, &theirs, row));
        set_record(&f, wide, &ours, row, &merged);
    }
}

/* With many short rows this is the call's cost, so the common records get loops of their own. Every
 * width of vectors gives the same bits. */
SL_FOR_EACH_PROCESSOR static void merge(const sl_records *into, const sl_records *from) {
    int shaping = into->kind.features & ~(FEATURE_LOSS | FEATURE_EMIT_OUTPUT | FEATURE_SOFTCAP);
    if (!into->kind.wide && shaping == FEATURE_ONE_LABEL)
        merge_rows(into, from, FEATURE_ONE_LABEL, false);
    else if (!into->kind.wide && shaping == 0)
        merge_rows(into, from, 0, false);
    else
        merge_rows(into, from, shaping, into->kind.wide);
}

void sl_records_merge(const sl_records *into, const sl_records *from) {
    merge(into, from);
}
