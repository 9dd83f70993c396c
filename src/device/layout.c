#include "src/device/layout.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/data/data.h"

static sl_side side_of(const sl_tensor *tensor) {
    sl_side side = {.size = tensor->element_bytes, .steps = {tensor->element_bytes}};
    side.memory = tensor->memory;
    side.host = tensor->memory ? NULL : tensor->host;
    side.offset = tensor->memory ? tensor->offset : 0;
    for (int i = 0; i < tensor->axes; i++)
        side.steps[i] = tensor->strides[tensor->axes - 1 - i] * side.size;
    return side;
}

sl_layout sl_layout_of(const sl_tensor *from, const sl_tensor *to) {
    sl_layout layout = {.axes = (int)sl_max(1, to->axes), .lengths = {1}, .to = side_of(to)};
    for (int i = 0; i < to->axes; i++)
        layout.lengths[i] = to->shape[to->axes - 1 - i];
    layout.from = from ? side_of(from) : (sl_side){.size = to->element_bytes};
    if (from && layout.from.size != layout.to.size)
        layout.widen = from->type.code == kDLBfloat ? WIDEN_BF16 : WIDEN_F16;
    return layout;
}

static void swap(int64_t *values, int a, int b) {
    int64_t first = values[a];
    values[a] = values[b];
    values[b] = first;
}

void sl_layout_swap(sl_layout *layout, int a, int b) {
    swap(layout->lengths, a, b);
    swap(layout->from.steps, a, b);
    swap(layout->to.steps, a, b);
}

static void reverse(sl_side *side, int axis, int64_t length) {
    side->offset += side->steps[axis] * (length - 1);
    side->steps[axis] = -side->steps[axis];
}

static bool continues(const sl_layout *layout, int inner, int outer) {
    __int128 length = layout->lengths[inner];
    return layout->from.steps[outer] == layout->from.steps[inner] * length &&
           layout->to.steps[outer] == layout->to.steps[inner] * length;
}

void sl_layout_simplify(sl_layout *layout, const sl_side *key) {
    for (int i = 0; i < layout->axes; i++) {
        if (key->steps[i] < 0) {
            reverse(&layout->from, i, layout->lengths[i]);
            reverse(&layout->to, i, layout->lengths[i]);
        }
        /* A step of 0 wraps round, and so goes outermost. */
        for (int j = i; j > 0 && (uint64_t)key->steps[j] - 1 < (uint64_t)key->steps[j - 1] - 1; j--)
            sl_layout_swap(layout, j, j - 1);
    }
    int kept = 0;
    for (int i = 0; i < layout->axes; i++) {
        if (layout->lengths[i] == 1)
            continue;
        if (kept > 0 && continues(layout, kept - 1, i))
            layout->lengths[kept - 1] *= layout->lengths[i];
        else
            sl_layout_swap(layout, kept++, i);
    }
    layout->axes = (int)sl_max(1, kept);
    if (kept == 0) {
        layout->from.steps[0] = layout->from.size;
        layout->to.steps[0] = layout->to.size;
    }
}

int64_t sl_layout_elements(const sl_layout *layout) {
    int64_t elements = 1;
    for (int i = 0; i < layout->axes; i++)
        elements *= layout->lengths[i];
    return elements;
}

sl_side sl_side_packed(const sl_layout *layout, int64_t size) {
    sl_side side = {.size = size, .steps = {size}};
    for (int i = 1; i < layout->axes; i++)
        side.steps[i] = side.steps[i - 1] * layout->lengths[i - 1];
    return side;
}

bool sl_side_is_packed(const sl_layout *layout, const sl_side *side) {
    sl_side packed = sl_side_packed(layout, side->size);
    for (int i = 0; i < layout->axes; i++)
        if (layout->lengths[i] > 1 && side->steps[i] != packed.steps[i])
            return false;
    return true;
}

sl_place sl_side_place(const sl_side *side) {
    return side->memory ? (sl_place){side->memory, side->offset}
                        : sl_host_place(side->host ? side->host + side->offset : NULL);
}

int64_t sl_layout_boxes(const sl_layout *layout, const int64_t *extents) {
    int64_t boxes = 1;
    for (int i = 0; i < layout->axes; i++)
        boxes *= sl_divide_up(layout->lengths[i], extents[i]);
    return boxes;
}

sl_layout sl_layout_box(const sl_layout *layout, const int64_t *extents, int64_t number) {
    sl_layout box = *layout;
    for (int i = 0; i < layout->axes; i++) {
        int64_t along = sl_divide_up(layout->lengths[i], extents[i]);
        int64_t first = number % along * extents[i];
        number /= along;
        box.lengths[i] = sl_min(extents[i], layout->lengths[i] - first);
        box.from.offset += first * box.from.steps[i];
        box.to.offset += first * box.to.steps[i];
    }
    return box;
}

/* Inlined with a constant size, so that an element is one move. */
static inline __attribute__((always_inline)) void copy_each(const sl_layout *layout, char *to,
                                                            const char *from, size_t size) {
    int64_t length = layout->lengths[0];
    int64_t to_step = layout->to.steps[0], from_step = layout->from.steps[0];
    for (int64_t i = 0; i < length; i++)
        memcpy(to + i * to_step, from + i * from_step, size);
}

static void copy_run(const sl_layout *layout, char *to, const char *from) {
    int64_t size = layout->to.size;
    if (layout->to.steps[0] == size && layout->from.steps[0] == size)
        memcpy(to, from, layout->lengths[0] * size);
    else if (size == 2)
        copy_each(layout, to, from, 2);
    else if (size == 4)
        copy_each(layout, to, from, 4);
    else if (size == 8)
        copy_each(layout, to, from, 8);
    else
        copy_each(layout, to, from, size);
}

void sl_layout_copy(const sl_layout *layout) {
    int64_t position[SL_MOST_AXES] = {0}, from = layout->from.offset, to = layout->to.offset;
    for (int axis = 0; axis < layout->axes;) {
        copy_run(layout, layout->to.host + to, layout->from.host + from);
        for (axis = 1; axis < layout->axes; axis++) {
            int64_t move = position[axis] + 1 < layout->lengths[axis] ? 1 : -position[axis];
            position[axis] += move;
            from += move * layout->from.steps[axis];
            to += move * layout->to.steps[axis];
            if (move > 0)
                break;
        }
    }
}
