#include "src/device/matrix.h"

#include <pthread.h>
#include <sys/mman.h>

#include "kernels/embedded.h"
#include "src/device/blas.h"

static const char *const sources[] = {job_h, training_h, convert_cl, NULL};
static const sl_program convert_program = {"convert", sources, sizeof(convert_job), 4};

bool sl_multiplier_open(sl_multiplier *multiplier, sl_device *device, sl_error *error) {
    if (multiplier->device)
        return true;
    multiplier->on_host = device->shares_host_memory && !device->gpu_shape;
    if (multiplier->on_host)
        sl_onednn_open(multiplier);
    else if (!sl_kernel_get(device, &convert_program, "", &multiplier->convert, error))
        return false;
    multiplier->device = device;
    return true;
}

void sl_multiplier_close(sl_multiplier *multiplier) {
    sl_clblast_close(multiplier);
    *multiplier = (sl_multiplier){0};
}

/* A product walks down many long rows at once, each on a page of its own. */
static void ask_for_huge_pages(const sl_scratch *scratch) {
    const size_t huge = 2 << 20, lead = -(uintptr_t)scratch->data % huge;
    if (scratch->bytes >= lead + huge)
        madvise((char *)scratch->data + lead, (scratch->bytes - lead) / huge * huge, MADV_HUGEPAGE);
}

bool sl_matrix_reserve(const sl_multiplier *multiplier, sl_buffer *buffer, bool mirrored,
                       sl_matrix *matrix, sl_error *error) {
    size_t bytes = matrix->rows * matrix->row_stride * sl_matrix_element_bytes(matrix->type);
    bool grows = bytes > buffer->host.bytes;
    if (multiplier->on_host
            ? !sl_scratch_reserve(&buffer->host, bytes, error)
            : !sl_buffer_reserve(multiplier->device, buffer, bytes, mirrored, error))
        return false;
    if (multiplier->on_host && grows)
        ask_for_huge_pages(&buffer->host);
    matrix->offset = 0;
    matrix->column_stride = 1;
    matrix->host = buffer->host.data;
    matrix->memory = buffer->memory;
    return true;
}

/* The stride of an axis of length 1 means nothing. */
static int64_t leading_of_rows(sl_matrix m) {
    if (m.columns > 1 && m.column_stride != 1)
        return 0;
    return m.rows == 1 ? m.columns : m.row_stride >= m.columns ? m.row_stride : 0;
}

sl_blas_layout sl_blas_layout_of(const sl_matrix *matrix) {
    int64_t leading = leading_of_rows(*matrix);
    return (sl_blas_layout){!leading, leading ? leading : leading_of_rows(sl_transposed(*matrix))};
}

bool sl_can_multiply(const sl_multiplier *multiplier, const sl_matrix *matrix) {
    /* CLBlast's kernels index with an int. */
    int64_t last = matrix->offset + (matrix->rows - 1) * matrix->row_stride +
                   (matrix->columns - 1) * matrix->column_stride;
    return sl_blas_layout_of(matrix).leading && (multiplier->on_host || last < INT32_MAX);
}

bool sl_multiply(sl_multiplier *multiplier, const sl_product *product, sl_error *error) {
    return multiplier->on_host ? sl_onednn_multiply(multiplier, product, error)
                               : sl_clblast_multiply(multiplier, product, error);
}

static matrix_view view_of(const sl_matrix *m) {
    return m ? (matrix_view){m->type, m->offset, m->row_stride, m->column_stride}
             : (matrix_view){.type = TYPE_ABSENT};
}

static sl_memory memory_of(const sl_matrix *matrix) {
    return matrix ? matrix->memory : NULL;
}

bool sl_convert(sl_multiplier *multiplier, sl_conversion c, sl_error *error) {
    if (multiplier->on_host) {
        sl_convert_on_host(c);
        return true;
    }
    convert_job j = {c.to->rows,      c.to->columns, view_of(c.from),
                     view_of(c.plus), view_of(c.to), view_of(c.lower_half)};
    const sl_memory buffers[] = {memory_of(c.from), memory_of(c.plus), memory_of(c.to),
                                 memory_of(c.lower_half)};
    int64_t groups = sl_divide_up(j.rows * j.columns, multiplier->device->group);
    return groups == 0 ||
           sl_kernel_launch(multiplier->device, multiplier->convert, &j, buffers, groups, error);
}

typedef struct worker {
    sl_work *work;
    const void *task;
    int number;
    bool has_thread;
    pthread_t thread;
    sl_error error;
} worker;

static void *run_worker(void *argument) {
    worker *w = argument;
    w->work(w->task, w->number, &w->error);
    return NULL;
}

/* Threads last for one task, which is milliseconds long. A pool that spun between tasks would take
 * the cores from the loss's kernel, which runs on PoCL's threads. */
bool sl_run_workers(sl_multiplier *multiplier, int workers, sl_work *work, const void *task,
                    sl_error *error) {
    worker all[workers];
    for (int i = 0; i < workers; i++) {
        all[i] = (worker){.work = work, .task = task, .number = i};
        all[i].has_thread = i > 0 && pthread_create(&all[i].thread, NULL, run_worker, &all[i]) == 0;
    }
    bool ok = true;
    for (worker *w = all; w < all + workers; w++) {
        if (w->has_thread)
            pthread_join(w->thread, NULL);
        else
            run_worker(w);
        if (w->error.status != SHARDLOSS_OK)
            ok = sl_fail(error, w->error.status, "%s", w->error.message);
    }
    return (multiplier->on_host || sl_device_finish(multiplier->device, error)) && ok;
}
