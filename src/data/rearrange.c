/* Launching the kernels that copy from one layout to another. */
#include <stdio.h>

#include "kernels/embedded.h"
#include "src/data/task.h"

enum {
    /* Less than this is not worth waking another thread for. */
    THREAD_BYTES = 128 << 10,
    /* Streaming stores save reading each line first, and leave nothing in cache for the next
     * kernel. A short run has too many lines that it only partly fills. */
    STREAMING_BYTES = 12 << 20,
    STREAMING_RUN_BYTES = 256,
    /* A cpu block's runs in the target. Longer ones leave shorter runs in the source. */
    BLOCK_RUN_BYTES = 2048,
    /* The rest of the scratch memory holds a strip. */
    BLOCK_BYTES = SCRATCH_BYTES - (40 << 10)
};

static const sl_program copy_program = {
    "copy", (const char *const[]){data_h, pieces_cl, cpu_runs_cl, gpu_runs_cl, copy_cl, NULL},
    sizeof(copy_job), 2};
static const sl_program transpose_program = {
    "transpose",
    (const char *const[]){data_h, pieces_cl, cpu_runs_cl, gpu_runs_cl, transpose_cl, NULL},
    sizeof(copy_job), 3};

bool sl_streams(int64_t bytes, int64_t run_bytes) {
    return bytes >= STREAMING_BYTES && run_bytes >= STREAMING_RUN_BYTES;
}

bool sl_task_reserve_scratch(sl_task *task) {
    size_t bytes = (size_t)task->device->most_threads * SCRATCH_BYTES;
    return task->device->gpu_shape ||
           sl_buffer_reserve(task->device, &task->mover->scratch, bytes, false, task->error);
}

int64_t sl_share_runs(const sl_device *device, runs_job *work, int64_t bytes) {
    int64_t size = work->widen ? 4 : work->size;
    work->streaming = sl_streams(bytes, work->width * size);
    if (!device->gpu_shape)
        return bytes / THREAD_BYTES;
    int64_t in_vector = 16 / size, lanes = 1;
    for (; lanes < device->group && lanes * in_vector < work->width; lanes *= 2)
        work->lane_bits++;
    work->piece = lanes * in_vector * device->unroll;
    return sl_divide_up(work->rows * sl_divide_up(work->width, work->piece), device->group / lanes);
}

/* A complex element may straddle the boundary that an integer of its size would keep. */
static bool is_aligned(const sl_side *side) {
    return sl_side_place(side).offset % side->size == 0;
}

/* Orders the axes for a kernel, and says whether that is the transposition. */
static bool arrange(sl_layout *layout) {
    sl_side *from = &layout->from, *to = &layout->to;
    sl_layout_simplify(layout, to);
    if (!from->memory && !from->host)
        from->steps[0] = from->size;
    if (from->steps[0] == from->size || to->steps[0] != to->size || from->size > 8 ||
        !is_aligned(from) || !is_aligned(to))
        return false;
    for (int i = 1; i < layout->axes; i++)
        if (from->steps[i] == from->size) {
            sl_layout_swap(layout, 1, i);
            return true;
        }
    return false;
}

static bool find_kernel(sl_task *task, sl_layout *layout, bool *transposes, sl_kernel **kernel) {
    char options[32] = "";
    *transposes = arrange(layout);
    if (*transposes)
        (void)snprintf(options, sizeof options, "-DSIZE=%d", (int)layout->from.size);
    return sl_kernel_get(task->device, *transposes ? &transpose_program : &copy_program, options,
                         kernel, task->error) &&
           (!*transposes || sl_task_reserve_scratch(task));
}

static copy_job job_for(const sl_layout *box) {
    copy_job work = {
        .runs = {.width = box->lengths[0], .size = box->from.size, .widen = box->widen},
        .from_offset = sl_side_place(&box->from).offset,
        .to_offset = sl_side_place(&box->to).offset};
    work.runs.rows = sl_layout_elements(box) / work.runs.width;
    for (int i = 0; i < COPY_AXES; i++) {
        work.lengths[i] = i < box->axes ? box->lengths[i] : 1;
        work.from_steps[i] = box->from.steps[i];
        work.to_steps[i] = box->to.steps[i];
    }
    return work;
}

static void cut_blocks(const sl_device *device, copy_job *work, int64_t bytes) {
    work->block[0] = work->block[1] = GPU_BLOCK;
    if (!device->gpu_shape) {
        work->block[0] = sl_min(work->lengths[0], BLOCK_RUN_BYTES / work->runs.size);
        int64_t line = work->block[0] * work->runs.size;
        bool is_one_run =
            work->to_steps[1] == work->block[0] * work->to_steps[0] && line <= JOINED_BYTES;
        line += is_one_run ? 0 : BLOCK_GAP;
        work->block[1] = BLOCK_BYTES / line / BLOCK_LINES * BLOCK_LINES;
        work->runs.streaming =
            sl_streams(bytes, is_one_run ? BLOCK_BYTES : work->block[0] * work->to_steps[0]);
    }
    work->blocks = work->runs.rows / work->lengths[1] *
                   sl_divide_up(work->lengths[0], work->block[0]) *
                   sl_divide_up(work->lengths[1], work->block[1]);
}

static bool launch(sl_task *task, const sl_kernel *kernel, bool transposes, const sl_layout *box) {
    sl_device *device = task->device;
    copy_job work = job_for(box);
    int64_t bytes = sl_layout_elements(box) * box->to.size;
    int64_t groups = sl_share_runs(device, &work.runs, bytes);
    if (transposes) {
        cut_blocks(device, &work, bytes);
        groups = device->gpu_shape ? work.blocks : sl_min(groups, device->threads);
    }
    sl_memory buffers[] = {box->from.memory, box->to.memory, task->mover->scratch.memory};
    task->enqueued = true;
    return sl_kernel_launch(device, kernel, &work, buffers, groups, task->error);
}

bool sl_task_prepare(sl_task *task, const sl_layout *layout) {
    sl_layout arranged = *layout;
    sl_kernel *kernel = NULL;
    bool transposes = false;
    return find_kernel(task, &arranged, &transposes, &kernel);
}

/* Axes beyond a kernel's take a launch for each of their positions. */
bool sl_task_rearrange(sl_task *task, const sl_layout *layout) {
    sl_layout arranged = *layout;
    sl_kernel *kernel = NULL;
    bool transposes = false, ok = find_kernel(task, &arranged, &transposes, &kernel);
    int64_t extents[SL_MOST_AXES];
    for (int i = 0; i < arranged.axes; i++)
        extents[i] = i < COPY_AXES ? arranged.lengths[i] : 1;
    for (int64_t i = 0, count = sl_layout_boxes(&arranged, extents); ok && i < count; i++) {
        sl_layout box = sl_layout_box(&arranged, extents, i);
        ok = launch(task, kernel, transposes, &box);
    }
    return ok;
}
