/* The public calls that return when their outputs are complete. */
#include "src/loss/driver.h"

static shardloss_status serve(shardloss_context *context, const char *name, sl_request request) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = (request.from_saved ? sl_begin_silent : sl_begin)(context, name);
    if (!request.emits && !request.results)
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT, "results is NULL");
    sl_call_run(context, &request);
    return error->status;
}

static sl_request emitting(const shardloss_problem *problem, shardloss_output kind,
                           shardloss_results *results, const DLTensor *output_gradient,
                           DLTensor *output) {
    return (sl_request){.problem = problem,
                        .results = results,
                        .kind = kind,
                        .output_gradient = output_gradient,
                        .output = output,
                        .emits = true};
}

shardloss_status shardloss_forward(shardloss_context *context, const shardloss_problem *problem,
                                   shardloss_results *results) {
    return serve(context, __func__, (sl_request){.problem = problem, .results = results});
}

shardloss_status shardloss_backward(shardloss_context *context, const shardloss_problem *problem,
                                    const void *saved, size_t saved_size,
                                    const shardloss_upstream *upstream, DLTensor *gradient) {
    sl_request request = emitting(problem, SHARDLOSS_EMIT_GRADIENT, NULL, NULL, gradient);
    request.upstream = upstream;
    request.is_backward = true;
    request.from_saved = saved != NULL;
    request.saved = saved;
    request.saved_size = saved_size;
    return serve(context, __func__, request);
}

shardloss_status shardloss_loss_grad(shardloss_context *context, const shardloss_problem *problem,
                                     const shardloss_upstream *upstream, shardloss_results *results,
                                     DLTensor *gradient) {
    sl_request request = emitting(problem, SHARDLOSS_EMIT_GRADIENT, results, NULL, gradient);
    request.upstream = upstream;
    return serve(context, __func__, request);
}

shardloss_status shardloss_softmax(shardloss_context *context, const shardloss_problem *problem,
                                   shardloss_results *results, DLTensor *output) {
    return serve(context, __func__,
                 emitting(problem, SHARDLOSS_EMIT_SOFTMAX, results, NULL, output));
}

shardloss_status shardloss_log_softmax(shardloss_context *context, const shardloss_problem *problem,
                                       shardloss_results *results, DLTensor *output) {
    return serve(context, __func__,
                 emitting(problem, SHARDLOSS_EMIT_LOG_SOFTMAX, results, NULL, output));
}

shardloss_status shardloss_softmax_backward(shardloss_context *context,
                                            const shardloss_problem *problem,
                                            const DLTensor *output_gradient, DLTensor *gradient) {
    return serve(
        context, __func__,
        emitting(problem, SHARDLOSS_EMIT_SOFTMAX_GRADIENT, NULL, output_gradient, gradient));
}

shardloss_status shardloss_log_softmax_backward(shardloss_context *context,
                                                const shardloss_problem *problem,
                                                const DLTensor *output_gradient,
                                                DLTensor *gradient) {
    return serve(
        context, __func__,
        emitting(problem, SHARDLOSS_EMIT_LOG_SOFTMAX_GRADIENT, NULL, output_gradient, gradient));
}

shardloss_status shardloss_topk(shardloss_context *context, const shardloss_problem *problem,
                                int64_t k, DLTensor *classes, DLTensor *log_probs) {
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    results.top_classes = classes;
    results.top_log_probs = log_probs;
    return serve(context, __func__,
                 (sl_request){.problem = problem, .results = &results, .is_topk = true, .k = k});
}
