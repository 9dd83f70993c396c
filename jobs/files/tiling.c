#include "files/tiling.h"

static int64_t pieces(int64_t length, int64_t step) {
    return (length + step - 1) / step;
}

struct tiling tiling_make(const struct layout *layout, int64_t most) {
    struct tiling tiling = {.shape = layout->shape, .boxes = 1};
    layout_order(layout, tiling.axes);
    if (shape_elements(&tiling.shape) == 0)
        return tiling;
    for (int i = 0; i < tiling.shape.ndim; i++) {
        int64_t length = tiling.shape.length[tiling.axes[i]];
        int64_t step = most > length ? length : most > 1 ? most : 1;
        tiling.steps[i] = step;
        tiling.boxes *= pieces(length, step);
        most /= length;
    }
    return tiling;
}

struct box tiling_box(const struct tiling *tiling, int64_t index) {
    struct box box = {.shape = tiling->shape};
    if (tiling->boxes == 1)
        return box;
    for (int i = 0; i < box.shape.ndim; i++) {
        int axis = tiling->axes[i];
        int64_t length = box.shape.length[axis], step = tiling->steps[i];
        box.start[axis] = index % pieces(length, step) * step;
        box.shape.length[axis] = length - box.start[axis] < step ? length - box.start[axis] : step;
        index /= pieces(length, step);
    }
    return box;
}

struct box box_with_axis(const struct box *box, int axis, int64_t start, int64_t length) {
    struct box wider = *box;
    for (int i = wider.shape.ndim++; i > axis; i--) {
        wider.start[i] = wider.start[i - 1];
        wider.shape.length[i] = wider.shape.length[i - 1];
    }
    wider.start[axis] = start;
    wider.shape.length[axis] = length;
    return wider;
}
