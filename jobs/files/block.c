#include "files/block.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HUGE_PAGE = 2 << 20,
    /* Runs that lie closer than this share pages, and a system call each would cost more than
     * the bytes between them. */
    CLOSE_RUNS = 4096,
    WINDOW = 256 << 10 /* how much of such a file is taken at a time */
};

/* A box as nested loops over runs of adjacent bytes, innermost first. */
struct transfer {
    const struct file *file;
    bool writing;
    int64_t run;
    int depth;
    int64_t counts[MAX_AXES + 2];
    int64_t strides[MAX_AXES + 2]; /* in bytes */
    struct failure *failure;
};

/* Returns the box's first byte in the file. */
static int64_t plan_loops(struct transfer *transfer, const struct layout *layout,
                          const struct box *box) {
    int axes[MAX_AXES + 1];
    layout_order(layout, axes);
    int64_t size = (int64_t)type_size(layout->type), offset = layout->offset;
    transfer->run = size;
    for (int i = 0; i < layout->shape.ndim; i++) {
        int64_t count = box->shape.length[axes[i]], stride = layout->strides[axes[i]] * size;
        int top = transfer->depth - 1;
        offset += box->start[axes[i]] * stride;
        if (count == 1)
            continue;
        if (top < 0 && stride == transfer->run) {
            transfer->run *= count;
        } else if (top >= 0 && stride == transfer->counts[top] * transfer->strides[top]) {
            transfer->counts[top] *= count;
        } else {
            transfer->counts[transfer->depth] = count;
            transfer->strides[transfer->depth++] = stride;
        }
    }
    return offset;
}

static bool read_window(const struct transfer *transfer, int64_t offset, int64_t runs, char *data) {
    char window[WINDOW];
    int64_t run = transfer->run, stride = transfer->strides[0];
    if (!file_read(transfer->file, window, (runs - 1) * stride + run, offset, transfer->failure))
        return false;
    for (int64_t i = 0; i < runs; i++)
        memcpy(data + i * run, window + i * stride, run);
    return true;
}

/* The gaps belong to other ranks, so they cannot be read and written back. */
static bool write_window(const struct transfer *transfer, int64_t offset, int64_t runs,
                         const char *data) {
    int64_t run = transfer->run, stride = transfer->strides[0];
    int64_t lead = offset % sysconf(_SC_PAGESIZE), span = lead + (runs - 1) * stride + run;
    char *window = mmap(NULL, span, PROT_WRITE, MAP_SHARED, transfer->file->fd, offset - lead);
    if (window == MAP_FAILED)
        return file_error(transfer->file->name, "map", transfer->failure);
    for (int64_t i = 0; i < runs; i++)
        memcpy(window + lead + i * stride, data + i * run, run);
    munmap(window, span);
    return true;
}

static bool move_run(const struct transfer *transfer, int64_t offset, char *data) {
    return transfer->writing
               ? file_write(transfer->file, data, transfer->run, offset, transfer->failure)
               : file_read(transfer->file, data, transfer->run, offset, transfer->failure);
}

static bool move_innermost_loop(const struct transfer *transfer, int64_t offset, char *data) {
    int64_t count = transfer->counts[0], stride = transfer->strides[0];
    bool windows = stride <= CLOSE_RUNS && (!transfer->writing || transfer->file->mappable);
    int64_t step = windows ? WINDOW / stride : 1;
    bool ok = true;
    for (int64_t i = 0; ok && i < count; i += step) {
        int64_t at = offset + i * stride, runs = count - i < step ? count - i : step;
        char *part = data + i * transfer->run;
        ok = !windows            ? move_run(transfer, at, part)
             : transfer->writing ? write_window(transfer, at, runs, part)
                                 : read_window(transfer, at, runs, part);
    }
    return ok;
}

/* Steps an index, whose first entry runs fastest, and its offset. False after the last. */
static bool advance(int depth, const int64_t *counts, const int64_t *strides, int64_t *index,
                    int64_t *offset) {
    for (int i = 0; i < depth; i++) {
        *offset += strides[i];
        if (++index[i] < counts[i])
            return true;
        *offset -= counts[i] * strides[i];
        index[i] = 0;
    }
    return false;
}

static bool move(const struct tensor_file *tensor, const struct box *box, char *data, bool writing,
                 struct failure *failure) {
    if (shape_elements(&box->shape) == 0)
        return true;
    struct transfer transfer = {.file = &tensor->file, .writing = writing, .failure = failure};
    int64_t offset = plan_loops(&transfer, &tensor->layout, box);
    if (transfer.depth == 0)
        return move_run(&transfer, offset, data);
    int64_t index[MAX_AXES + 1] = {0};
    do {
        if (!move_innermost_loop(&transfer, offset, data))
            return false;
        data += transfer.counts[0] * transfer.run;
    } while (
        advance(transfer.depth - 1, transfer.counts + 1, transfer.strides + 1, index, &offset));
    return true;
}

static void swap_if_needed(const struct layout *layout, const struct box *box, void *data) {
    if (layout->swapped)
        swap_bytes(data, shape_elements(&box->shape), type_size(layout->type));
}

bool box_read(const struct tensor_file *tensor, const struct box *box, void *data,
              struct failure *failure) {
    bool ok = move(tensor, box, data, false, failure);
    swap_if_needed(&tensor->layout, box, data);
    return ok;
}

bool box_write(const struct tensor_file *tensor, const struct box *box, void *data,
               struct failure *failure) {
    swap_if_needed(&tensor->layout, box, data);
    bool ok = move(tensor, box, data, true, failure);
    swap_if_needed(&tensor->layout, box, data);
    return ok;
}

bool block_prepare(struct block *block, const struct layout *like, const struct shape *shape,
                   struct failure *failure) {
    struct layout *layout = &block->layout;
    *layout = (struct layout){.type = like->type, .shape = *shape};
    int axes[MAX_AXES + 1];
    layout_order(like, axes);
    for (int64_t i = 0, stride = 1; i < shape->ndim; i++) {
        layout->strides[axes[i]] = stride;
        stride *= shape->length[axes[i]] > 0 ? shape->length[axes[i]] : 1;
    }

    size_t bytes = layout_bytes(layout);
    void *data = block->tensor.data;
    if (bytes >= block->capacity) {
        block_free(block);
        bool large = bytes >= HUGE_PAGE;
        if (posix_memalign(&data, large ? HUGE_PAGE : 64, bytes + 1) != 0)
            return FAIL(failure, "out of memory for %zu bytes", bytes);
        if (large)
            madvise(data, bytes, MADV_HUGEPAGE);
        block->capacity = bytes + 1;
    }
    block->tensor = host_tensor(data, layout->type, shape->ndim, layout->shape.length);
    block->tensor.strides = layout->strides;
    return true;
}

void block_free(struct block *block) {
    free(block->tensor.data);
    block->tensor.data = NULL;
    block->capacity = 0;
}

bool block_read(struct block *block, const struct tensor_file *tensor, const struct box *box,
                struct failure *failure) {
    return block_prepare(block, &tensor->layout, &box->shape, failure) &&
           box_read(tensor, box, block->tensor.data, failure);
}

static void convert_row_major(const struct block *from, struct block *to) {
    const struct layout *layout = &from->layout;
    int depth = 0;
    int64_t counts[MAX_AXES + 1], strides[MAX_AXES + 1], index[MAX_AXES + 1] = {0}, at = 0;
    for (int axis = layout->shape.ndim - 1; axis >= 0; axis--)
        if (layout->shape.length[axis] != 1) {
            counts[depth] = layout->shape.length[axis];
            strides[depth++] = layout->strides[axis];
        }
    int64_t *integers = to->tensor.data;
    double *reals = to->tensor.data;
    for (int64_t i = 0, count = shape_elements(&layout->shape); i < count; i++) {
        if (!type_is_float(to->layout.type))
            integers[i] = load_integer(layout->type, from->tensor.data, at);
        else if (type_is_float(layout->type))
            reals[i] = load_float(layout->type, from->tensor.data, at);
        else
            reals[i] = (double)load_integer(layout->type, from->tensor.data, at);
        advance(depth, counts, strides, index, &at);
    }
}

bool block_read_as(struct block *block, DLDataType type, const struct tensor_file *tensor,
                   const struct box *box, struct failure *failure) {
    struct block raw = {0};
    struct layout row_major = {.type = type, .shape = box->shape};
    layout_pack(&row_major, false);
    bool ok = block_read(&raw, tensor, box, failure) &&
              block_prepare(block, &row_major, &box->shape, failure);
    if (ok)
        convert_row_major(&raw, block);
    block_free(&raw);
    return ok;
}
