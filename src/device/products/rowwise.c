/* Runs the jobs of kernels/training/: as kernels, or as C on the host's threads. */

/* GCC would copy a run of f32 with a string instruction, which is slow for so few bytes. */
#ifndef __clang__
#pragma GCC optimize("no-tree-loop-distribute-patterns")
#endif

#include "kernels/embedded.h"
#include "kernels/portable.h"
#include "src/device/products/algebra.h"

#include "kernels/training/matrix_runs.h"

enum {
    WORTH_A_WORKER = 1 << 17, /* elements that repay the start of a thread */
    CACHE_LINE = 64,
    ROWS_AHEAD = 8,
    MOST_BUFFERS = CONVERT_MATRICES + 1
};

static const char *const sources[] = {matrix_jobs_h, matrix_runs_h, matrix_cl, NULL};
static const sl_program convert = {"convert", sources, sizeof(convert_job), CONVERT_MATRICES + 1};
static const sl_program adamw = {"adamw", sources, sizeof(adamw_job), ADAMW_MATRICES + 1};
static const sl_program measure = {"measure", sources, sizeof(measure_job), MEASURE_MATRICES};
static const sl_program pick_live_rows = {"pick_live_rows", sources, sizeof(live_job), 1};
static const sl_program fill_words = {"fill_words", sources, sizeof(fill_job), 1};

typedef struct launch {
    const sl_program *program;
    const void *job;
    int64_t rows, columns;
    sl_memory buffers[MOST_BUFFERS];
    const matrix_view *views; /* the job's, like the next */
    const row_map *map;
} launch;

/* The processor cannot guess which row is picked next. */
INLINE void prefetch_row(const launch *l, int64_t row, int64_t column) {
    long position;
    if (row >= l->rows || !find_row(l->map, NULL, row, &position))
        return;
    for (const matrix_view *view = l->views; view < l->views + l->program->buffers - 1; view++) {
        if (!view->is_mapped)
            continue;
        const uchar *first = run_at(*view, NULL, row, column, position).data;
        int64_t bytes = run_length(l->columns, column) * sl_matrix_element_bytes((int)view->type);
        for (int64_t at = 0; at < bytes; at += CACHE_LINE)
            __builtin_prefetch(first + at, 0, 2);
    }
}

/* Each worker takes a stretch of the runs. On the host a view's offset is its address. */
SL_FOR_EACH_PROCESSOR static void run_on_host(const sl_algebra *algebra, const void *task,
                                              int worker, int workers) {
    (void)algebra;
    static uchar *const no_buffers[MOST_BUFFERS];
    const launch *l = task;
    int64_t across = l->program == &measure ? 1 : sl_divide_up(l->columns, RUN), first, count;
    shardloss_even_shard(l->rows * across, worker, workers, &first, &count);
    for (int64_t row = first / across, run = first % across; count > 0; count--) {
        if (l->map && l->map->has_picks)
            prefetch_row(l, row + ROWS_AHEAD, run * RUN);
        if (l->program == &convert)
            convert_run(l->job, no_buffers, row, run * RUN);
        else if (l->program == &adamw)
            adamw_run(l->job, no_buffers, row, run * RUN);
        else
            finish_measure(l->job, no_buffers, row, dot_part(l->job, no_buffers, row, 0));
        run = run + 1 < across ? run + 1 : 0;
        row += run == 0;
    }
}

static void enqueue(const sl_algebra *algebra, const launch *l) {
    enum { GPU_RUN = 4 };
    sl_device *device = algebra->device;
    int64_t groups = l->rows * sl_divide_up(l->columns, GPU_RUN * device->group);
    sl_kernel *kernel;
    if (groups > 0 && !sl_algebra_failed(algebra) &&
        sl_kernel_get(device, l->program, "", &kernel, algebra->error))
        sl_kernel_launch(device, kernel, l->job, l->buffers, groups, algebra->error);
}

static void run(const sl_algebra *algebra, const launch *l) {
    int64_t elements = l->rows * l->columns;
    if (!algebra->on_host)
        enqueue(algebra, l);
    else if (elements > 0)
        sl_run_workers(algebra, sl_workers_for(algebra, elements, WORTH_A_WORKER), run_on_host, l);
}

/* Fills in the job's views and map, and the launch's buffers. */
static void describe(launch *l, const sl_matrix *matrices, int count, matrix_view *views,
                     row_map *map) {
    l->views = views;
    l->map = map;
    for (int i = 0; i < count; i++) {
        const sl_matrix *m = &matrices[i];
        views[i] =
            (matrix_view){m->type, m->place.offset, m->row_stride, m->column_stride, !!m->map};
        l->buffers[i] = m->place.memory;
        if (m->map && map) {
            *map = m->map->rows;
            map->first = m->first;
            l->buffers[count] = m->map->picks;
        }
    }
}

void sl_convert(const sl_algebra *algebra, sl_conversion c) {
    c.row_factors.column_stride = 0;
    c.column_factors = sl_transposed(c.column_factors);
    c.column_factors.row_stride = 0;
    const sl_matrix matrices[] = {c.from, c.row_factors, c.column_factors, c.plus, c.to, c.rest};
    convert_job job = {.rows = c.to.rows, .columns = c.to.columns, .fill = c.fill};
    launch l = {&convert, &job, job.rows, job.columns, {0}, NULL, NULL};
    describe(&l, matrices, CONVERT_MATRICES, job.views, &job.map);
    run(algebra, &l);
}

void sl_radial_multiples(const sl_algebra *algebra, sl_matrix vectors, sl_matrix gradient,
                         sl_matrix factors, sl_matrix multiples) {
    const sl_matrix matrices[] = {vectors, gradient, factors, multiples};
    measure_job job = {.rows = vectors.rows, .columns = vectors.columns};
    launch l = {&measure, &job, job.rows, job.columns, {0}, NULL, NULL};
    describe(&l, matrices, MEASURE_MATRICES, job.views, NULL);
    run(algebra, &l);
}

void sl_unit_factors(const sl_algebra *algebra, sl_matrix vectors, sl_matrix factors) {
    sl_radial_multiples(algebra, vectors, (sl_matrix){0}, factors, (sl_matrix){0});
}

void sl_adamw(const sl_algebra *algebra, adamw_factors factors,
              const sl_matrix matrices[ADAMW_MATRICES]) {
    const sl_matrix *gradient = &matrices[ADAMW_GRADIENT];
    adamw_job job = {.rows = gradient->rows, .columns = gradient->columns, .factors = factors};
    launch l = {&adamw, &job, job.rows, job.columns, {0}, NULL, NULL};
    describe(&l, matrices, ADAMW_MATRICES, job.views, &job.map);
    run(algebra, &l);
}

void sl_enqueue_live_rows(const sl_algebra *algebra, sl_memory workspace, live_job job) {
    enqueue(algebra, &(launch){&pick_live_rows, &job, 1, job.rows, {workspace}, NULL, NULL});
}

void sl_enqueue_fill(const sl_algebra *algebra, sl_place place, int64_t count, int64_t word) {
    fill_job job = {count, place.offset, word};
    enqueue(algebra, &(launch){&fill_words, &job, 1, count, {place.memory}, NULL, NULL});
}
