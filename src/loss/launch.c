#include "src/loss/launch.h"

#include <string.h>

#include "src/loss/check.h"
#include "src/loss/options.h"
#include "src/loss/plan.h"
#include "src/loss/reach.h"
#include "src/loss/shard.h"

sl_sets sl_whole_records(const sl_call *call, sl_tile tile) {
    return (sl_sets){.head = sl_small_place(call, SL_SAVED),
                     .records = SUMMARY_BYTES + tile.first_row * sl_real_size(call),
                     .line_stride = call->rows * sl_real_size(call),
                     .count = 1};
}

sl_sets sl_messages(const sl_call *call, sl_tile tile, int which) {
    int64_t line = tile.rows * sl_real_size(call);
    return (sl_sets){.head = sl_small_place(call, which),
                     .records = SUMMARY_BYTES,
                     .candidates = SUMMARY_BYTES + MOST_LINES * line,
                     .line_stride = line,
                     .count = which == SL_MESSAGES ? sl_ranks(call) : 1,
                     .stride = sl_message_bytes(call, tile.rows)};
}

static job_records records_in(sl_sets sets) {
    return (job_records){sets.head.offset + sets.records, sets.line_stride, sets.stride};
}

static job_int in_workspace(const sl_call *call, int64_t offset) {
    return offset == ABSENT ? ABSENT : sl_workspace_at(call, offset).offset;
}

static job_tables tables_from(const sl_call *call, int64_t row) {
    job_tables tables = call->workspace.tables;
    int64_t real = sl_real_size(call), entry = row * tables.entries;
    for (int i = 0; i < TABLES; i++)
        if (tables.rows[i] != ABSENT)
            tables.rows[i] = in_workspace(call, tables.rows[i] + row * real);
    tables.classes = in_workspace(call, tables.classes + entry * (int64_t)sizeof(int64_t));
    tables.masses = in_workspace(call, tables.masses + entry * real);
    tables.held = in_workspace(call, tables.held + entry * real);
    tables.class_weights = in_workspace(call, tables.class_weights);
    return tables;
}

static void launch(sl_call *call, int kernel, const void *work, const sl_memory *buffers,
                   int64_t groups) {
    if (!sl_failed(call))
        sl_kernel_launch(&call->context->device, call->kernels[kernel], work, buffers, groups,
                         call->error);
}

/* The row kernels */

/* Fills in the buffers that both kernels start with, and returns where the others go. */
static sl_memory *describe_batch(const sl_call *call, job_batch *batch, sl_memory *buffers) {
    *batch =
        (job_batch){.features = call->features,
                    .rows = call->rows,
                    .labels_a_row = call->labels_a_row,
                    .ignore_index = call->problem.ignore_index,
                    .vocabulary = call->vocabulary,
                    .label_share = sl_bits_of_wide(
                        call, sl_labels_are_target(call) ? 1 - sl_smoothing_of(call) : 0),
                    .z_loss = sl_bits_of_wide(call, call->problem.z_loss),
                    .is_mean = call->problem.reduction == SHARDLOSS_MEAN,
                    .rank = call->context->group.rank,
                    .ranks = sl_ranks(call),
                    .waits = call->waits,
                    .verdict = in_workspace(call, call->workspace.verdict),
                    .tallies = in_workspace(call, call->workspace.tallies),
                    .order = call->is_ordered ? in_workspace(call, call->workspace.order) : ABSENT};
    *buffers++ = call->workspace.base.memory;
    *buffers++ = call->waits ? NULL : call->memory->unchecked.memory;
    for (int i = 0; i < TARGET_LISTS; i++)
        batch->lists[i] = sl_list_of(call, i, buffers++);
    return buffers;
}

/* Several groups need a second launch to sum up their work. A thread of a CPU repays that only
 * with many rows. */
static int64_t row_groups(const sl_call *call, int64_t rows) {
    enum { BLOCKS_WORTH_A_THREAD = 8 };
    const sl_device *device = &call->context->device;
    if (device->gpu_shape)
        return blocks_of(rows);
    return sl_max(1, sl_min(device->threads, blocks_of(rows) / BLOCKS_WORTH_A_THREAD));
}

/* shardloss_check waits for this point, and not for the work behind it. */
static void mark_judged(sl_call *call) {
    if (call->waits || sl_failed(call))
        return;
    call->memory->awaits_check = true;
    sl_device_mark(&call->context->device, &call->memory->judged, call->error);
}

void sl_prepare(sl_call *call, bool heads_message) {
    bool from_saved = call->request.from_saved;
    sl_place message = sl_small_place(call, SL_MESSAGE), saved = sl_small_place(call, SL_SAVED);
    prepare_job j = {.statement = sl_statement_of(call),
                     .tables = tables_from(call, 0),
                     .start = call->start,
                     .count = call->count,
                     .of_loss = sl_bits_of_wide(call, call->upstream.loss),
                     .denominator = sl_bits_of_wide(call, call->problem.denominator),
                     .message = heads_message ? message.offset : ABSENT,
                     .saved = from_saved ? saved.offset : ABSENT,
                     .fills = 1,
                     .clears_unchecked = !call->waits && !call->memory->unchecked_is_clear};
    sl_memory buffers[SL_PREPARE_BUFFERS], *next = describe_batch(call, &j.batch, buffers);
    for (int i = 0; i < UPSTREAM_LISTS; i++)
        j.upstream[i] = sl_list_of(call, LIST_OF_ROW_LOSS + i, next++);
    *next++ = heads_message ? message.memory : NULL;
    *next = from_saved ? saved.memory : NULL;
    int64_t groups = row_groups(call, call->rows);
    if (groups > 1) {
        launch(call, SL_PREPARE, &j, buffers, groups);
        j.fills = 0;
    }
    j.batch.concludes = 1;
    launch(call, SL_PREPARE, &j, buffers, 1);
    call->memory->unchecked_is_clear |= !call->waits && !sl_failed(call);
    if (from_saved || sl_ranks(call) == 1)
        mark_judged(call);
}

static void finish_into(sl_call *call, sl_tile tile, int tasks, sl_sets from, sl_sets whole) {
    finish_job j = {.tasks = tasks,
                    .first_row = tile.first_row,
                    .rows = tile.rows,
                    .sets = from.count,
                    .heads = from.head.offset,
                    .from = records_in(from),
                    .whole = records_in(whole),
                    .saved = whole.head.offset,
                    .k = call->k,
                    .candidates = from.head.offset + from.candidates};
    memcpy(j.constants, call->walk.job.constants, sizeof j.constants);
    sl_memory buffers[SL_FINISH_BUFFERS], *next = describe_batch(call, &j.batch, buffers);
    for (int i = 0; i < RESULT_LISTS; i++)
        j.results[i] = sl_list_of(call, LIST_ROW_LOSS + i, next++);
    *next++ = from.head.memory;
    *next = whole.head.memory;
    int64_t groups = row_groups(call, tile.rows);
    if (groups > 1 || !(tasks & FINISH_REPORT)) {
        launch(call, SL_FINISH, &j, buffers, groups);
        j.tasks = 0;
    }
    j.batch.concludes = 1;
    if (tasks & FINISH_REPORT)
        launch(call, SL_FINISH, &j, buffers, 1);
}

void sl_finish(sl_call *call, sl_tile tile, int tasks, sl_sets from) {
    finish_into(call, tile, tasks, from, sl_whole_records(call, tile));
    if (tasks & FINISH_JUDGE)
        mark_judged(call);
}

bool sl_read_verdict(sl_call *call) {
    return !sl_failed(call) &&
           sl_device_read(&call->context->device, sl_workspace_at(call, call->workspace.verdict),
                          &call->verdict, sizeof call->verdict, call->error);
}

static double wide_of(const sl_call *call, job_int bits) {
    union {
        job_int bits;
        double wide;
        float narrow;
    } number = {bits};
    return call->context->device.has_f64 ? number.wide : number.narrow;
}

void sl_deliver_totals(sl_call *call) {
    shardloss_results *results = &call->results;
    results->loss = wide_of(call, call->verdict.loss);
    results->z_loss = wide_of(call, call->verdict.z_loss);
    results->sum = wide_of(call, call->verdict.sum);
    results->denominator = wide_of(call, call->verdict.denominator);
    results->count = call->verdict.count;
    results->correct = call->verdict.correct;
    if (call->request.results)
        sl_write_struct(call->request.results, results);
}

/* The walkers */

/* Where the batch's first element would lie, so that the tile's rows lie where they do. */
static sl_place place_of_view(const sl_call *call, sl_tile tile, int view) {
    bool by_tiles = call->request.by_tiles;
    if (!by_tiles && !sl_is_mirrored(call, view))
        return sl_tensor_place(&call->views[view]);
    sl_place held = !by_tiles            ? sl_mirror_place(call, view)
                    : view == VIEW_OTHER ? tile.other
                                         : tile.logits;
    int64_t size = call->views[view == VIEW_OTHER ? view : VIEW_LOGITS].element_bytes;
    int64_t first_row = by_tiles ? tile.first_row : call->mirrored_row;
    return sl_place_after(held, -first_row * call->tile_strides[view] * size);
}

/* `records` is what the job's kernel reads or writes of that kind. */
static void walk_rows(sl_call *call, sl_tile tile, int kernel, sl_place records, job j) {
    sl_sets first_round = sl_whole_records(call, tile);
    sl_memory buffers[WALKER_BUFFERS] = {
        [VIEWS] = call->workspace.base.memory, records.memory, first_round.head.memory};
    for (int view = 0; view < VIEWS; view++) {
        sl_place place = place_of_view(call, tile, view);
        buffers[view] = place.memory;
        j.views[view].offset = place.offset;
    }
    j.first_row = tile.first_row;
    j.rows = tile.rows;
    j.verdict = in_workspace(call, call->workspace.verdict);
    j.scratch = in_workspace(call, call->workspace.scratch);
    j.tables = tables_from(call, tile.first_row);
    j.first_round = records_in(first_round);
    call->walk.job.phases = j.phases;
    launch(call, kernel, &j, buffers,
           kernel == SL_SELECT ? tile.rows : call->walker->groups(&call->walk, tile.rows));
}

/* Takes as many rows at a time as the mirrors hold. `row_bytes` lead from a row's records or
 * candidates to the next's. */
static void walk(sl_call *call, sl_tile tile, int kernel, sl_place records, job j,
                 int64_t row_bytes) {
    for (int64_t end = tile.first_row + tile.rows; tile.first_row < end && !sl_failed(call);
         tile.first_row += tile.rows) {
        if (!sl_load_mirrors(call, tile.first_row))
            return;
        tile.rows = sl_min(end, call->mirrored_row + call->mirror_rows) - tile.first_row;
        tile.rows = sl_min(tile.rows, (1 << 30) / j.parts); /* a walker may count in 32 bits */
        walk_rows(call, tile, kernel, records, j);
        if ((j.phases & PHASE_EMIT) && !sl_failed(call))
            sl_return_output(call, tile.first_row, tile.rows);
        j.records.offset += j.records.offset == ABSENT ? 0 : tile.rows * row_bytes;
    }
}

void sl_scan(sl_call *call, sl_tile tile, int kernel, sl_sets to) {
    job j = call->walk.job;
    int64_t line = tile.rows * sl_real_size(call);
    sl_sets parts = {.head = sl_workspace_at(call, call->workspace.parts),
                     .line_stride = line,
                     .count = j.parts,
                     .stride = MOST_LINES * line};
    sl_sets scanned = j.parts > 1 ? parts : to;
    j.phases = PHASE_SCAN | (kernel == SL_BOTH ? PHASE_EMIT : 0);
    j.rows_ahead = kernel == SL_BOTH ? 1 : j.rows_ahead;
    j.records = records_in(scanned);
    walk(call, tile, kernel, scanned.head, j, sl_real_size(call));
    if (j.parts > 1)
        finish_into(call, tile, FINISH_MERGE, parts, to);
}

void sl_select(sl_call *call, sl_tile tile, sl_sets to) {
    job j = call->walk.job;
    j.parts = 1;
    j.part_length = j.width;
    j.records.offset = to.head.offset + to.candidates;
    walk(call, tile, SL_SELECT, to.head, j, call->k * (int64_t)sizeof(job_candidate));
}

void sl_emit(sl_call *call, sl_tile tile) {
    job j = call->walk.job;
    sl_sets whole = sl_whole_records(call, tile);
    j.phases = PHASE_EMIT;
    j.records = records_in(whole);
    if (!call->scans && !call->request.from_saved)
        j.records.offset = ABSENT;
    walk(call, tile, SL_EMIT, whole.head, j, sl_real_size(call));
}
