/* The ways to call the fused layer. */
#include <string.h>

#include "../loss/route.h"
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
    part->shape =
        memcpy(scratch(MOST_AXES, sizeof(int64_t)), whole->shape, whole->ndim * sizeof(int64_t));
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
    const DLTensor **inputs[] = {&a.linear.hidden,       &a.linear.teacher_hidden,
                                 &a.problem.labels,      &a.problem.label_weights,
                                 &a.problem.row_weights, &a.problem.row_temperatures,
                                 &a.upstream.row_loss,   &a.upstream.log_probs,
                                 &a.upstream.entropy,    &a.upstream.lse};
    DLTensor **outputs[] = {&a.linear.hidden_gradient,
                            &a.linear.top_classes,
                            &a.results.row_loss,
                            &a.results.row_z_loss,
                            &a.results.log_probs,
                            &a.results.entropy,
                            &a.results.lse,
                            &a.results.argmax};
    for (size_t i = 0; i < COUNT(inputs); i++)
        *inputs[i] = own_rows(l, *inputs[i]);
    for (size_t i = 0; i < COUNT(outputs); i++)
        *outputs[i] = own_rows(l, *outputs[i]);
    return a;
}

/* A framework's collective makes its tensors as views of the workspace. That cannot be where the
 * products run on the host, and the kernels in other memory. */
static void expect_in_workspace(const layer *l, const DLTensor *flat) {
    if (!in_gpu_shape() && !info_of(l->trial->context).shares_host_memory)
        return;
    const DLTensor *workspace = l->steps.workspace;
    int64_t offset = (char *)flat->data - (char *)workspace->data + (int64_t)flat->byte_offset;
    expect_true(offset >= 0 &&
                offset + flat->shape[0] * (flat->dtype.bits / 8) <= workspace->shape[0]);
}

static shardloss_status allgather(void *user, const DLTensor *mine, DLTensor *all) {
    layer *l = user;
    l->gathers++;
    expect_in_workspace(l, mine);
    expect_in_workspace(l, all);
    return gather_buffers(l->trial->context, mine, all);
}

static shardloss_status sum(void *user, DLTensor *values) {
    layer *l = user;
    shardloss_context *context = l->trial->context;
    l->sums++;
    expect_in_workspace(l, values);
    bool on_host = values->device.device_type == kDLCPU;
    DLTensor copy = {
        scratch(values->shape[0], sizeof(float)), {kDLCPU, 0}, 1, F32, values->shape, NULL, 0};
    require(on_host ? !clFinish(info_of(context).queue)
                    : !shardloss_readback(context, values, &copy, NULL));
    MPI_Allreduce(MPI_IN_PLACE, on_host ? values->data : copy.data, (int)values->shape[0],
                  MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    return on_host ? SHARDLOSS_OK : shardloss_upload(context, &copy, values, NULL);
}

shardloss_status layer_prepare(layer *l) {
    trial *t = l->trial;
    if (l->recipe.form == BLOCKING_CALL || l->totals)
        return SHARDLOSS_OK;
    cl_command_queue queue = t->placement.layout.queue;
    l->totals =
        tensor_new(F64, (dimensions){1, {SHARDLOSS_TOTALS}, NO_AXIS}, (layout){.queue = queue});
    t->results.totals = dl(l->totals);
    l->steps.wait = l->recipe.form == WAITING_CALL;
    arguments a = arguments_of(l);
    shardloss_status status =
        shardloss_size_linear(t->context, &a.linear, &a.problem, &a.results, &l->steps);
    if (status == SHARDLOSS_OK && layer_is(l, TWO_PASSES))
        l->steps.saved = new_buffer(l->steps.saved_bytes, queue);
    if (status != SHARDLOSS_OK || l->steps.wait)
        return status;
    /* It is where the products run. */
    l->steps.workspace = new_buffer(l->steps.workspace_bytes, in_gpu_shape() ? queue : NULL);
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
        : layer_is(l, TWO_PASSES) ? two_passes(l, &a, results)
                                  : shardloss_linear_enqueue(t->context, &a.linear, &a.problem,
                                                             &a.upstream, results, &l->steps);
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
    require(on_cuda() || !clFinish(info_of(l->trial->context).queue));
    tensors_after_call();
    return status;
}
