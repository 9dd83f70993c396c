/* Multiplexing and its gradient: one launch for every HEADS heads, however many rows there are. */
#include "kernels/embedded.h"
#include "src/data/routing.h"

/* Rows of a device's index that one work-item checks. */
enum { GPU_CHOICES = 4, CPU_CHOICES = 32768 };

enum { MIRROR_BYTES = 1 << 30, MIRROR_ALIGNMENT = 128 }; /* at most, for all tensors together */

/* The cpu shape batches rows up to this length, in batches that stay in the nearest cache. */
enum { SHORT_ROW_BYTES = 2048, BATCH_BYTES = 8192 };

static const char *const sources[] = {data_h,      pieces_cl,    cpu_runs_cl,
                                      gpu_runs_cl, multiplex_cl, NULL};
static const sl_program choose_program = {"choose", sources, sizeof(choose_job), 2};
static const sl_program multiplex_program = {"multiplex", sources, sizeof(multiplex_job),
                                             3 + HEADS};

static table_start *table_of(const shardloss_event *event) {
    return event->table.host.data;
}

static head_place *places_of(const sl_routing *r) {
    return (head_place *)(table_of(r->task.event) + 1);
}

static int *choices_of(const sl_routing *r) {
    return (int *)(places_of(r) + r->count);
}

static size_t table_bytes(const sl_routing *r, int64_t rows) {
    return sizeof(table_start) + r->count * sizeof(head_place) + rows * sizeof(int);
}

static bool check_table(const table_start *table, sl_error *error) {
    return table->bad_row == NO_BAD_ROW ||
           sl_invalid(error, "index: the value in row %d is outside [0, %d)", table->bad_row,
                      table->heads);
}

static void inspect(shardloss_event *event) {
    check_table(table_of(event), &event->error);
}

static inline int64_t index_at(const char *first, int64_t row, int64_t size, int64_t stride) {
    return size == 4 ? ((const int32_t *)first)[row * stride]
                     : ((const int64_t *)first)[row * stride];
}

/* Negative if any value is out of range. With no branch, the loop vectorises for a packed index. */
static inline __attribute__((always_inline)) int64_t copy_index(const sl_routing *r, int64_t size,
                                                                int64_t stride) {
    const char *first = r->index.host;
    int64_t rows = r->rows, signs = 0;
    uint64_t last = r->count - 1;
    int *choices = choices_of(r);
#pragma omp simd reduction(| : signs)
    for (int64_t row = 0; row < rows; row++) {
        int64_t head = index_at(first, row, size, stride);
        signs |= head | (int64_t)(last - (uint64_t)head);
        choices[row] = (int)head;
    }
    return signs;
}

static bool choose_on_host(sl_routing *r) {
    table_start *table = table_of(r->task.event);
    int64_t size = r->index.element_bytes, stride = r->index.strides[0];
    int64_t signs = stride != 1 ? copy_index(r, size, stride)
                    : size == 4 ? copy_index(r, 4, 1)
                                : copy_index(r, 8, 1);
    for (int row = 0; signs < 0 && table->bad_row == NO_BAD_ROW; row++)
        if ((uint64_t)index_at(r->index.host, row, size, stride) >= (uint64_t)r->count)
            table->bad_row = row;
    return check_table(table, r->task.error);
}

static bool start_table(sl_routing *r) {
    shardloss_event *event = r->task.event;
    if (!sl_buffer_reserve_idle(r->task.device, &event->table, table_bytes(r, r->rows), true,
                                r->task.error))
        return false;
    *table_of(event) = (table_start){.bad_row = NO_BAD_ROW, .heads = r->count};
    return r->index.memory || choose_on_host(r);
}

/* The kernel takes rows whose elements are evenly spaced. */
static bool find_step(const sl_tensor *tensor, int64_t *step) {
    int64_t elements = 1, stride = 1;
    for (int i = tensor->axes - 1; i > 0; elements *= tensor->shape[i--])
        if (elements == 1 && tensor->shape[i] > 1)
            stride = tensor->strides[i];
        else if (tensor->shape[i] > 1 && tensor->strides[i] != (__int128)stride * elements)
            return false;
    *step = stride * tensor->element_bytes;
    return true;
}

static void place(const sl_device *device, sl_head *head) {
    const sl_tensor *tensor = &head->tensor;
    int64_t size = tensor->element_bytes, row_step = tensor->strides[0] * size;
    head->memory = tensor->memory;
    head->place = (head_place){sl_tensor_place(tensor).offset, row_step, size, row_step};
    head->mirrored =
        tensor->elements && (!find_step(tensor, &head->place.step) || !sl_in_reach(device, tensor));
}

static bool place_mirrors(sl_routing *r, int64_t count) {
    sl_device *device = r->task.device;
    sl_buffer *mirrors = &r->task.mover->mirrors;
    /* A row above the limit is refused, so its size need not be exact there. */
    int64_t size = r->merged->tensor.element_bytes;
    int64_t row_bytes = sl_min(r->width, INT64_C(1) << 44) * size;
    int64_t room = sl_min(MIRROR_BYTES, (int64_t)device->buffer_limit) / count - MIRROR_ALIGNMENT;
    r->slab_rows = sl_max(1, sl_min(r->rows, room / row_bytes));
    int64_t bytes = sl_round_up(r->slab_rows * row_bytes, MIRROR_ALIGNMENT), offset = 0;
    if (!sl_buffer_reserve(device, mirrors, count * bytes, false, r->task.error))
        return false;
    for (sl_head *head = r->heads; head <= r->merged; head++)
        if (head->mirrored) {
            head->memory = mirrors->memory;
            head->place = (head_place){offset, row_bytes, size, 0};
            offset += bytes;
        }
    return true;
}

static bool place_all(sl_routing *r) {
    int64_t mirrored = 0;
    for (sl_head *head = r->heads; head <= r->merged; head++) {
        place(r->task.device, head);
        mirrored += head->mirrored;
    }
    r->slab_rows = r->rows;
    if (mirrored && !place_mirrors(r, mirrored))
        return false;
    for (int i = 0; i < r->count; i++)
        places_of(r)[i] = r->heads[i].place;
    return true;
}

/* While the index is unchecked, an output's mirror starts with what the output holds, so that a
 * bad index changes nothing. */
static bool move_mirrors(sl_routing *r, int64_t first_row, int64_t rows, bool returning) {
    bool ok = true;
    for (sl_head *head = r->heads; ok && head <= r->merged; head++) {
        bool is_output = (head == r->merged) != r->backward;
        if (!head->mirrored)
            continue;
        sl_tensor slab = sl_tensor_rows(&head->tensor, first_row, rows);
        sl_tensor mirror = sl_tensor_packed_at(&slab, (sl_place){head->memory, head->place.offset});
        if (returning && is_output)
            ok = sl_task_move(&r->task, &mirror, &slab);
        else if (!returning && (!is_output || r->index.memory))
            ok = sl_task_move(&r->task, &slab, &mirror);
    }
    return ok;
}

/* Sends the table, and has the device fill in and check its own index. */
static bool send_table(sl_routing *r, const sl_kernel *choose) {
    sl_task *task = &r->task;
    sl_device *device = task->device;
    sl_buffer *table = &task->event->table;
    task->enqueued = true;
    if (!sl_buffer_push(device, table, 0, table_bytes(r, choose ? 0 : r->rows), task->error))
        return false;
    if (!choose)
        return true;
    int64_t size = r->index.element_bytes;
    choose_job work = {r->rows, r->index.offset, r->index.strides[0] * size, size};
    int64_t groups = r->rows / (device->gpu_shape ? GPU_CHOICES * device->group : CPU_CHOICES);
    task->event->inspect = inspect;
    return sl_kernel_launch(device, choose, &work, (sl_memory[]){table->memory, r->index.memory},
                            groups, task->error) &&
           sl_buffer_pull(device, table, 0, sizeof(int), task->error);
}

static int64_t batch_rows(const sl_routing *r, int first, int count) {
    int64_t size = r->merged->tensor.element_bytes, bytes = r->width * size;
    bool fits =
        !r->task.device->gpu_shape && bytes <= SHORT_ROW_BYTES && r->merged->place.step == size;
    for (const sl_head *head = &r->heads[first]; fits && head < &r->heads[first + count]; head++)
        fits = !head->tensor.elements ||
               (head->place.step == size && (!r->backward || head->place.row_step == bytes));
    return fits ? sl_min(BATCH_ROWS, BATCH_BYTES / bytes) : 0;
}

static bool launch(sl_routing *r, const sl_kernel *kernel, int64_t first_row, int64_t rows,
                   int first) {
    const sl_tensor *merged = &r->merged->tensor;
    multiplex_job work = {.runs = {rows, r->width, .size = merged->element_bytes},
                          .merged = r->merged->place,
                          .first = first,
                          .first_row = first_row,
                          .count = sl_min(HEADS, r->count - first),
                          .backward = r->backward};
    sl_memory buffers[3 + HEADS] = {r->task.event->table.memory, r->task.mover->scratch.memory,
                                    r->merged->memory};
    int64_t present = 0;
    for (int i = 0; i < work.count; i++) {
        buffers[3 + i] = r->heads[first + i].memory;
        present += r->heads[first + i].tensor.elements > 0;
    }
    if (present == 0)
        return true;
    int64_t bytes = rows * r->width * merged->element_bytes * (r->backward ? present : 1);
    int64_t groups = sl_share_runs(r->task.device, &work.runs, bytes);
    work.batch_rows = batch_rows(r, first, (int)work.count);
    if (work.batch_rows) {
        work.runs.streaming = sl_streams(bytes, BATCH_BYTES);
        groups = sl_min(groups, r->task.device->threads); /* each has its scratch memory */
    }
    return sl_kernel_launch(r->task.device, kernel, &work, buffers, groups, r->task.error);
}

static bool route_slab(sl_routing *r, const sl_kernel *kernel, int64_t first_row, int64_t rows) {
    bool ok = move_mirrors(r, first_row, rows, false);
    for (int first = 0; ok && first < r->count; first += HEADS)
        ok = launch(r, kernel, first_row, rows, first);
    return ok && move_mirrors(r, first_row, rows, true);
}

static void route(sl_routing *r) {
    sl_task *task = &r->task;
    sl_kernel *choose = NULL, *kernel = NULL;
    bool ok = start_table(r) && place_all(r) && sl_task_reserve_scratch(task) &&
              sl_kernel_get(task->device, &multiplex_program, "", &kernel, task->error) &&
              (!r->index.memory ||
               sl_kernel_get(task->device, &choose_program, "", &choose, task->error)) &&
              send_table(r, choose);
    for (int64_t row = 0; ok && row < r->rows; row += r->slab_rows)
        ok = route_slab(r, kernel, row, sl_min(r->slab_rows, r->rows - row));
}

shardloss_status shardloss_multiplex(shardloss_context *context, const DLTensor *const *inputs,
                                     int count, const DLTensor *index, DLTensor *output,
                                     shardloss_event **event) {
    sl_routing r = {.count = count};
    if (sl_task_begin_call(&r.task, context, event) && sl_routing_read(&r, inputs, output, index))
        route(&r);
    return sl_task_end(&r.task, event);
}

shardloss_status shardloss_multiplex_grad(shardloss_context *context, const DLTensor *upstream,
                                          const DLTensor *index, DLTensor *const *gradients,
                                          int count, shardloss_event **event) {
    sl_routing r = {.count = count, .backward = true};
    if (sl_task_begin_call(&r.task, context, event) &&
        sl_routing_read(&r, (const DLTensor *const *)gradients, upstream, index))
        route(&r);
    return sl_task_end(&r.task, event);
}
