/* The routes of a copy: by a kernel alone, by the driver alone, or through staging. */
#include <stdlib.h>

#include "src/data/copy.h"
#include "src/data/task.h"

enum {
    /* Up to here the driver's own copy, on one thread, beats a kernel on shared memory. */
    DRIVER_BYTES = 256 << 10,
    /* A chunk keeps this many of the device's neighbouring elements, to use whole cache lines. */
    NEIGHBOURS = 64
};

static void choose_chunk(const sl_layout *layout, const sl_side *remote, int64_t room,
                         int64_t *extents) {
    int nearest = 0;
    for (int i = 1; i < layout->axes; i++)
        if (llabs(remote->steps[i]) == remote->size)
            nearest = i;
    int64_t kept = sl_min(NEIGHBOURS, layout->lengths[nearest]);
    room /= kept;
    for (int i = 0; i < layout->axes; i++) {
        room *= i == nearest ? kept : 1;
        extents[i] = sl_min(room, layout->lengths[i]);
        room /= extents[i];
    }
}

/* A chunk crosses the link packed, in the host's order and type. Unless it lies so on the device
 * already, a kernel rearranges it there, which is faster than the host could. */
static bool move_chunk(sl_task *task, const sl_layout *chunk) {
    bool reads = chunk->to.host != NULL;
    const sl_side *remote = reads ? &chunk->from : &chunk->to;
    if (remote->memory && !chunk->widen && sl_side_is_packed(chunk, remote))
        return sl_transfer_chunk(task->device, chunk, task->error);
    sl_side packed = sl_side_packed(chunk, reads ? chunk->to.size : chunk->from.size);
    packed.memory = task->mover->chunk.memory;
    sl_layout first = *chunk, second = *chunk;
    first.to = second.from = packed;
    return reads ? sl_task_rearrange(task, &first) &&
                       sl_transfer_chunk(task->device, &second, task->error)
                 : sl_transfer_chunk(task->device, &first, task->error) &&
                       sl_task_rearrange(task, &second);
}

static bool move_in_chunks(sl_task *task, const sl_layout *layout) {
    bool reads = layout->to.host != NULL;
    const sl_side *local = reads ? &layout->to : &layout->from;
    int64_t bytes = sl_chunk_bytes(task->device), extents[SL_MOST_AXES];
    choose_chunk(layout, reads ? &layout->from : &layout->to, bytes / local->size, extents);
    int64_t count = sl_layout_boxes(layout, extents);
    bool ok = sl_buffer_reserve(task->device, &task->mover->chunk, bytes, false, task->error) &&
              sl_begin_chunks(task->device, count, task->waits, task->event, task->error);
    task->enqueued |= ok;
    for (int64_t i = 0; ok && i < count; i++) {
        sl_layout chunk = sl_layout_box(layout, extents, i);
        ok = move_chunk(task, &chunk);
    }
    return ok;
}

bool sl_task_move(sl_task *task, const sl_tensor *from, const sl_tensor *to) {
    if (to->elements == 0)
        return true;
    sl_layout layout = sl_layout_of(from, to);
    sl_layout_simplify(&layout, layout.from.host ? &layout.from : &layout.to);
    bool agree = from && (from->memory || to->memory) && !layout.widen &&
                 sl_side_is_packed(&layout, &layout.from) && sl_side_is_packed(&layout, &layout.to);
    if (!layout.from.host && !layout.to.host) {
        /* A CPU's driver copies on one thread. */
        if (!agree || !task->device->is_gpu)
            return sl_task_rearrange(task, &layout);
        task->enqueued = true;
        return sl_copy_within_device(task->device, &layout, task->error);
    }
    if (task->device->shares_host_memory) {
        if (!agree || to->elements * to->element_bytes > DRIVER_BYTES)
            return sl_task_rearrange(task, &layout);
        /* So that a later, longer tensor compiles nothing. */
        if (!sl_task_prepare(task, &layout))
            return false;
    }
    if (!agree || !sl_can_transfer_directly(task->device, task->waits))
        return move_in_chunks(task, &layout);
    task->enqueued = true;
    return sl_transfer_directly(task->device, &layout, task->error);
}

static bool move_within_call(shardloss_context *context, const sl_tensor *from, const sl_tensor *to,
                             bool waits, sl_error *error) {
    sl_task task;
    sl_error own = {0}; /* the call's may hold an earlier failure */
    if (sl_task_begin(&task, context, waits, &own))
        sl_task_move(&task, from, to);
    return sl_task_end(&task, NULL) == SHARDLOSS_OK ||
           sl_fail(error, own.status, "%s", own.message);
}

bool sl_copy(shardloss_context *context, const sl_tensor *from, const sl_tensor *to,
             sl_error *error) {
    return move_within_call(context, from, to, true, error);
}

bool sl_enqueue_copy(shardloss_context *context, const sl_tensor *from, const sl_tensor *to,
                     sl_error *error) {
    if (to->elements == 0)
        return true;
    sl_task task;
    sl_layout layout = sl_layout_of(from, to);
    return sl_task_begin_launches(&task, context, error) && sl_task_rearrange(&task, &layout);
}
