#include "src/loss/exchange.h"

#include "src/loss/launch.h"
#include "src/loss/options.h"
#include "src/loss/reach.h"

sl_records sl_records_on_host(const sl_call *call, sl_tile tile) {
    sl_constants constants = sl_constants_of(call);
    return (sl_records){call->memory->on_host.data,
                        tile.rows,
                        {call->features, call->wide, constants.values[CONSTANT_GAIN],
                         constants.values[CONSTANT_TEACHER_GAIN]}};
}

void sl_move_records(sl_call *call, sl_tile tile, bool to_host) {
    sl_device *device = &call->context->device;
    sl_sets whole = sl_whole_records(call, tile);
    int64_t lines = sl_record_lines(call->features), bytes = tile.rows * sl_real_size(call);
    if (tile.rows == call->rows) {
        bytes *= lines;
        lines = 1;
    }
    for (int64_t line = 0; line < lines && !sl_failed(call); line++) {
        sl_place place = sl_place_after(whole.head, whole.records + line * whole.line_stride);
        char *host = (char *)call->memory->on_host.data + line * bytes;
        if (to_host)
            sl_device_read(device, place, host, bytes, call->error);
        else
            sl_device_write(device, place, host, bytes, call->error);
    }
}

bool sl_start_combining(sl_call *call, sl_tile tile) {
    sl_records records = sl_records_on_host(call, tile);
    sl_move_records(call, tile, true);
    return sl_combine_start(&call->context->group, &records, call->error);
}

bool sl_end_combining(sl_call *call, sl_tile tile) {
    sl_records records = sl_records_on_host(call, tile);
    /* A failure since the message left is for the next one to tell. */
    sl_error of_message = {0};
    if (!sl_combine_wait(&call->context->group, &records, &of_message)) {
        *call->error = of_message;
        return false;
    }
    sl_move_records(call, tile, false);
    return true;
}

/* A gather or a sum. For a sum, both places are the same. */
typedef struct collective {
    shardloss_context *context;
    const shardloss_steps *steps;
    bool sums;
    sl_place from, to;
    int64_t from_bytes, to_bytes;
} collective;

static bool is_callers(const collective *c) {
    return c->steps && (c->sums ? c->steps->sum != NULL : c->steps->allgather != NULL);
}

/* It points to `length`. */
static DLTensor flat_tensor(const collective *c, sl_place place, int64_t *length) {
    DLDataType type = c->sums ? (DLDataType){kDLFloat, 32, 1} : (DLDataType){kDLUInt, 8, 1};
    if (!place.memory)
        return (DLTensor){sl_place_address(place), {kDLCPU, 0}, 1, type, length, NULL, 0};
    return (DLTensor){
        place.memory,          c->context->device.tensor_device, 1, type, length, NULL,
        (uint64_t)place.offset};
}

static bool perform(const collective *c) {
    sl_group *group = &c->context->group;
    sl_error *error = &c->context->error;
    int64_t size = c->sums ? sizeof(float) : 1;
    int64_t from_length = c->from_bytes / size, to_length = c->to_bytes / size;
    if (!is_callers(c))
        return c->sums ? sl_group_sum(group, sl_place_address(c->to), to_length, error)
                       : sl_group_gather(group, sl_place_address(c->from), sl_place_address(c->to),
                                         c->from_bytes, error);
    DLTensor from = flat_tensor(c, c->from, &from_length), to = flat_tensor(c, c->to, &to_length);
    shardloss_status status = c->sums ? c->steps->sum(c->steps->user, &to)
                                      : c->steps->allgather(c->steps->user, &from, &to);
    group->messages++;
    return status == SHARDLOSS_OK || sl_fail(error, status, "%s: the caller's %s failed",
                                             group->operation, c->sums ? "sum" : "allgather");
}

/* Only the collective of a caller who does not wait takes device memory. */
static bool run(collective c, bool has_room) {
    sl_device *device = &c.context->device;
    sl_error *error = &c.context->error;
    if (is_callers(&c) && !c.steps->wait)
        return error->status == SHARDLOSS_OK && perform(&c);
    sl_loss_memory *memory = sl_loss_memory_of(c.context);
    int64_t from_bytes = c.from.memory && !c.sums ? c.from_bytes : 0;
    int64_t to_bytes = c.to.memory ? c.to_bytes : 0;
    bool ok = memory && sl_scratch_reserve(&memory->on_host, from_bytes + to_bytes, error);
    sl_device_finish(device, error);
    /* A rank with no room could not take part, so the others must hear of that first. */
    if (c.steps ? error->status != SHARDLOSS_OK
                : !has_room && !sl_share_failure(&c.context->group, error))
        return false;
    collective on_host = c;
    if (ok && c.to.memory)
        on_host.to = sl_host_place((char *)memory->on_host.data + from_bytes);
    if (ok && c.from.memory) {
        on_host.from = sl_host_place(memory->on_host.data);
        sl_device_read(device, c.from, memory->on_host.data, c.from_bytes, error);
    }
    if (!perform(&on_host))
        return false;
    if (c.to.memory)
        sl_device_write(device, c.to, sl_place_address(on_host.to), to_bytes, error);
    return true;
}

bool sl_gather_places(shardloss_context *context, const shardloss_steps *steps, sl_place mine,
                      sl_place all, int64_t bytes) {
    return run((collective){context, steps, false, mine, all, bytes, bytes * context->group.ranks},
               false);
}

bool sl_sum_place(shardloss_context *context, const shardloss_steps *steps, sl_place values,
                  int64_t count) {
    int64_t bytes = count * (int64_t)sizeof(float);
    return context->group.ranks == 1 ||
           run((collective){context, steps, true, values, values, bytes, bytes}, false);
}

bool sl_gather_messages(sl_call *call, int64_t bytes) {
    return run((collective){call->context, sl_is_queued(call) ? &call->steps : NULL, false,
                            sl_small_place(call, SL_MESSAGE), sl_small_place(call, SL_MESSAGES),
                            bytes, bytes * sl_ranks(call)},
               true);
}
