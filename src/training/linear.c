/* The fused output layer. For each chunk of rows: a product, the loss in place, two products. */
#include "src/training/layer.h"

/* The loss's calls each start the context's account anew. */
typedef struct account {
    const char *operation;
    int64_t messages;
    double scan_seconds, combine_seconds, emit_seconds;
} account;

static account account_of(const shardloss_context *context) {
    return (account){context->group.operation, context->group.messages, context->scan_seconds,
                     context->combine_seconds, context->emit_seconds};
}

/* Collective. Follows a call of the loss, which may leave a failure for the next call to share. */
static bool resume(shardloss_context *context, account before) {
    context->group.operation = before.operation;
    context->group.messages += before.messages;
    context->scan_seconds += before.scan_seconds;
    context->combine_seconds += before.combine_seconds;
    context->emit_seconds += before.emit_seconds;
    sl_clear_error(&context->deferred);
    return sl_share_failure(&context->group, &context->error);
}

static bool rank_classes(const sl_layer *layer, sl_chunk_loss *loss) {
    shardloss_context *context = layer->call.context;
    shardloss_problem problem = loss->problem;
    problem.labels = problem.label_weights = problem.class_weights = problem.row_weights = NULL;
    problem.label_smoothing = 0;
    account before = account_of(context);
    shardloss_topk(context, &problem, layer->k, &loss->top_classes, NULL);
    return resume(context, before);
}

static bool take_loss(sl_layer *layer, sl_chunk_loss *loss) {
    shardloss_context *context = layer->call.context;
    account before = account_of(context);
    if (layer->backward)
        shardloss_loss_grad(context, &loss->problem, &loss->upstream, &loss->results,
                            &loss->logits);
    else
        shardloss_forward(context, &loss->problem, &loss->results);
    shardloss_results *totals = &layer->call.results;
    totals->sum += loss->results.sum;
    totals->z_loss += loss->results.z_loss;
    totals->correct += loss->results.correct;
    return resume(context, before);
}

/* False if all ranks have failed. A failure in this rank's last products is still to be shared. */
static bool run_chunk(sl_layer *layer, sl_chunk chunk) {
    sl_call *call = &layer->call;
    sl_chunk_loss loss;
    sl_describe_chunk(layer, chunk, &loss);
    if (!sl_failed(call))
        sl_make_logits(layer, chunk);
    if (!sl_share_failure(&call->context->group, call->error) ||
        (layer->k && !rank_classes(layer, &loss)) || !take_loss(layer, &loss))
        return false;
    if (layer->backward)
        sl_add_gradients(layer, chunk);
    return true;
}

static void run(sl_layer *layer) {
    sl_call *call = &layer->call;
    sl_begin_products(layer);
    for (int64_t i = 0; i < layer->chunks; i++) {
        sl_chunk chunk;
        /* The chunks are as even as shards are. */
        chunk.first = layer->active / layer->chunks * i + sl_min(i, layer->active % layer->chunks);
        chunk.rows = layer->active / layer->chunks + (i < layer->active % layer->chunks);
        if (!run_chunk(layer, chunk))
            return;
    }
    if (sl_end_products(layer))
        sl_scatter_results(layer);
    sl_share_failure(&call->context->group, call->error);
}

shardloss_status shardloss_linear_loss(shardloss_context *context, const shardloss_linear *layer,
                                       const shardloss_problem *problem,
                                       const shardloss_upstream *upstream,
                                       shardloss_results *results) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = sl_begin(context, __func__);
    sl_layer l = {
        .call = {.context = context,
                 .error = error,
                 .request = {.operation = SL_FORWARD, .upstream = upstream, .results = results}},
        .workspace = &context->workspace.training};
    if (sl_layer_check(&l, layer, problem))
        run(&l);
    for (int i = 0; i < SL_LAYER_TENSORS; i++)
        sl_unstage(&l.tensors[i]);
    return error->status;
}
