#include "route.h"

#include <math.h>
#include <string.h>

static void release_buffer(void *memory) {
    release_memory(memory);
}

static DLTensor *flat(void *data, DLDevice device, DLDataType type, int64_t length) {
    DLTensor *made = scratch(1, sizeof *made);
    int64_t *shape = scratch(1, sizeof *shape);
    *shape = length;
    *made = (DLTensor){data, device, 1, type, shape, NULL, 0};
    return made;
}

static DLTensor *host_bytes(void *data, size_t bytes) {
    return flat(data, (DLDevice){kDLCPU, 0}, (DLDataType){kDLUInt, 8, 1}, (int64_t)bytes);
}

DLTensor *new_buffer(size_t bytes, cl_command_queue queue) {
    DLTensor *buffer =
        host_bytes(queue ? (void *)new_memory(queue, bytes) : scratch(bytes, 1), bytes);
    if (queue) {
        buffer->device = device_of_tensors();
        defer(release_buffer, buffer->data);
    }
    return buffer;
}

shardloss_status gather_buffers(void *context, const DLTensor *mine, DLTensor *all) {
    int bytes = (int)mine->shape[0];
    DLTensor *part = new_buffer(bytes, NULL), *whole = new_buffer(all->shape[0], NULL);
    cl_command_queue queue = info_of(context).queue;
    if (mine->device.device_type == kDLCPU) {
        require(on_cuda() || clFinish(queue) == CL_SUCCESS);
        PMPI_Allgather((char *)mine->data + mine->byte_offset, bytes, MPI_BYTE,
                       (char *)all->data + all->byte_offset, bytes, MPI_BYTE, MPI_COMM_WORLD);
        return SHARDLOSS_OK;
    }
    shardloss_status status = shardloss_readback(context, mine, part, NULL);
    PMPI_Allgather(part->data, bytes, MPI_BYTE, whole->data, bytes, MPI_BYTE, MPI_COMM_WORLD);
    return status ? status : shardloss_upload(context, whole, all, NULL);
}

static shardloss_output kind_of(operation op) {
    switch (op) {
    case SOFTMAX:
        return SHARDLOSS_EMIT_SOFTMAX;
    case LOG_SOFTMAX:
        return SHARDLOSS_EMIT_LOG_SOFTMAX;
    case SOFTMAX_BACKWARD:
        return SHARDLOSS_EMIT_SOFTMAX_GRADIENT;
    case LOG_SOFTMAX_BACKWARD:
        return SHARDLOSS_EMIT_LOG_SOFTMAX_GRADIENT;
    default:
        return SHARDLOSS_EMIT_GRADIENT;
    }
}

static shardloss_status take_steps(trial *t, shardloss_results *results, shardloss_steps *steps) {
    int ranks = info_of(t->context).ranks;
    cl_command_queue queue = t->placement.layout.queue;
    DLTensor *messages = ranks > 1 ? new_buffer(ranks * steps->message_bytes, queue) : NULL;
    steps->message = new_buffer(steps->message_bytes, queue);
    steps->messages = messages;
    shardloss_status status;
    do {
        status = shardloss_scan(t->context, &t->problem, results, steps);
        if (!status && messages)
            status = gather_buffers(t->context, steps->message, messages);
        if (!status)
            status = shardloss_finish(t->context, &t->problem, results, steps);
    } while (!status && steps->again);
    return status;
}

/* The results that the blocking call would give, with the totals as a tensor. */
static shardloss_results results_for(trial *t, operation op, double *totals) {
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    if (trial_reports(t, op)) {
        results = t->results;
        results.totals = flat(totals, (DLDevice){kDLCPU, 0}, F64, SHARDLOSS_TOTALS);
    }
    /* Emit needs the scan to have summed it. */
    if (t->upstream.entropy && !results.entropy && op <= LOSS_GRAD)
        results.entropy = flat(scratch(t->batch->rows, sizeof(double)), (DLDevice){kDLCPU, 0}, F64,
                               t->batch->rows);
    results.top_classes = op == TOPK ? dl(t->top_classes) : NULL;
    results.top_log_probs = op == TOPK ? dl(t->top_log_probs) : NULL;
    return results;
}

/* Trials share contexts, so a width may change on some ranks only. A call that does not wait then
 * fails once, which this one gets out of the way. */
static void meet_widths(trial *t) {
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    const DLTensor *logits = t->problem.logits;
    int64_t shape[] = {0, logits->shape[t->batch->dims.column_axis]};
    problem.logits = &(DLTensor){NULL, {kDLCPU, 0}, 2, F32, shape, NULL, 0};
    shardloss_steps steps = SHARDLOSS_STEPS_INIT;
    steps.user = t->context;
    steps.allgather = gather_buffers;
    expect_ok(t->context, shardloss_enqueue(t->context, &problem, NULL, NULL, &steps, NULL));
    if (shardloss_check(t->context))
        expect_true(strstr(shardloss_message(t->context), "width"));
}

shardloss_status queued_call(trial *t, operation op) {
    if (t->problem.start == SHARDLOSS_RANK_ORDER && !t->placement.waits)
        meet_widths(t);
    double *totals = scratch(SHARDLOSS_TOTALS, sizeof *totals);
    shardloss_results results = results_for(t, op, totals);
    const shardloss_upstream *upstream = op == BACKWARD || op == LOSS_GRAD ? &t->upstream : NULL;
    DLTensor *output = op == FORWARD || op == TOPK ? NULL : dl(t->output);
    shardloss_steps steps = SHARDLOSS_STEPS_INIT;
    steps.output = kind_of(op);
    steps.output_gradient = dl(t->output_gradient);
    steps.wait = t->placement.waits;
    steps.user = t->context;
    steps.allgather = gather_buffers;
    bool only_emits = op == BACKWARD && t->results.saved;
    shardloss_status status = SHARDLOSS_OK;
    if (!only_emits) {
        status = shardloss_size_steps(t->context, &t->problem, &results, &steps);
        steps.workspace = new_buffer(steps.workspace_bytes + 1, t->placement.layout.queue);
    }
    steps.saved = only_emits || (trial_reports(t, op) && t->results.saved)
                      ? host_bytes(t->results.saved, t->results.saved_size)
                      : new_buffer(steps.saved_bytes + 1, t->placement.layout.queue);
    bool is_one_call = !only_emits && t->placement.route == ENQUEUE;
    if (!status && is_one_call)
        status = shardloss_enqueue(t->context, &t->problem, upstream, &results, &steps, output);
    else if (!status && !only_emits)
        status = take_steps(t, &results, &steps);
    if (!status && !is_one_call && output)
        status = shardloss_emit(t->context, &t->problem, upstream, &steps, output);
    require(on_cuda() || clFinish(info_of(t->context).queue) == CL_SUCCESS);
    t->results.loss = totals[SHARDLOSS_TOTAL_LOSS];
    t->results.z_loss = totals[SHARDLOSS_TOTAL_Z_LOSS];
    t->results.sum = totals[SHARDLOSS_TOTAL_SUM];
    t->results.denominator = totals[SHARDLOSS_TOTAL_DENOMINATOR];
    t->results.count = status ? 0 : (int64_t)fmax(-1, totals[SHARDLOSS_TOTAL_COUNT]);
    t->results.correct = status ? 0 : (int64_t)fmax(-1, totals[SHARDLOSS_TOTAL_CORRECT]);
    return status ? status : shardloss_check(t->context);
}
