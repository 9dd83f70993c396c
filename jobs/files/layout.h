/* Where a tensor's elements lie in a file. */
#ifndef JOBS_FILES_LAYOUT_H
#define JOBS_FILES_LAYOUT_H

#include "files/numbers.h"

enum { MAX_AXES = 32 };

/* The spare axis is for a tensor with several numbers a row. */
struct shape {
    int ndim;
    int64_t length[MAX_AXES + 1];
};

struct layout {
    DLDataType type;
    bool swapped; /* the byte order is not this machine's */
    struct shape shape;
    int64_t strides[MAX_AXES + 1]; /* in elements */
    int64_t offset;                /* of the first element, in bytes */
};

/* A range on each axis. */
struct box {
    struct shape shape;
    int64_t start[MAX_AXES + 1];
};

#define HOST_IS_BIG_ENDIAN (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)

int64_t shape_elements(const struct shape *shape);
bool shape_equal(const struct shape *a, const struct shape *b);

/* As Python writes a tuple. The struct lets a call be an argument of printf. */
struct shape_text {
    char text[24 * (MAX_AXES + 1)];
};
struct shape_text shape_format(const struct shape *shape);

/* Sets the strides of a tensor without gaps. False if its bytes would overflow. */
bool layout_pack(struct layout *layout, bool column_major);
int64_t layout_bytes(const struct layout *layout);
bool layout_is_column_major(const struct layout *layout);

/* The axes, from the one with the shortest stride to the one with the longest. */
void layout_order(const struct layout *layout, int *axes);

/* Sees a per-row tensor as having the shape `rows` and one more axis, last: its own last axis with
 * `keep_last`, or else one of length 1. False unless its other axes are the rows' or a flat list,
 * axes of length 1 aside. */
bool layout_as_rows(struct layout *layout, const struct shape *rows, bool keep_last);

#endif
