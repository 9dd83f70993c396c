/* How work is cut for kernels/cpu/. A job's `team` is the rows of a panel. */
#include <stdlib.h>

#include "kernels/embedded.h"
#include "src/loss/walker.h"

enum {
    /* With fewer, a vector across rows is mostly empty. */
    FEWEST_ROWS_ACROSS = 8,
    /* With fewer, the work on each row outweighs a gather. */
    FEWEST_CLASSES_ALONG = 64,
    /* A wider panel reads longer runs, and holds more of the cache between scan and emit. */
    PANEL_ROWS = 256,
    /* Vectors that one work-item sums into one record; more would cost accuracy. */
    MOST_STEPS = 1 << 17,
    FEWEST_STEPS = 1 << 11,
    MOST_KEPT_BYTES = 8 << 20, /* of powers, for all threads */
    /* A launch on several threads costs about as much as this many logits. */
    WORTH_A_THREAD = 1 << 15
};

static const char *const walk_sources[] = {SL_TERM_SOURCES(vector_cl, power_h, storage_cl),
                                           pairs_cl,
                                           unit_cl,
                                           strips_cl,
                                           entries_cl,
                                           scan_cl,
                                           emit_cl,
                                           walk_cl,
                                           NULL};
static const char *const select_sources[] = {SL_TERM_SOURCES(vector_cl, power_h, storage_cl),
                                             pairs_cl, unit_cl, select_cl, NULL};
static const sl_program walk_program = {"walk", walk_sources, sizeof(job), WALKER_BUFFERS};
static const sl_program select_program = {"select_top", select_sources, sizeof(job),
                                          WALKER_BUFFERS};

static int64_t units_of(const sl_walk *walk, int64_t rows) {
    const job *j = &walk->job;
    return sl_divide_up(rows, sl_max(1, sl_min(j->team, j->row_shape[0])));
}

/* Each thread has room for a row's powers, and for their blocks' maxima. A streamed output is bound
 * by memory, and gains nothing. */
static void keep_powers(sl_walk *walk) {
    job *j = &walk->job;
    int64_t reals = j->width + j->width / 1024 + 32;
    int64_t bytes = sl_round_up(reals * sl_max(4, walk->element_bytes), 128);
    bool keeps = walk->may_fuse && j->stream != STREAM_ALL &&
                 bytes * walk->device->most_threads <= MOST_KEPT_BYTES;
    j->scratch_stride = keeps ? bytes : 0;
    walk->scratch_bytes = j->scratch_stride * walk->device->most_threads;
}

static void fit(sl_walk *walk) {
    job *j = &walk->job;
    const job_view *logits = &j->views[VIEW_LOGITS];
    bool rows_are_nearer = llabs(logits->class_stride) > 1 &&
                           llabs(logits->row_strides[0]) < llabs(logits->class_stride);
    bool has_rows = j->row_shape[0] >= FEWEST_ROWS_ACROSS;
    bool fits_a_strip = logits->class_stride == 1 && j->width <= STRIP_CLASSES;
    walk->across =
        j->width < FEWEST_CLASSES_ALONG || (has_rows && (rows_are_nearer || fits_a_strip));
    j->team = !walk->across ? 1 : rows_are_nearer ? PANEL_ROWS : walk->element_bytes == 8 ? 8 : 16;

    /* Few long rows are split, so that every thread has work. */
    int64_t threads = walk->device->threads, step = walk->across ? 1 : 8;
    int64_t wanted = threads > 1 ? 4 * threads : 1, units = units_of(walk, sl_max(1, j->rows));
    int64_t parts = units >= wanted ? 1 : sl_round_up(sl_divide_up(wanted, units), threads);
    parts = sl_max(1, sl_min(sl_min(parts, walk->most_parts), j->width / (step * FEWEST_STEPS)));
    int64_t length = sl_min(sl_divide_up(sl_max(1, j->width), parts), step * MOST_STEPS);
    j->part_length = sl_round_up(length, step * 16);
    j->parts = sl_max(1, sl_divide_up(j->width, j->part_length));
    keep_powers(walk);
}

static int64_t groups(const sl_walk *walk, int64_t rows) {
    return sl_min(units_of(walk, rows) * walk->job.parts, rows * walk->job.width / WORTH_A_THREAD);
}

const sl_walker sl_cpu_walker = {&walk_program,   &walk_program, &walk_program,
                                 &select_program, fit,           groups};
