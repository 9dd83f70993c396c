/* Cuts a shape into boxes that are as contiguous as its layout allows. */
#ifndef JOBS_FILES_TILING_H
#define JOBS_FILES_TILING_H

#include "files/layout.h"

struct tiling {
    struct shape shape;
    int axes[MAX_AXES + 1]; /* as layout_order gives them */
    int64_t steps[MAX_AXES + 1];
    int64_t boxes; /* at least 1: an empty shape is one empty box */
};

/* No box has more than `most` elements, or 1 if that is less. */
struct tiling tiling_make(const struct layout *layout, int64_t most);

/* Boxes come in the order of the file. */
struct box tiling_box(const struct tiling *tiling, int64_t index);

/* Inserts an axis, with the range [start, start + length), before `axis`. */
struct box box_with_axis(const struct box *box, int axis, int64_t start, int64_t length);

#endif
