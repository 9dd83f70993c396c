/* The public calls that only enqueue work. */
#include "src/loss/check.h"
#include "src/loss/driver.h"
#include "src/loss/reach.h"
#include "src/loss/shard.h"
#include "src/loss/steps.h"

static bool begin(shardloss_context *context, const char *name, const shardloss_steps *steps) {
    sl_error *error = sl_begin_silent(context, name);
    return error->status == SHARDLOSS_OK && (steps || sl_invalid(error, "steps is NULL"));
}

static bool require(sl_call *call, int which, const char *name) {
    return call->small[which].name || sl_invalid(call->error, "the steps have no %s", name);
}

/* The struct is only read where it is const. */
static sl_request step_on(const shardloss_problem *problem, const shardloss_results *results,
                          const shardloss_steps *steps) {
    return (sl_request){.problem = problem,
                        .results = (shardloss_results *)results,
                        .steps = steps,
                        .is_backward = true,
                        .is_step = true};
}

shardloss_status shardloss_size_steps(shardloss_context *context, const shardloss_problem *problem,
                                      const shardloss_results *results, shardloss_steps *steps) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_call call;
    sl_request request = step_on(problem, results, steps);
    if (begin(context, __func__, steps) && sl_call_measure(&call, context, &request)) {
        call.steps.workspace_bytes = call.workspace.bytes;
        call.steps.message_bytes = sl_message_bytes(&call, call.rows);
        call.steps.saved_bytes = sl_saved_bytes(&call);
        sl_write_struct(steps, &call.steps);
    }
    return context->error.status;
}

shardloss_status shardloss_scan(shardloss_context *context, const shardloss_problem *problem,
                                const shardloss_results *results, const shardloss_steps *steps) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_call call;
    sl_request request = step_on(problem, results, steps);
    if (!begin(context, __func__, steps) || !sl_check_request(&call, context, &request) ||
        !require(&call, SL_MESSAGE, "message") || !sl_start_steps(&call, true))
        return context->error.status;
    if (call.steps.again != SL_SECOND_ROUND ||
        (require(&call, SL_SAVED, "saved") && sl_copy_in(&call, SL_SAVED, SL_SAVED + 1)))
        sl_scan_step(&call, sl_whole_batch(&call), call.steps.again);
    sl_copy_out(&call, SL_MESSAGE, SL_MESSAGE + 1);
    if (call.waits)
        sl_device_finish(&context->device, call.error);
    return context->error.status;
}

shardloss_status shardloss_finish(shardloss_context *context, const shardloss_problem *problem,
                                  shardloss_results *results, shardloss_steps *steps) {
    enum { ALL_TASKS = FINISH_JUDGE | FINISH_MERGE | FINISH_RANK | FINISH_REPORT };
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_call call;
    sl_request request = step_on(problem, results, steps);
    request.only_finishes = true;
    if (!begin(context, __func__, steps) || !sl_check_request(&call, context, &request))
        return context->error.status;
    int from = sl_ranks(&call) == 1 && !call.steps.messages ? SL_MESSAGE : SL_MESSAGES;
    int64_t again = SL_LAST_ROUND;
    if (require(&call, from, "messages") &&
        (!sl_has(&call, FEATURE_JENSEN_SHANNON) || require(&call, SL_SAVED, "saved")) &&
        sl_start_steps(&call, false) && sl_copy_in(&call, from, from + 1))
        again = sl_finish_step(&call, sl_whole_batch(&call), ALL_TASKS, call.steps.again);
    if (again == SL_SECOND_ROUND)
        sl_copy_out(&call, SL_SAVED, SL_SAVED + 1);
    else if (again == SL_LAST_ROUND)
        sl_deliver_results(&call);
    if (call.waits)
        sl_device_finish(&context->device, call.error);
    call.steps.again = sl_failed(&call) ? SL_LAST_ROUND : again;
    sl_write_struct(steps, &call.steps);
    return context->error.status;
}

shardloss_status shardloss_emit(shardloss_context *context, const shardloss_problem *problem,
                                const shardloss_upstream *upstream, const shardloss_steps *steps,
                                DLTensor *output) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_request request = step_on(problem, NULL, steps);
    request.upstream = upstream;
    request.output = output;
    request.emits = request.from_saved = true;
    if (begin(context, __func__, steps))
        sl_call_run(context, &request);
    return context->error.status;
}

shardloss_status shardloss_enqueue(shardloss_context *context, const shardloss_problem *problem,
                                   const shardloss_upstream *upstream, shardloss_results *results,
                                   const shardloss_steps *steps, DLTensor *output) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_request request = step_on(problem, results, steps);
    request.upstream = upstream;
    request.output = output;
    request.emits = output != NULL;
    request.is_step = false;
    if (begin(context, __func__, steps))
        sl_call_run(context, &request);
    return context->error.status;
}

shardloss_status shardloss_check(shardloss_context *context) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = sl_begin_local(context);
    sl_loss_memory *memory = context->kept[SL_KEPT_LOSS].data;
    /* A graph may have been replayed since the last check. */
    if (!memory || !(memory->awaits_check || memory->judged.is_in_graph))
        return SHARDLOSS_OK;
    job_summary first;
    sl_place place = sl_buffer_place(&memory->unchecked);
    memory->awaits_check = false;
    if (!sl_device_read_after(&context->device, &memory->judged, place, &first, sizeof first,
                              error) ||
        first.fault.code == FAULT_NONE)
        return error->status;
    if (first.fault.code == FAULT_UNPLACED)
        sl_remember_place(memory, first.place);
    sl_report_fault(&first.fault, error);
    first.fault.code = FAULT_NONE;
    sl_device_write(&context->device, place, &first, sizeof first, error);
    return error->status;
}
