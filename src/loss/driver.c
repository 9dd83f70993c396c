/* Check, scan, combine, finish, emit. */
#include "src/loss/driver.h"

#include <math.h>

#include "src/loss/check.h"
#include "src/loss/launch.h"
#include "src/loss/plan.h"
#include "src/loss/shard.h"
#include "src/loss/steps.h"

/* A thread's logits in one tile. Smaller tiles stay nearer the core between scan and emit, and each
 * costs two launches and a message. */
enum { TILE_BYTES = 1 << 20 };

/* A tile takes a core this many times as long as a message: fewer where the two overlap, as they do
 * under MPI. */
enum { LATENCIES_A_TILE = 8, LATENCIES_A_BLOCKING_TILE = 40 };
static const double core_bytes_per_second = 1e10;

sl_error *sl_begin_silent(shardloss_context *context, const char *operation) {
    sl_error deferred = context->deferred;
    sl_clear_error(&context->deferred);
    sl_error *error = sl_begin(context, operation);
    context->deferred = deferred;
    return error;
}

static bool talks(const sl_call *call) {
    return sl_ranks(call) > 1 && !call->request.from_saved;
}

static bool is_small(const sl_call *call) {
    return call->rows <= sl_first_message_rows(&call->context->group, call->wide);
}

/* In a blocking call, waits for the device, and adds the time since the last lap to an account. */
static void lap(sl_call *call, double *seconds) {
    if (sl_is_queued(call))
        return;
    sl_device_finish(&call->context->device, call->error);
    double now = sl_now();
    *seconds += now - call->clock;
    call->clock = now;
}

/* What an operation by tiles does between its calls here is in no account. */
static void restart_clock(sl_call *call) {
    double elsewhere = 0;
    if (call->request.by_tiles)
        lap(call, &elsewhere);
}

/* Tiles pay only where a cache lies between a scan, a message and an emit. */
static int64_t wanted_tile_rows(const sl_call *call) {
    const sl_device *device = &call->context->device;
    const sl_group *group = &call->context->group;
    if (device->gpu_shape || !call->scans || !call->request.emits)
        return call->tile_rows;
    double seconds =
        group->latency * (group->has_mpi ? LATENCIES_A_TILE : LATENCIES_A_BLOCKING_TILE);
    double bytes = fmax(TILE_BYTES, seconds * core_bytes_per_second) * device->threads;
    int64_t row_bytes = sl_divide_up(call->vocabulary, group->ranks) * call->walk.element_bytes;
    int64_t rows = (int64_t)fmin(bytes / (double)sl_max(1, row_bytes), (double)call->tile_rows);
    return sl_min(call->tile_rows,
                  sl_round_up(sl_max(1, rows), device->threads * call->walk.job.team));
}

static int first_kernel(const sl_call *call) {
    return sl_has(call, FEATURE_JENSEN_SHANNON) ? SL_FIRST_ROUND : SL_SCAN;
}

static void scan(sl_call *call, sl_tile tile, int kernel) {
    shardloss_context *context = call->context;
    sl_scan(call, tile, kernel, sl_whole_records(call, tile));
    lap(call, kernel == SL_BOTH ? &context->emit_seconds : &context->scan_seconds);
}

/* A blocking call's first message, which carries a small batch's records too. */
static bool agree(sl_call *call, bool *is_placed) {
    sl_agreement agreement = sl_agreement_for(call->context);
    sl_tile batch = sl_whole_batch(call);
    int sign = call->request.by_tiles ? -1 : 1; /* there the least wish wins */
    sl_records records;
    call->is_combined = !sl_failed(call) && sl_start_steps(call, false) && call->scans &&
                        !call->request.by_tiles && is_small(call) &&
                        call->rows <= call->tile_rows && !call->unplaced;
    if (call->is_combined) {
        scan(call, batch, first_kernel(call));
        records = sl_records_on_host(call, batch);
        sl_move_records(call, batch, true);
    }
    if (sl_read_verdict(call)) {
        agreement.common = call->verdict.agreement;
        agreement.tile_rows = sign < 0 ? -call->tile_rows : wanted_tile_rows(call);
    }
    lap(call, &call->context->scan_seconds);
    bool agreed = sl_agree(&call->context->group, &agreement, call->is_combined ? &records : NULL,
                           call->error);
    call->tile_rows = call->is_combined ? call->tile_rows : sign * agreement.tile_rows;
    *is_placed = !agreement.common.unplaced;
    if (agreed && *is_placed && call->is_combined)
        sl_move_records(call, batch, false);
    lap(call, &call->context->combine_seconds);
    return agreed;
}

/* A queued call by tiles agrees through a message about no rows. */
static bool agree_in_queue(sl_call *call) {
    const sl_tile none = {0};
    do {
        if (!sl_start_steps(call, true) || !sl_gather_messages(call, sl_message_bytes(call, 0)))
            return false;
    } while (sl_finish_step(call, none, FINISH_JUDGE, SL_LAST_ROUND) == SL_WIDTHS_LEARNT);
    return !sl_failed(call);
}

static bool begin(sl_call *call) {
    bool is_placed = false;
    call->clock = sl_now();
    if (!talks(call)) {
        /* A scan writes nothing of the caller's, so it need not wait for the verdict. */
        bool only_scans = !call->request.emits && !call->request.by_tiles && !call->k;
        return !sl_failed(call) && sl_start_steps(call, false) &&
               (only_scans || sl_heed_verdict(call));
    }
    if (sl_is_queued(call))
        return !sl_failed(call) && agree_in_queue(call);
    return agree(call, &is_placed) &&
           (is_placed || (sl_learn_widths(call) && agree(call, &is_placed)));
}

bool sl_call_begin(sl_call *call, shardloss_context *context, const sl_request *request) {
    sl_check_request(call, context, request);
    return begin(call);
}

bool sl_call_measure(sl_call *call, shardloss_context *context, const sl_request *request) {
    sl_request measuring = *request;
    measuring.measures = true;
    return sl_check_request(call, context, &measuring) && sl_plan_call(call);
}

bool sl_call_order_rows(sl_call *call, sl_place *order) {
    sl_device *device = &call->context->device;
    int64_t table = call->workspace.tables.rows[TABLE_ACTIVE], *numbers = call->memory->order.data;
    float *is_active = (float *)(numbers + call->rows);
    call->active = call->verdict.count;
    call->host_order = numbers;
    *order = sl_workspace_at(call, call->workspace.order);
    bool all = call->active == call->rows;
    if (!all && !sl_device_read(device, sl_workspace_at(call, table), is_active,
                                call->rows * sizeof *is_active, call->error))
        return false;
    for (int64_t row = 0, front = 0, back = call->active; row < call->rows; row++)
        numbers[all || is_active[row] != 0 ? front++ : back++] = row;
    call->is_ordered = !all;
    if (sl_device_write(device, *order, numbers, call->rows * sizeof *numbers, call->error) && !all)
        sl_prepare(call, false);
    return !sl_failed(call);
}

static bool combine(sl_call *call, bool (*half)(sl_call *, sl_tile), sl_tile tile) {
    bool ok = half(call, tile);
    lap(call, &call->context->combine_seconds);
    return ok;
}

static bool scan_and_combine(sl_call *call, sl_tile tile, int kernel) {
    scan(call, tile, kernel);
    return !talks(call) ||
           (combine(call, sl_start_combining, tile) && combine(call, sl_end_combining, tile));
}

/* Only the candidates travel. */
static bool rank_classes(sl_call *call, sl_tile tile) {
    sl_sets own = sl_messages(call, tile, SL_MESSAGE), all = sl_messages(call, tile, SL_MESSAGES);
    own.candidates = all.candidates = 0;
    all.stride = tile.rows * call->k * (int64_t)sizeof(job_candidate);
    sl_select(call, tile, own);
    if (talks(call) && !sl_gather_messages(call, all.stride))
        return false;
    sl_finish(call, tile, FINISH_RANK, talks(call) ? all : own);
    return true;
}

/* What a tile needs between its first combine and emit. */
static bool complete(sl_call *call, sl_tile tile) {
    return (!sl_has(call, FEATURE_JENSEN_SHANNON) || scan_and_combine(call, tile, SL_SCAN)) &&
           (!call->k || rank_classes(call, tile));
}

static void emit(sl_call *call, sl_tile tile) {
    if (!call->request.emits)
        return;
    sl_emit(call, tile);
    lap(call, &call->context->emit_seconds);
}

/* The rounds of a queued call. With FINISH_JUDGE, the first may only teach the ranks their places.
 */
static bool exchange_in_queue(sl_call *call, sl_tile tile, int tasks) {
    int64_t again = SL_LAST_ROUND;
    do {
        if (again == SL_WIDTHS_LEARNT && !sl_start_steps(call, true))
            return false;
        sl_scan_step(call, tile, again);
        if (!sl_gather_messages(call, sl_message_bytes(call, tile.rows)))
            return false;
        again = sl_finish_step(call, tile, tasks | FINISH_MERGE | FINISH_RANK, again);
    } while (again != SL_LAST_ROUND);
    return !sl_failed(call);
}

bool sl_call_tile(sl_call *call, sl_tile tile) {
    restart_clock(call);
    if (sl_is_fused(call)) {
        if (first_kernel(call) == SL_FIRST_ROUND)
            scan(call, tile, SL_FIRST_ROUND);
        scan(call, tile, SL_BOTH);
        return !sl_failed(call);
    }
    if (call->scans && sl_is_queued(call) && talks(call)) {
        if (!exchange_in_queue(call, tile, 0))
            return false;
    } else if (call->scans) {
        if ((!call->is_combined && !scan_and_combine(call, tile, first_kernel(call))) ||
            !complete(call, tile))
            return false;
    }
    emit(call, tile);
    return (talks(call) && !sl_is_queued(call)) || !sl_failed(call);
}

static sl_tile tile_at(const sl_call *call, int64_t row) {
    return (sl_tile){.first_row = row, .rows = sl_min(call->tile_rows, call->rows - row)};
}

/* Each tile's message travels while the tile before it is emitted and the one after it scanned. */
static bool overlap_tiles(sl_call *call) {
    sl_tile waiting = {0};
    call->walk.job.rows_ahead = call->request.emits ? 2 * call->tile_rows : 0;
    for (int64_t row = 0; row < call->rows || waiting.rows > 0; row += call->tile_rows) {
        sl_tile next = tile_at(call, row);
        if (next.rows > 0)
            scan(call, next, first_kernel(call));
        if (waiting.rows > 0 &&
            (!combine(call, sl_end_combining, waiting) || !complete(call, waiting)))
            return false;
        if (next.rows > 0 && !combine(call, sl_start_combining, next))
            return false;
        if (waiting.rows > 0)
            emit(call, waiting);
        if (next.rows > 0 && !sl_group_advance(&call->context->group, call->error))
            return false;
        waiting = next;
    }
    return true;
}

/* The device may have failed since the last message. One more tells the others, unless it would
 * double a small call's time; they then hear of it at their next call. */
static bool share_outcome(sl_call *call) {
    sl_group *group = &call->context->group;
    bool is_quick = group->slow || (!call->request.emits && !call->k);
    if (is_small(call) && is_quick && !call->request.by_tiles) {
        sl_defer_failure(call->context);
        return !sl_failed(call);
    }
    bool ok = sl_share_failure(group, call->error);
    lap(call, &call->context->combine_seconds);
    return ok;
}

static bool wait_if_asked(sl_call *call) {
    if (call->waits)
        sl_device_finish(&call->context->device, call->error);
    return !sl_failed(call);
}

bool sl_call_end(sl_call *call) {
    const sl_sets none = {0};
    bool reports = call->request.results || call->small[SL_SAVED].name || !call->request.emits;
    restart_clock(call);
    if (call->scans && reports) {
        sl_tile ignored = {.first_row = call->active, .rows = call->rows - call->active};
        if (call->k && call->is_ordered)
            sl_finish(call, ignored, FINISH_RANK, none);
        sl_finish(call, sl_whole_batch(call), FINISH_REPORT, none);
        if (sl_heed_verdict(call))
            sl_deliver_results(call);
    }
    wait_if_asked(call);
    lap(call, &call->context->scan_seconds);
    return talks(call) && !sl_is_queued(call) ? share_outcome(call) : !sl_failed(call);
}

/* A queued call with other ranks sends one message, which is judged with its records. */
static void run_in_queue(sl_call *call) {
    sl_tile batch = sl_whole_batch(call);
    if (!sl_failed(call) && sl_start_steps(call, true) &&
        exchange_in_queue(call, batch, FINISH_JUDGE | FINISH_REPORT) && sl_deliver_results(call))
        emit(call, batch);
}

static bool run_tiles(sl_call *call) {
    if (talks(call) && call->scans && !call->is_combined)
        return overlap_tiles(call);
    for (int64_t row = 0; row < call->rows; row += call->tile_rows)
        if (!sl_call_tile(call, tile_at(call, row)))
            return false;
    return true;
}

void sl_call_run(shardloss_context *context, const sl_request *request) {
    sl_call call;
    sl_check_request(&call, context, request);
    if (sl_is_queued(&call) && talks(&call)) {
        run_in_queue(&call);
    } else if (begin(&call) && run_tiles(&call)) {
        sl_call_end(&call);
        return;
    }
    /* After a failure too, since the device may still hold the caller's memory. */
    wait_if_asked(&call);
}
