/* The fused output layer's public calls. */
#include "src/loss/check.h"
#include "src/training/layer.h"

static bool gathers(const shardloss_linear *given) {
    shardloss_linear layer = SHARDLOSS_LINEAR_INIT;
    sl_error reported_later = {0};
    return sl_read_struct(&layer, sizeof layer, given, "", &reported_later) && layer.gather_rows;
}

static shardloss_status run(shardloss_context *context, const char *operation,
                            const shardloss_linear *layer, sl_request loss, bool is_queued) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = (is_queued ? sl_begin_silent : sl_begin)(context, operation);
    sl_layer_request request = {layer, loss, 0};
    if (is_queued && !loss.steps)
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT, "steps is NULL");
    else if (gathers(layer))
        sl_run_gathered(context, &request);
    else
        sl_run_layer(context, &request);
    return error->status;
}

shardloss_status shardloss_linear_loss(shardloss_context *context, const shardloss_linear *layer,
                                       const shardloss_problem *problem,
                                       const shardloss_upstream *upstream,
                                       shardloss_results *results) {
    sl_request loss = {.problem = problem, .upstream = upstream, .results = results};
    /* A rank that gathers must not take another's first message for one of its own kind. */
    return run(context, gathers(layer) ? "shardloss_linear_loss with gather_rows" : __func__, layer,
               loss, false);
}

shardloss_status shardloss_linear_enqueue(shardloss_context *context, const shardloss_linear *layer,
                                          const shardloss_problem *problem,
                                          const shardloss_upstream *upstream,
                                          shardloss_results *results,
                                          const shardloss_steps *steps) {
    sl_request loss = {
        .problem = problem, .upstream = upstream, .results = results, .steps = steps};
    return run(context, __func__, layer, loss, true);
}

shardloss_status shardloss_linear_backward(shardloss_context *context,
                                           const shardloss_linear *layer,
                                           const shardloss_problem *problem,
                                           const shardloss_upstream *upstream,
                                           const shardloss_steps *steps) {
    sl_request loss = {
        .problem = problem, .upstream = upstream, .steps = steps, .from_saved = true};
    return run(context, __func__, layer, loss, true);
}

shardloss_status shardloss_size_linear(shardloss_context *context, const shardloss_linear *layer,
                                       const shardloss_problem *problem,
                                       const shardloss_results *results, shardloss_steps *steps) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = sl_begin_local(context);
    sl_layer_request request = {
        layer, {.problem = problem, .results = (shardloss_results *)results, .steps = steps}, 0};
    sl_layer measured = {0};
    if (!steps) {
        sl_set_error(error, SHARDLOSS_INVALID_ARGUMENT, "steps is NULL");
    } else if (gathers(layer) ? sl_measure_gathered(&measured, context, &request)
                              : sl_measure_layer(&measured, context, &request, true)) {
        steps->workspace_bytes = measured.call.workspace.bytes;
        steps->saved_bytes = sl_saved_bytes(&measured.call);
    }
    return error->status;
}
