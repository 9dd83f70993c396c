#include "tensor.h"

#include <stdlib.h>
#include <string.h>

/* Wider than any vector that a kernel could write past an end. */
enum { GUARD_BYTES = 256, MOST_LIVE = 256 };

static tensor *live[MOST_LIVE];
static size_t live_count;

static size_t element_size(const tensor *t) {
    return t->dl.dtype.bits / 8;
}

static int64_t offset_of(const tensor *t, int64_t row, int64_t column) {
    return t->row_offset[row] + column * t->column_step;
}

static void pack_strides(tensor *t) {
    int64_t stride = 1;
    for (int axis = t->dl.ndim - 1; axis >= 0; axis--) {
        t->strides[axis] = stride;
        stride *= t->shape[axis];
    }
}

static void draw_strides(tensor *t, int column_axis, layout how) {
    int order[MOST_AXES]; /* innermost first */
    bool shuffled = one_in(how.random, 2);
    draw_order(how.random, order, t->dl.ndim);
    int64_t stride = 1;
    int pinned = how.contiguous_columns ? column_axis : NO_AXIS;
    if (pinned != NO_AXIS) {
        t->strides[pinned] = 1;
        stride = t->shape[pinned] + (one_in(how.random, 2) ? draw_integer(how.random, 1, 5) : 0);
    } else if (one_in(how.random, 6)) {
        stride = 2;
    }
    for (int i = 0; i < t->dl.ndim; i++) {
        int axis = shuffled ? order[i] : t->dl.ndim - 1 - i;
        if (axis == pinned)
            continue;
        t->strides[axis] = one_in(how.random, 8) ? -stride : stride;
        stride *= t->shape[axis];
        stride += one_in(how.random, 3) ? draw_integer(how.random, 1, 5) : 0;
    }
}

/* Allocates the bytes, and returns the offset of the element whose indices are all 0. */
static int64_t allocate(tensor *t, int64_t misalignment) {
    int64_t below = 0, above = 0, size = (int64_t)element_size(t);
    for (int axis = 0; axis < t->dl.ndim && t->rows * t->columns > 0; axis++) {
        int64_t reach = (t->shape[axis] - 1) * t->strides[axis];
        *(reach < 0 ? &below : &above) += llabs(reach);
    }
    t->size = (misalignment + below + above + 1) * size + 2 * GUARD_BYTES;
    t->bytes = memset(scratch(t->size, 1), 0xff, t->size);
    t->before = scratch(t->size, 1);
    return GUARD_BYTES + (misalignment + below) * size;
}

static void index_rows(tensor *t, int column_axis, int64_t origin) {
    int64_t size = (int64_t)element_size(t);
    t->column_step = column_axis == NO_AXIS ? 0 : t->strides[column_axis] * size;
    t->row_offset = scratch(t->rows, sizeof *t->row_offset);
    for (int64_t row = 0; row < t->rows; row++) {
        int64_t rest = row;
        t->row_offset[row] = origin;
        for (int axis = t->dl.ndim - 1; axis >= 0; axis--) {
            if (axis == column_axis)
                continue;
            t->row_offset[row] += rest % t->shape[axis] * t->strides[axis] * size;
            rest /= t->shape[axis];
        }
    }
}

static void move_to_device(tensor *t, cl_command_queue queue) {
    t->queue = queue;
    t->dl.data = t->buffer = new_memory(queue, t->size);
    t->dl.device = device_of_tensors();
}

/* Scratch is released newest first, so this is the last live tensor. */
static void release(void *object) {
    tensor *t = object;
    if (t->buffer)
        release_memory(t->buffer);
    live_count--;
}

tensor *tensor_new(DLDataType type, dimensions dims, layout how) {
    tensor *t = scratch(1, sizeof *t);
    t->dl = (DLTensor){NULL, {kDLCPU, 0}, dims.ndim, type, t->shape, t->strides, 0};
    t->rows = t->columns = 1;
    for (int axis = 0; axis < dims.ndim; axis++) {
        t->shape[axis] = dims.length[axis];
        *(axis == dims.column_axis ? &t->columns : &t->rows) *= dims.length[axis];
    }
    if (how.strides) {
        memcpy(t->strides, how.strides, dims.ndim * sizeof *t->strides);
    } else if (how.random) {
        draw_strides(t, dims.column_axis, how);
    } else {
        pack_strides(t);
        t->dl.strides = NULL;
    }
    int64_t origin = allocate(t, how.random ? draw_integer(how.random, 0, 17) : 0);
    index_rows(t, dims.column_axis, origin);
    t->dl.byte_offset = how.queue || (how.random && one_in(how.random, 2)) ? origin : 0;
    t->dl.data = t->bytes + origin - t->dl.byte_offset;
    if (how.queue)
        move_to_device(t, how.queue);
    require(live_count < MOST_LIVE);
    live[live_count++] = t;
    defer(release, t);
    return t;
}

tensor *tensor_from(DLDataType type, dimensions dims, layout how, const double *values) {
    if (!values)
        return NULL;
    tensor *t = tensor_new(type, dims, how);
    for (int64_t row = 0; row < t->rows; row++)
        for (int64_t column = 0; column < t->columns; column++)
            tensor_set(t, row, column, values[row * t->columns + column]);
    return t;
}

DLTensor *dl(tensor *t) {
    return t ? &t->dl : NULL;
}

void *tensor_element(const tensor *t, int64_t row, int64_t column) {
    return t->bytes + offset_of(t, row, column);
}

void tensor_set(tensor *t, int64_t row, int64_t column, double value) {
    store_number(t->dl.dtype, t->bytes + offset_of(t, row, column), value);
}

double tensor_get(const tensor *t, int64_t row, int64_t column) {
    return load_number(t->dl.dtype, t->bytes + offset_of(t, row, column));
}

/* The write does not block: the library must order its work after the caller's on the queue. */
void tensors_before_call(void) {
    for (size_t i = 0; i < live_count; i++) {
        tensor *t = live[i];
        memcpy(t->before, t->bytes, t->size);
        if (t->buffer)
            write_memory(t->queue, t->buffer, t->before, t->size);
    }
}

void tensors_after_call(void) {
    for (size_t i = 0; i < live_count; i++) {
        tensor *t = live[i];
        if (t->buffer)
            read_memory(t->queue, t->buffer, t->bytes, t->size);
    }
}

static void accept_elements(tensor *t) {
    for (int64_t row = 0; row < t->rows; row++)
        for (int64_t column = 0; column < t->columns; column++) {
            int64_t offset = offset_of(t, row, column);
            memcpy(t->before + offset, t->bytes + offset, element_size(t));
        }
}

void expect_only_written(tensor *const *outputs, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (outputs[i])
            accept_elements(outputs[i]);
    for (size_t i = 0; i < live_count; i++)
        expect(memcmp(live[i]->before, live[i]->bytes, live[i]->size) == 0,
               "stray write to tensor %zu (%lld x %lld)", i, (long long)live[i]->rows,
               (long long)live[i]->columns);
}

uint64_t tensor_digest(uint64_t digest, const tensor *t) {
    for (int64_t row = 0; t && row < t->rows; row++)
        for (int64_t column = 0; column < t->columns; column++)
            digest = digest_bytes(digest, t->bytes + offset_of(t, row, column), element_size(t));
    return digest;
}
