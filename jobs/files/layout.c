#include "files/layout.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

int64_t shape_elements(const struct shape *shape) {
    int64_t elements = 1;
    for (int axis = 0; axis < shape->ndim; axis++)
        elements *= shape->length[axis];
    return elements;
}

bool shape_equal(const struct shape *a, const struct shape *b) {
    return a->ndim == b->ndim && memcmp(a->length, b->length, a->ndim * sizeof(int64_t)) == 0;
}

struct shape_text shape_format(const struct shape *shape) {
    struct shape_text out = {"("};
    char *end = out.text + 1;
    for (int axis = 0; axis < shape->ndim; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", shape->length[axis]);
    sprintf(end, "%s)", shape->ndim == 1 ? "," : "");
    return out;
}

bool layout_pack(struct layout *layout, bool column_major) {
    /* Leaves room for a header, and for the same shape in the widest type. */
    const int64_t most_elements = INT64_MAX / 16;
    int64_t stride = 1;
    for (int i = 0; i < layout->shape.ndim; i++) {
        int axis = column_major ? i : layout->shape.ndim - 1 - i;
        int64_t length = layout->shape.length[axis];
        layout->strides[axis] = stride;
        if (length > most_elements / stride)
            return false;
        stride *= length > 0 ? length : 1;
    }
    return true;
}

int64_t layout_bytes(const struct layout *layout) {
    return shape_elements(&layout->shape) * (int64_t)type_size(layout->type);
}

bool layout_is_column_major(const struct layout *layout) {
    int last = layout->shape.ndim - 1;
    return last > 0 && layout->strides[0] < layout->strides[last];
}

void layout_order(const struct layout *layout, int *axes) {
    for (int n = 0; n < layout->shape.ndim; n++) {
        int axis = layout->shape.ndim - 1 - n, i = n;
        for (; i > 0 && layout->strides[axes[i - 1]] > layout->strides[axis]; i--)
            axes[i] = axes[i - 1];
        axes[i] = axis;
    }
}

/* Leaves out axes of length 1, and returns how many are left. */
static int long_axes(const struct shape *shape, int ndim, int *axes) {
    int count = 0;
    for (int axis = 0; axis < ndim; axis++)
        if (shape->length[axis] != 1)
            axes[count++] = axis;
    return count;
}

bool layout_as_rows(struct layout *layout, const struct shape *rows, bool keep_last) {
    const struct layout old = *layout;
    int last = old.shape.ndim - 1;
    int old_axes[MAX_AXES + 1], row_axes[MAX_AXES + 1];
    int old_count = long_axes(&old.shape, old.shape.ndim - keep_last, old_axes);
    int row_count = long_axes(rows, rows->ndim, row_axes);

    struct layout view = old;
    view.shape = *rows;
    layout_pack(&view, false);
    if (old_count == 1 && old.shape.length[old_axes[0]] == shape_elements(rows)) {
        for (int axis = 0; axis < rows->ndim; axis++)
            view.strides[axis] *= old.strides[old_axes[0]];
    } else if (old_count == row_count) {
        for (int i = 0; i < row_count; i++) {
            if (old.shape.length[old_axes[i]] != rows->length[row_axes[i]])
                return false;
            view.strides[row_axes[i]] = old.strides[old_axes[i]];
        }
    } else {
        return false;
    }
    view.shape.length[rows->ndim] = keep_last ? old.shape.length[last] : 1;
    view.strides[rows->ndim] = keep_last ? old.strides[last] : 1;
    view.shape.ndim++;
    *layout = view;
    return true;
}
