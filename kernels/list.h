/* Reading a list of any type, after rows.h and with a `wide`. The host can compile this too. */
#ifndef SL_LIST_H
#define SL_LIST_H

typedef struct {
    GLOBAL uchar *first;
    long row_stride, entry_stride;
    int type;
} list;

INLINE list list_of(job_list given, GLOBAL uchar *buffer) {
    list l = {AT(uchar, buffer, given.offset), given.row_stride, given.entry_stride,
              (int)given.type};
    return l;
}

#define ELEMENT(type, l, row, entry)                                                               \
    (*(GLOBAL type *)((l).first + (row) * (l).row_stride + (entry) * (l).entry_stride))

INLINE long integer_at(list l, long row, long entry) {
    if (l.type == KIND_SIGNED + 8)
        return ELEMENT(long, l, row, entry);
    switch (l.type) {
    case KIND_SIGNED + 1:
        return (long)(ELEMENT(uchar, l, row, entry) ^ 0x80) - 0x80;
    case KIND_SIGNED + 2:
        return ELEMENT(short, l, row, entry);
    case KIND_SIGNED + 4:
        return ELEMENT(int, l, row, entry);
    case KIND_UNSIGNED + 1:
        return ELEMENT(uchar, l, row, entry);
    case KIND_UNSIGNED + 2:
        return ELEMENT(ushort, l, row, entry);
    case KIND_UNSIGNED + 4:
        return ELEMENT(uint, l, row, entry);
    default: /* a label past int64 must stay out of range */
        return ELEMENT(long, l, row, entry) < 0 ? LONG_MAX : ELEMENT(long, l, row, entry);
    }
}

INLINE wide number_at(list l, long row, long entry, wide otherwise) {
    if (!l.type)
        return otherwise;
    switch (l.type) {
    case KIND_FLOAT + 4:
        return ELEMENT(float, l, row, entry);
    case KIND_FLOAT + 8:
        return ELEMENT(wide, l, row, entry);
    case KIND_FLOAT + 2:
        return f16_value(ELEMENT(ushort, l, row, entry));
    case KIND_BFLOAT + 2:
        return bf16_value(ELEMENT(ushort, l, row, entry));
    default:
        return (wide)integer_at(l, row, entry);
    }
}

#endif
