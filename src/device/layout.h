/* The geometry of a copy between two strided tensors. */
#ifndef SL_LAYOUT_H
#define SL_LAYOUT_H

#include "src/base/tensor.h"

/* The first element is `offset` bytes into `host`, or else into `memory`. With neither, a source
 * is all zeros. */
typedef struct sl_side {
    char *host;
    sl_memory memory;
    int64_t offset;
    int64_t size; /* of an element */
    int64_t steps[SL_MOST_AXES];
} sl_side;

/* Axis 0 is the innermost, and there is at least one. Steps are in bytes. */
typedef struct sl_layout {
    int axes;
    int64_t lengths[SL_MOST_AXES];
    sl_side from, to;
    int widen; /* WIDEN_ */
} sl_layout;

/* For tensors of one shape, not empty. A NULL `from` is zeros. */
sl_layout sl_layout_of(const sl_tensor *from, const sl_tensor *to);

/* The same copy in the fewest axes, in the order in which `key`, one of its sides, has them. */
void sl_layout_simplify(sl_layout *layout, const sl_side *key);

/* Of the side's first element. It is all zeros for a source of zeros. */
sl_place sl_side_place(const sl_side *side);

void sl_layout_swap(sl_layout *layout, int a, int b);
int64_t sl_layout_elements(const sl_layout *layout);

/* Whether a side has no gaps and ascends with the axes; and a side that is so, at no address. */
bool sl_side_is_packed(const sl_layout *layout, const sl_side *side);
sl_side sl_side_packed(const sl_layout *layout, int64_t size);

/* Cuts a copy into boxes of the given extents, or less at its ends. */
int64_t sl_layout_boxes(const sl_layout *layout, const int64_t *extents);
sl_layout sl_layout_box(const sl_layout *layout, const int64_t *extents, int64_t number);

/* Makes a copy whose sides are both on the host, and of one type. */
void sl_layout_copy(const sl_layout *layout);

#endif
