#include "src/loss/reach.h"

#include <inttypes.h>

#include "src/data/copy.h"
#include "src/loss/check.h"

static bool has_entries(const sl_call *call, int which) {
    return which == LIST_TOP_CLASSES || which == LIST_TOP_LOG_PROBS ||
           (which <= LIST_LABEL_WEIGHTS && call->labels_a_row > 1);
}

/* In elements. False if one stride does not lead from every row to the next. */
static bool find_row_stride(const sl_tensor *tensor, bool skips_last, int64_t *stride) {
    int64_t rows = 1;
    *stride = 0;
    for (int axis = tensor->axes - 1 - skips_last; axis >= 0; axis--) {
        if (tensor->shape[axis] <= 1)
            continue;
        *stride = rows == 1 ? tensor->strides[axis] : *stride;
        if (tensor->strides[axis] != (__int128)*stride * rows)
            return false;
        rows *= tensor->shape[axis];
    }
    return true;
}

bool sl_needs_copy(const sl_call *call, int which) {
    const sl_tensor *tensor = &call->small[which];
    int64_t stride;
    if (which >= LISTS)
        return !tensor->name || !sl_is_queued(call) || !sl_in_reach(&call->context->device, tensor);
    return tensor->elements > 0 && (!sl_in_reach(&call->context->device, tensor) ||
                                    !find_row_stride(tensor, has_entries(call, which), &stride));
}

sl_place sl_small_place(const sl_call *call, int which) {
    int64_t copy = call->workspace.copies[which];
    return copy == ABSENT ? sl_tensor_place(&call->small[which]) : sl_workspace_at(call, copy);
}

static sl_tensor copy_of(const sl_call *call, int which) {
    return sl_tensor_packed_at(&call->small[which], sl_small_place(call, which));
}

static job_list list_in(const sl_tensor *tensor, bool entries, sl_memory *buffer) {
    int code = tensor->type.code;
    int kind = code == kDLInt     ? KIND_SIGNED
               : code == kDLUInt  ? KIND_UNSIGNED
               : code == kDLFloat ? KIND_FLOAT
                                  : KIND_BFLOAT;
    int64_t size = tensor->element_bytes, stride;
    sl_place place = sl_tensor_place(tensor);
    find_row_stride(tensor, entries, &stride);
    *buffer = place.memory;
    return (job_list){kind + size, place.offset, stride * size,
                      entries ? tensor->strides[tensor->axes - 1] * size : 0};
}

job_list sl_list_of(const sl_call *call, int which, sl_memory *buffer) {
    const sl_tensor *tensor = &call->small[which];
    *buffer = NULL;
    /* Too few class weights are a fault, and must not be read meanwhile. */
    if (!tensor->name || (which == LIST_CLASS_WEIGHTS && tensor->elements != call->vocabulary))
        return (job_list){0};
    if (call->workspace.copies[which] == ABSENT)
        return list_in(tensor, has_entries(call, which), buffer);
    sl_tensor copy = copy_of(call, which);
    return list_in(&copy, has_entries(call, which), buffer);
}

/* Of saved records, only the lines in use. */
static bool move_buffer(sl_call *call, int which, bool in) {
    sl_device *device = &call->context->device;
    int64_t bytes =
        which == SL_SAVED
            ? SUMMARY_BYTES + call->rows * sl_real_size(call) * sl_record_lines(call->features)
            : sl_message_bytes(call, call->rows) * (which == SL_MESSAGES ? sl_ranks(call) : 1);
    char *host = call->small[which].host;
    return in ? sl_device_write(device, sl_small_place(call, which), host, bytes, call->error)
              : sl_device_read(device, sl_small_place(call, which), host, bytes, call->error);
}

static bool move_list(sl_call *call, int which, bool in) {
    const sl_tensor *tensor = &call->small[which], copy = copy_of(call, which);
    return (sl_in_reach(&call->context->device, tensor) ? sl_enqueue_copy : sl_copy)(
        call->context, in ? tensor : &copy, in ? &copy : tensor, call->error);
}

static bool move_small(sl_call *call, int first, int end, bool in) {
    for (int i = first; i < end && !sl_failed(call); i++)
        if (call->small[i].name && call->workspace.copies[i] != ABSENT)
            (i < LISTS ? move_list : move_buffer)(call, i, in);
    return !sl_failed(call);
}

bool sl_copy_in(sl_call *call, int first, int end) {
    return move_small(call, first, end, true);
}

bool sl_copy_out(sl_call *call, int first, int end) {
    return move_small(call, first, end, false);
}

/* An output goes over the logits' mirror, if they have one. */
static int mirror_of(const sl_call *call, int view) {
    return view == VIEW_OUTPUT && sl_is_mirrored(call, VIEW_LOGITS) ? VIEW_LOGITS : view;
}

sl_place sl_mirror_place(const sl_call *call, int view) {
    return sl_buffer_place(&call->memory->mirrors[mirror_of(call, view)]);
}

bool sl_reserve_mirrors(sl_call *call) {
    sl_device *device = &call->context->device;
    call->mirror_rows = call->rows;
    call->mirrored_row = -1;
    for (int view = 0; view < VIEWS; view++) {
        if (!sl_is_mirrored(call, view))
            continue;
        uint64_t row_bytes = call->width * call->views[view].element_bytes;
        if (row_bytes > device->buffer_limit)
            return sl_invalid(call->error,
                              "%s: one row has %" PRIu64
                              " bytes, above the device's buffer limit of %" PRIu64,
                              call->views[view].name, row_bytes, device->buffer_limit);
        call->mirror_rows = sl_min(call->mirror_rows, (int64_t)(device->buffer_limit / row_bytes));
    }
    for (int view = 0; view < VIEWS; view++) {
        size_t bytes = call->mirror_rows * call->width * call->views[view].element_bytes;
        if (sl_is_mirrored(call, view) && mirror_of(call, view) == view &&
            !sl_buffer_reserve(device, &call->memory->mirrors[view], bytes, false, call->error))
            return false;
    }
    return true;
}

/* The most rows from `first` on, up to `rows`, that are one box of the view: a range of one row
 * axis, with all of the axes within it. The box has its classes last. */
static DLTensor box_of(const sl_call *call, const sl_tensor *view, int64_t first, int64_t *rows,
                       int64_t *shape, int64_t *strides) {
    int last = view->axes - 1;
    int64_t taken = 1, offset = 0;
    bool is_whole = true;
    for (int to = last - 1; to >= 0; to--) {
        int axis = to + (to >= call->axis);
        int64_t length = view->shape[axis], at = first % length;
        shape[to] = is_whole ? sl_min(length - at, *rows / taken) : 1;
        strides[to] = view->strides[axis];
        is_whole &= shape[to] == length;
        taken *= shape[to];
        offset += at * strides[to];
        first /= length;
    }
    shape[last] = call->width;
    strides[last] = view->strides[call->axis];
    *rows = taken;
    return (DLTensor){view->host + offset * view->element_bytes,
                      {kDLCPU, 0},
                      view->axes,
                      view->type,
                      shape,
                      strides,
                      0};
}

static bool move_rows(sl_call *call, int view, int64_t first, int64_t end) {
    const sl_tensor *whole = &call->views[view];
    for (int64_t rows = 0; first < end; first += rows) {
        int64_t shape[SL_MOST_AXES], strides[SL_MOST_AXES];
        int64_t skipped = (first - call->mirrored_row) * call->width * whole->element_bytes;
        rows = end - first;
        DLTensor box = box_of(call, whole, first, &rows, shape, strides);
        sl_tensor host;
        if (!sl_tensor_read(&call->context->device, &box, whole->name, &host, call->error))
            return false;
        sl_tensor mirror =
            sl_tensor_packed_at(&host, sl_place_after(sl_mirror_place(call, view), skipped));
        bool in = view != VIEW_OUTPUT;
        if (!sl_copy(call->context, in ? &host : &mirror, in ? &mirror : &host, call->error))
            return false;
    }
    return true;
}

bool sl_load_mirrors(sl_call *call, int64_t row) {
    int64_t first = row / call->mirror_rows * call->mirror_rows;
    if (first == call->mirrored_row)
        return true;
    call->mirrored_row = first;
    for (int view = 0; view < VIEW_OUTPUT; view++)
        if (sl_is_mirrored(call, view) &&
            !move_rows(call, view, first, sl_min(first + call->mirror_rows, call->rows)))
            return false;
    return true;
}

bool sl_return_output(sl_call *call, int64_t first_row, int64_t rows) {
    return !sl_is_mirrored(call, VIEW_OUTPUT) ||
           move_rows(call, VIEW_OUTPUT, first_row, first_row + rows);
}
