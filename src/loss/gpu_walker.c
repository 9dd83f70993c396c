/* How work is cut for kernels/gpu/. A job's `team` is the members that share a part of a row. */
#include <stdlib.h>

#include "kernels/embedded.h"
#include "src/loss/walker.h"

enum {
    VECTOR_BYTES = 16,
    /* Neighbours whose accesses a GPU joins. */
    WARP = 32,
    /* Groups that keep a compute unit busy. */
    RESIDENT_GROUPS = 2,
    /* Batches for each member. The first makes the work on a row small beside that on its classes;
     * a part is no shorter than the second. */
    AMPLE_BATCHES = 8,
    FEWEST_BATCHES = 4,
    /* That one member sums into one record; more would cost accuracy. */
    MOST_MEMBER_CLASSES = 1 << 19
};

static const char *const walk_sources[] = {SL_TERM_SOURCES(scalar_h),
                                           packs_cl,
                                           teams_cl,
                                           seats_cl,
                                           gpu_scan_cl,
                                           gpu_emit_cl,
                                           gpu_walk_cl,
                                           NULL};
static const char *const select_sources[] = {SL_TERM_SOURCES(scalar_h), packs_cl, teams_cl,
                                             gpu_select_cl, NULL};
static const sl_program scan_program = {"scan", walk_sources, sizeof(job), WALKER_BUFFERS};
static const sl_program emit_program = {"emit", walk_sources, sizeof(job), WALKER_BUFFERS};
static const sl_program both_program = {"scan_and_emit", walk_sources, sizeof(job), WALKER_BUFFERS};
static const sl_program select_program = {"select_best", select_sources, sizeof(job),
                                          WALKER_BUFFERS};

static int64_t power_of_two_up(int64_t value) {
    int64_t power = 1;
    while (power < value)
        power *= 2;
    return power;
}

/* A small group has small warps, so that it too has every arrangement of teams. */
static int64_t warp_of(const sl_device *device) {
    return sl_max(1, sl_min(WARP, device->group / 4));
}

/* The classes that a member loads at a time. */
static int64_t batch_of(const sl_walk *walk) {
    return walk->device->unroll * (walk->across ? 2 : VECTOR_BYTES / walk->element_bytes);
}

/* The team whose members read neighbouring memory and have ample work, or a larger one if the
 * device would have too few members otherwise. */
static int64_t choose_team(const sl_walk *walk) {
    const job *j = &walk->job;
    const job_view *logits = &j->views[VIEW_LOGITS];
    const int64_t group = walk->device->group, warp = warp_of(walk->device);
    const int64_t batches = sl_divide_up(j->width, batch_of(walk));
    int64_t team = sl_max(sl_min(warp, batches), sl_divide_up(batches, AMPLE_BATCHES));
    int64_t largest = group;
    if (walk->across) {
        int64_t run = llabs(logits->class_stride) / sl_max(1, llabs(logits->row_strides[0]));
        largest = group / power_of_two_up(sl_min(warp, sl_min(run, j->rows)));
        team = run < warp ? largest : sl_divide_up(batches, AMPLE_BATCHES);
    }
    team = power_of_two_up(sl_min(team, largest));
    const int64_t resident = group * RESIDENT_GROUPS * walk->device->threads;
    while (team < largest && 2 * team <= batches && j->rows * team < resident)
        team *= 2;
    return team;
}

static int64_t groups_of_a_part(const sl_walk *walk, int64_t rows) {
    return sl_divide_up(rows, walk->device->group / walk->job.team);
}

static void fit(sl_walk *walk) {
    job *j = &walk->job;
    const job_view *logits = &j->views[VIEW_LOGITS];
    walk->across = llabs(logits->class_stride) > 1 &&
                   llabs(logits->row_strides[0]) < llabs(logits->class_stride);
    j->team = choose_team(walk);

    /* Few long rows are split, so that every compute unit has work. */
    const int64_t units = walk->device->threads, step = j->team * batch_of(walk);
    int64_t groups = groups_of_a_part(walk, sl_max(1, j->rows));
    int64_t parts = groups >= units ? 1 : sl_divide_up(RESIDENT_GROUPS * units, groups);
    parts = sl_max(1, sl_min(sl_min(parts, walk->most_parts), j->width / (FEWEST_BATCHES * step)));
    int64_t length = sl_divide_up(sl_max(1, j->width), parts);
    j->part_length = sl_round_up(sl_min(length, j->team * MOST_MEMBER_CLASSES), step);
    j->parts = sl_max(1, sl_divide_up(j->width, j->part_length));
}

/* Emit finds a long row in the cache only if few others were scanned meanwhile. So a fused launch
 * has one group for each compute unit, unless more would fit or even those are far from it. */
static bool keeps_to_cache(const sl_walk *walk) {
    const sl_device *device = walk->device;
    const job *j = &walk->job;
    int64_t inputs = walk->features & FEATURE_OTHER ? 2 : 1;
    int64_t bytes = j->width * walk->element_bytes * inputs * device->threads;
    return j->phases == (PHASE_SCAN | PHASE_EMIT) && j->team == device->group &&
           RESIDENT_GROUPS * bytes > device->cache_bytes && bytes <= 2 * device->cache_bytes;
}

static int64_t groups(const sl_walk *walk, int64_t rows) {
    int64_t rounds = groups_of_a_part(walk, rows) * walk->job.parts;
    return keeps_to_cache(walk) ? sl_min(rounds, walk->device->threads) : rounds;
}

const sl_walker sl_gpu_walker = {&scan_program,   &emit_program, &both_program,
                                 &select_program, fit,           groups};
