/* The ways to call the fused layer. */
#include <string.h>

#include "../support/memory.h"
#include "layer.h"

/* The arguments of one call. */
typedef struct arguments {
    shardloss_linear linear;
    shardloss_problem problem;
    shardloss_upstream upstream;
    shardloss_results results;
} arguments;

/* This rank's rows of a per-row tensor, whose first axis numbers them. A single number that stands
 * for all rows stays as it is. */
static DLTensor *own_rows(const layer *l, const DLTensor *whole) {
    if (!whole || whole->ndim == 0 || whole->shape[0] != l->trial->batch->rows)
        return (DLTensor *)whole;
    DLTensor *part = memcpy(scratch(1, sizeof *part), whole, sizeof *part);
    part->shape = memcpy(scratch(MOST_AXES, sizeof(int64_t)), whole->shape,
                         whole->ndim * sizeof(int64_t));
    part->shape[0] = l->own_rows;
    int64_t stride = whole->strides ? whole->strides[0] : whole->ndim > 1 ? whole->shape[1] : 1;
    int64_t skipped = l->own_rows ? l->first_row * stride * (whole->dtype.bits / 8) : 0;
    if (whole->device.device_type == kDLCPU)
        part->data = (char *)part->data + skipped;
    else
        part->byte_offset += skipped;
    return part;
}

static arguments arguments_of(const layer *l) {
    arguments a = {l->linear, l->trial->problem, l->trial->upstream, l->trial->results};
    if (!layer_is(l, GATHERED))
        return a;
    const DLTensor **inputs[] = {
        &a.linear.hidden,         &a.linear.teacher_hidden, &a.problem.labels,
        &a.problem.label_weights, &a.problem.row_weights,   &a.problem.row_temperatures,
        &a.upstream.row_loss,     &a.upstream.log_probs,    &a.upstream.entropy,
        &a.upstream.lse};
    DLTensor **outputs[] = {&a.linear.hidden_gradient, &a.linear.top_classes, &a.results.row_loss,
                            &a.results.row_z_loss,     &a.results.log_probs,  &a.results.entropy,
                            &a.results.lse,            &a.results.argmax};
    for (size_t i = 0; i < COUNT(inputs); i++)
        *inputs[i] = own_rows(l, *inputs[i]);
    for (size_t i = 0; i < COUNT(outputs); i++)
        *outputs[i] = own_rows(l, *outputs[i]);
    return a;
}

static int bytes_of(const DLTensor *flat) {
    return (int)flat->shape[0] * (flat->dtype.bits / 8);
}

/* Where a tensor within the workspace is in the test's copy of that. */
static void *in_workspace(const layer *l, const DLTensor *flat) {
    const tensor *workspace = l->workspace;
    char *start = workspace->buffer ? (char *)workspace->buffer : (char *)workspace->bytes;
    int64_t offset = (char *)flat->data - start + (int64_t)flat->byte_offset;
    require(offset >= 0 && offset + bytes_of(flat) <= (int64_t)workspace->size);
    return workspace->bytes + offset;
}

/* Reading waits for the queue, and for any write before it. */
static void fetch(const tensor *t) {
    char byte;
    cl_mem memory = t->buffer ? t->buffer : new_memory(callers_queue(), 1);
    read_memory(callers_queue(), memory, t->buffer ? t->bytes : (void *)&byte,
                t->buffer ? t->size : 1);
    if (!t->buffer)
        release_memory(memory);
}

static shardloss_status put_back(const tensor *t) {
    if (t->buffer) {
        write_memory(t->queue, t->buffer, t->bytes, t->size);
        fetch(t);
    }
    return SHARDLOSS_OK;
}

static shardloss_status allgather(void *user, const DLTensor *mine, DLTensor *all) {
    layer *l = user;
    l->gathers++;
    fetch(l->workspace);
    require(bytes_of(all) == bytes_of(mine) * world_ranks());
    MPI_Allgather(in_workspace(l, mine), bytes_of(mine), MPI_BYTE, in_workspace(l, all),
                  bytes_of(mine), MPI_BYTE, MPI_COMM_WORLD);
    return put_back(l->workspace);
}

static shardloss_status sum(void *user, DLTensor *values) {
    layer *l = user;
    l->sums++;
    fetch(l->workspace);
    MPI_Allreduce(MPI_IN_PLACE, in_workspace(l, values), (int)values->shape[0], MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    return put_back(l->workspace);
}

static tensor *new_buffer(size_t bytes, cl_command_queue queue) {
    return tensor_new(I32, (dimensions){1, {(int64_t)bytes / 4 + 1}, NO_AXIS},
                      (layout){.queue = queue});
}

shardloss_status layer_prepare(layer *l) {
    trial *t = l->trial;
    if (l->recipe.form == BLOCKING_CALL || l->totals)
        return SHARDLOSS_OK;
    cl_command_queue queue = t->placement.layout.queue;
    l->totals = tensor_new(F64, (dimensions){1, {SHARDLOSS_TOTALS}, NO_AXIS}, (layout){.queue = queue});
    t->results.totals = dl(l->totals);
    l->steps.wait = l->recipe.form == WAITING_CALL;
    arguments a = arguments_of(l);
    shardloss_status status =
        shardloss_size_linear(t->context, &a.linear, &a.problem, &a.results, &l->steps);
    if (status == SHARDLOSS_OK && layer_is(l, TWO_PASSES))
        l->steps.saved = dl(l->saved = new_buffer(l->steps.saved_bytes, queue));
    if (status != SHARDLOSS_OK || l->steps.wait)
        return status;
    /* It is where the products run. */
    shardloss_info info = info_of(t->context);
    bool on_host = info.shares_host_memory && info.kernel_shape == SHARDLOSS_SHAPE_CPU;
    l->steps.workspace = dl(l->workspace = new_buffer(l->steps.workspace_bytes, on_host ? NULL : queue));
    l->steps.user = l;
    l->steps.allgather = allgather;
    l->steps.sum = sum;
    return status;
}

static shardloss_status two_passes(layer *l, arguments *a, shardloss_results *results) {
    shardloss_context *context = l->trial->context;
    shardloss_linear forward = a->linear;
    forward.hidden_gradient = forward.weight_gradient = forward.bias_gradient = NULL;
    forward.weight_gradient_rest = a->linear.top_classes = NULL;
    shardloss_status status =
        shardloss_linear_enqueue(context, &forward, &a->problem, NULL, results, &l->steps);
    return status ? status
                  : shardloss_linear_backward(context, &a->linear, &a->problem, &a->upstream,
                                              &l->steps);
}

static shardloss_status take_a_third(const layer *l) {
    static float third = 1.0F / 3;
    DLTensor factor = {&third, {kDLCPU, 0}, 0, F32, NULL, NULL, 0};
    DLTensor *gradient = dl(l->gradients[WEIGHT]);
    return shardloss_scale_gradient(l->trial->context, &factor, gradient, dl(l->rest), gradient);
}

shardloss_status layer_call(layer *l) {
    trial *t = l->trial;
    arguments a = arguments_of(l);
    shardloss_results *results = t->omit_results ? NULL : &a.results;
    shardloss_status status =
        l->recipe.form == BLOCKING_CALL
            ? shardloss_linear_loss(t->context, &a.linear, &a.problem, &a.upstream, results)
        : layer_is(l, TWO_PASSES)
            ? two_passes(l, &a, results)
            : shardloss_linear_enqueue(t->context, &a.linear, &a.problem, &a.upstream, results,
                                       &l->steps);
    t->results.loss = a.results.loss;
    t->results.z_loss = a.results.z_loss;
    t->results.sum = a.results.sum;
    t->results.denominator = a.results.denominator;
    t->results.count = a.results.count;
    t->results.correct = a.results.correct;
    return status || !l->rest ? status : take_a_third(l);
}

shardloss_status layer_watched_call(layer *l) {
    shardloss_status status = layer_prepare(l);
    tensors_before_call();
    status = status ? status : layer_call(l);
    if (status == SHARDLOSS_OK && l->recipe.form == QUEUED_CALL)
        status = shardloss_check(l->trial->context);
    if (l->workspace)
        fetch(l->workspace);
    tensors_after_call();
    return status;
}
