#include "src/loss/tile.h"

#include <float.h>

#include "src/loss/plan.h"
#include "src/loss/rows.h"

/* A slot's layout in bytes. The classes are first; the host writes all up to `records`. */
typedef struct layout {
    int64_t entries, terms, records, maxima, powers;
} layout;

static int64_t records_bytes(const sl_call *call, int64_t rows) {
    return rows * RECORD_FIELDS(call->features) * sl_real_bytes(call->wide);
}

static layout layout_of(const sl_call *call, int64_t rows) {
    int64_t real = sl_real_bytes(call->wide), entries = rows * call->entries;
    layout at = {.entries = entries * (int64_t)sizeof(int64_t)};
    at.terms = at.entries + ENTRY_NUMBERS * entries * real;
    at.records = at.terms + TERMS * rows * real;
    at.maxima = at.records + call->plan.job.parts * records_bytes(call, rows);
    at.powers = sl_round_up(at.maxima + rows * real, CACHE_LINE);
    return at;
}

bool sl_reserve_tiles(sl_call *call) {
    const sl_plan *plan = &call->plan;
    size_t bytes = layout_of(call, sl_min(call->rows, plan->most_rows)).powers +
                   plan->powers_rows * plan->job.powers_pitch;
    for (int i = 0; i < (call->context->group.ranks > 1 ? SL_SLOTS : 1); i++)
        if (!sl_buffer_reserve(&call->context->device, &call->context->workspace.slots[i], bytes,
                               true, call->error))
            return false;
    return true;
}

sl_tile sl_tile_open(sl_call *call, int slot, int64_t first_row, int64_t rows) {
    sl_buffer *buffer = &call->context->workspace.slots[slot];
    char *host = buffer->host.data;
    rows = sl_min(rows, call->rows - first_row);
    layout at = layout_of(call, rows);
    sl_tile tile = {
        buffer, first_row, {{host + at.records, call->wide}, rows, call->features, call->gains}};
    if (sl_failed(call))
        return tile;
    sl_fill_tables(call, &(sl_tables){first_row,
                                      rows,
                                      buffer->host.data,
                                      {host + at.entries, call->wide},
                                      {host + at.terms, call->wide}});
    if (call->request.saved)
        sl_records_copy(&tile.records, 0, &call->saved, first_row, rows);
    if (sl_has(call, FEATURE_TERMS | FEATURE_LABELS))
        sl_buffer_push(&call->context->device, buffer, 0, at.records, call->error);
    return tile;
}

/* `stored_parts` records a row are in the slot. With more than one, the launch is their merge. */
static void launch(sl_call *call, const sl_tile *tile, int phases, int64_t stored_parts) {
    const sl_plan *plan = &call->plan;
    if (sl_failed(call) || !plan->kernel)
        return;
    job j = plan->job;
    layout at = layout_of(call, tile->records.rows);
    j.phases = phases;
    j.first_row = tile->first_row;
    j.rows = tile->records.rows;
    j.stored_parts = stored_parts;
    j.parts = stored_parts > 1 ? 1 : j.parts;
    j.entries_at = at.entries;
    j.terms_at = at.terms;
    j.records_at = at.records;
    j.maxima_at = at.maxima;
    j.powers_at = at.powers;
    /* The ranks may have agreed on a larger tile than this one has room for. */
    j.powers =
        j.powers == POWERS_BY_ROW && j.rows > plan->powers_rows ? POWERS_BY_THREAD : j.powers;
    const sl_memory buffers[] = {plan->bound[VIEW_LOGITS].memory, plan->bound[VIEW_OTHER].memory,
                              plan->bound[VIEW_OUTPUT].memory,
                              call->context->workspace.class_weights.memory, tile->slot->memory};
    sl_kernel_launch(&call->context->device, plan->kernel, &j, buffers,
                     sl_plan_groups(call, j.rows, j.parts), call->error);
}

static void launch_scan(sl_call *call, const sl_tile *tile) {
    launch(call, tile, PHASE_SCAN | PHASE_KEEP, 0);
    if (call->plan.job.parts > 1)
        launch(call, tile, PHASE_KEEP, call->plan.job.parts);
}

static void move_records(sl_call *call, const sl_tile *tile, bool to_host) {
    if (!sl_failed(call) && call->plan.kernel)
        (to_host ? sl_buffer_pull : sl_buffer_push)(
            &call->context->device, tile->slot, layout_of(call, tile->records.rows).records,
            records_bytes(call, tile->records.rows), call->error);
}

/* Waits even after a failure: the device may still hold the caller's memory. */
static void finish(sl_call *call, double start, double *seconds) {
    sl_device_finish(&call->context->device, call->error);
    *seconds += sl_now() - start;
}

static void report(sl_call *call, const sl_tile *tile) {
    if (sl_failed(call) || !call->request.results)
        return;
    sl_report_rows(call, tile->first_row, &tile->records);
    if (call->results.saved)
        sl_records_copy(&call->saved, tile->first_row, &tile->records, 0, tile->records.rows);
}

void sl_tile_scan(sl_call *call, const sl_tile *tile) {
    double start = sl_now();
    if (!call->plan.kernel) {
        record empty = record_empty(call->wide ? -DBL_MAX : -FLT_MAX);
        for (int64_t row = 0; row < tile->records.rows; row++)
            sl_record_set(&tile->records, row, &empty);
    }
    launch_scan(call, tile);
    move_records(call, tile, true);
    finish(call, start, &call->context->scan_seconds);
}

void sl_tile_emit(sl_call *call, const sl_tile *tile) {
    double start = sl_now();
    bool has_records = call->scans || call->request.saved;
    if (call->emits) {
        if (has_records)
            move_records(call, tile, false);
        launch(call, tile, PHASE_EMIT, has_records);
        finish(call, start, &call->context->emit_seconds);
    }
    report(call, tile);
}

void sl_tile_run_alone(sl_call *call, const sl_tile *tile) {
    double start = sl_now();
    if (call->emits && call->plan.job.parts == 1) {
        launch(call, tile, PHASE_SCAN | PHASE_EMIT | (call->request.results ? PHASE_KEEP : 0), 0);
    } else {
        launch_scan(call, tile);
        if (call->emits)
            launch(call, tile, PHASE_EMIT, 1);
    }
    if (call->request.results)
        move_records(call, tile, true);
    finish(call, start, call->emits ? &call->context->emit_seconds : &call->context->scan_seconds);
    report(call, tile);
}
