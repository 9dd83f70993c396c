/* The public calls of the loss and the softmax. Each is a request to run.c. */
#include "src/loss/plan.h"
#include "src/loss/run.h"

static shardloss_status serve(shardloss_context *context, const char *name, sl_request request) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = sl_begin(context, name);
    if (request.operation == SL_FORWARD && !request.results)
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT, "results is NULL");
    sl_call call;
    sl_run(context, &request, &call, NULL, NULL);
    sl_plan_release(&call.plan);
    return error->status;
}

shardloss_status shardloss_forward(shardloss_context *context, const shardloss_problem *problem,
                                   shardloss_results *results) {
    return serve(context, __func__,
                 (sl_request){.operation = SL_FORWARD, .problem = problem, .results = results});
}

shardloss_status shardloss_backward(shardloss_context *context, const shardloss_problem *problem,
                                    const void *saved, size_t saved_size,
                                    const shardloss_upstream *upstream, DLTensor *gradient) {
    return serve(context, __func__,
                 (sl_request){.operation = SL_BACKWARD,
                              .problem = problem,
                              .upstream = upstream,
                              .saved = saved,
                              .saved_size = saved_size,
                              .output = gradient});
}

shardloss_status shardloss_loss_grad(shardloss_context *context, const shardloss_problem *problem,
                                     const shardloss_upstream *upstream, shardloss_results *results,
                                     DLTensor *gradient) {
    return serve(context, __func__,
                 (sl_request){.operation = SL_LOSS_GRAD,
                              .problem = problem,
                              .upstream = upstream,
                              .results = results,
                              .output = gradient});
}

shardloss_status shardloss_softmax(shardloss_context *context, const shardloss_problem *problem,
                                   shardloss_results *results, DLTensor *output) {
    return serve(
        context, __func__,
        (sl_request){
            .operation = SL_SOFTMAX, .problem = problem, .results = results, .output = output});
}

shardloss_status shardloss_log_softmax(shardloss_context *context, const shardloss_problem *problem,
                                       shardloss_results *results, DLTensor *output) {
    return serve(
        context, __func__,
        (sl_request){
            .operation = SL_LOG_SOFTMAX, .problem = problem, .results = results, .output = output});
}

shardloss_status shardloss_softmax_backward(shardloss_context *context,
                                            const shardloss_problem *problem,
                                            const DLTensor *output_gradient, DLTensor *gradient) {
    return serve(context, __func__,
                 (sl_request){.operation = SL_SOFTMAX_BACKWARD,
                              .problem = problem,
                              .output_gradient = output_gradient,
                              .output = gradient});
}

shardloss_status shardloss_log_softmax_backward(shardloss_context *context,
                                                const shardloss_problem *problem,
                                                const DLTensor *output_gradient,
                                                DLTensor *gradient) {
    return serve(context, __func__,
                 (sl_request){.operation = SL_LOG_SOFTMAX_BACKWARD,
                              .problem = problem,
                              .output_gradient = output_gradient,
                              .output = gradient});
}
