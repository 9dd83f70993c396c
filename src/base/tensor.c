#include "src/base/tensor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool product(int64_t a, int64_t b, int64_t *result) {
    return !__builtin_mul_overflow(a, b, result) && *result <= SL_MOST_BYTES &&
           *result >= -SL_MOST_BYTES;
}

static bool read_layout(const DLTensor *given, sl_tensor *tensor, sl_error *error) {
    int64_t packed = 1, reach = 0;
    bool empty = false;
    tensor->high = tensor->element_bytes;
    for (int i = tensor->axes - 1; i >= 0; i--) {
        int64_t length = tensor->shape[i] = given->shape[i];
        if (length < 0)
            return sl_invalid(error, "%s: axis %d has length %" PRId64, tensor->name, i, length);
        empty |= length == 0;
        tensor->strides[i] = length <= 1 ? 0 : given->strides ? given->strides[i] : packed;
        if (!product(packed, sl_max(length, 1), &packed) ||
            !product(tensor->strides[i], length - 1, &reach) ||
            !product(reach, tensor->element_bytes, &reach))
            return sl_invalid(error, "%s: its shape or strides are too large", tensor->name);
        *(reach < 0 ? &tensor->low : &tensor->high) += reach;
    }
    tensor->elements = empty ? 0 : packed;
    if (empty)
        tensor->low = tensor->high = 0;
    return true;
}

bool sl_tensor_read_layout(const DLTensor *given, const char *name, sl_tensor *tensor,
                           sl_error *error) {
    tensor->name = name;
    tensor->type = given->dtype;
    tensor->element_bytes = given->dtype.bits / 8;
    if (given->ndim < 0 || given->ndim > SL_MOST_AXES || (given->ndim > 0 && !given->shape))
        return sl_invalid(error, "%s: it needs a shape of at most %d axes", name, SL_MOST_AXES);
    tensor->axes = given->ndim;
    unsigned bits = given->dtype.bits;
    if (given->dtype.lanes != 1 || bits < 8 || (bits & (bits - 1)))
        return sl_invalid(error, "%s: elements of %u bits and %d lanes are not supported", name,
                          bits, given->dtype.lanes);
    return read_layout(given, tensor, error);
}

sl_tensor sl_tensor_packed(const sl_tensor *model, void *host, sl_memory memory) {
    sl_tensor tensor = *model;
    int64_t stride = 1;
    for (int i = tensor.axes - 1; i >= 0; i--) {
        tensor.strides[i] = tensor.shape[i] > 1 ? stride : 0;
        stride *= sl_max(tensor.shape[i], 1);
    }
    tensor.host = host;
    tensor.root = tensor.memory = host ? NULL : memory;
    tensor.address = (int64_t)(intptr_t)host;
    tensor.offset = tensor.low = 0;
    tensor.high = tensor.elements * tensor.element_bytes;
    return tensor;
}

sl_tensor sl_tensor_packed_at(const sl_tensor *model, sl_place place) {
    if (!place.memory)
        return sl_tensor_packed(model, sl_place_address(place), NULL);
    sl_tensor tensor = sl_tensor_packed(model, NULL, place.memory);
    tensor.address = tensor.offset = place.offset;
    return tensor;
}

sl_tensor sl_tensor_rows(const sl_tensor *whole, int64_t first, int64_t count) {
    sl_tensor part = *whole;
    int64_t skipped = first * whole->strides[0] * whole->element_bytes;
    part.elements = whole->elements / whole->shape[0] * count;
    part.shape[0] = count;
    part.strides[0] = count > 1 ? whole->strides[0] : 0;
    part.host = whole->host ? whole->host + skipped : NULL;
    part.offset += whole->memory ? skipped : 0;
    part.address += skipped;
    part.low -= skipped;
    part.high -= skipped;
    return part;
}

bool sl_tensor_is_float(const sl_tensor *tensor) {
    DLDataType type = tensor->type;
    return (type.code == kDLFloat && type.bits >= 16 && type.bits <= 64) ||
           (type.code == kDLBfloat && type.bits == 16);
}

bool sl_tensor_is_integer(const sl_tensor *tensor) {
    return (tensor->type.code == kDLInt || tensor->type.code == kDLUInt) && tensor->type.bits <= 64;
}

bool sl_same_type(const sl_tensor *a, const sl_tensor *b) {
    return a->type.code == b->type.code && a->type.bits == b->type.bits;
}

bool sl_same_shape(const sl_tensor *a, const sl_tensor *b) {
    return a->axes == b->axes && memcmp(a->shape, b->shape, a->axes * sizeof *a->shape) == 0;
}

static bool same_layout(const sl_tensor *a, const sl_tensor *b) {
    return a->element_bytes == b->element_bytes && sl_same_shape(a, b) &&
           memcmp(a->strides, b->strides, a->axes * sizeof *a->strides) == 0;
}

bool sl_same_view(const sl_tensor *a, const sl_tensor *b) {
    return a->name && b->name && a->root == b->root && a->address == b->address &&
           same_layout(a, b);
}

/* Whether each axis steps past everything that the axes of smaller stride reach, with one more
 * axis of two elements `apart` bytes apart, if that is not 0. */
static bool nested(const sl_tensor *tensor, int64_t apart) {
    int64_t steps[SL_MOST_AXES + 1], reaches[SL_MOST_AXES + 1];
    int count = 0;
    for (int i = 0; i < tensor->axes; i++)
        if (tensor->shape[i] > 1) {
            steps[count] = llabs(tensor->strides[i]) * tensor->element_bytes;
            reaches[count] = steps[count] * (tensor->shape[i] - 1);
            count++;
        }
    if (apart) {
        steps[count] = reaches[count] = llabs(apart);
        count++;
    }
    for (int i = 0; i < count; i++) {
        int64_t below = tensor->element_bytes;
        for (int j = 0; j < count; j++)
            if (j != i && steps[j] <= steps[i])
                below += reaches[j];
        if (steps[i] < below)
            return false;
    }
    return true;
}

bool sl_may_overlap(const sl_tensor *a, const sl_tensor *b) {
    if (!a->elements || !b->elements || a->root != b->root ||
        a->address + a->high <= b->address + b->low || b->address + b->high <= a->address + a->low)
        return false;
    /* Column blocks of one matrix interleave without touching. */
    return a->address == b->address || !same_layout(a, b) || !nested(a, a->address - b->address);
}

bool sl_tensor_check_writable(const sl_tensor *tensor, sl_error *error) {
    return !tensor->elements || nested(tensor, 0) ||
           sl_invalid(error, "%s: an output's strides must not make its elements overlap",
                      tensor->name);
}

sl_shape_text sl_shape_of(const sl_tensor *tensor) {
    sl_shape_text shape = {"["};
    size_t used = 1, room = sizeof shape.text - 1;
    for (int i = 0; i < tensor->axes && used < room; i++)
        used += (size_t)snprintf(shape.text + used, room - used, "%s%" PRId64, i ? ", " : "",
                                 tensor->shape[i]);
    shape.text[strlen(shape.text)] = ']';
    return shape;
}
