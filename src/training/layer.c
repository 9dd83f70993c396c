/* The fused output layer's one loop. For each chunk: its logits, the loss in place, and the
 * gradients. */
#include "src/training/layer.h"

/* Where the loss finds a head's logits. */
static sl_place logits_for_loss(const sl_layer *layer, const sl_head *head) {
    return head->logits_on_device == ABSENT ? head->matrices[SL_CHUNK_LOGITS].place
                                            : sl_workspace_at(&layer->call, head->logits_on_device);
}

/* Only where the host multiplies for a device with its own memory. */
static void move_logits(const sl_layer *layer, const sl_head *head, int64_t rows, bool to_device) {
    const sl_algebra *algebra = &layer->reach.algebra;
    const sl_matrix *logits = &head->matrices[SL_CHUNK_LOGITS];
    if (head->logits_on_device == ABSENT || sl_algebra_failed(algebra))
        return;
    void *host = sl_place_address(logits->place);
    size_t bytes = rows * logits->row_stride * sizeof(float);
    if (to_device)
        sl_device_write(algebra->device, logits_for_loss(layer, head), host, bytes, algebra->error);
    else
        sl_device_read(algebra->device, logits_for_loss(layer, head), host, bytes, algebra->error);
}

/* False if all ranks have failed. */
static bool run_chunk(sl_layer *layer, sl_range chunk) {
    sl_place logits[2] = {0};
    sl_make_logits(layer, chunk);
    for (int i = 0; i < layer->head_count; i++) {
        move_logits(layer, &layer->heads[i], chunk.count, true);
        logits[i] = logits_for_loss(layer, &layer->heads[i]);
    }
    if (!sl_call_tile(&layer->call, (sl_tile){chunk.first, chunk.count, logits[0], logits[1]}))
        return false;
    sl_await_queue(&layer->reach);
    if (layer->call.request.emits) {
        move_logits(layer, &layer->heads[0], chunk.count, false);
        sl_add_gradients(layer, chunk);
    }
    return true;
}

static bool run(sl_layer *layer) {
    sl_lay_out_layer(layer);
    if (layer->head_count > 1 && !sl_place_teacher(layer))
        return false;
    sl_begin_logits(layer);
    sl_begin_gradients(layer);
    int64_t chunks = sl_divide_up(layer->rows, layer->call.tile_rows);
    for (int64_t i = 0; i < chunks; i++)
        if (!run_chunk(layer, sl_share_of(layer->rows, i, chunks)))
            return false;
    return sl_end_gradients(layer) && sl_call_end(&layer->call);
}

void sl_return_results(const sl_layer *layer) {
    shardloss_results *to = layer->request->loss.results;
    const shardloss_results *from = &layer->results;
    if (!to)
        return;
    to->loss = from->loss;
    to->z_loss = from->z_loss;
    to->sum = from->sum;
    to->denominator = from->denominator;
    to->count = from->count;
    to->correct = from->correct;
}

void sl_run_layer(shardloss_context *context, const sl_layer_request *request) {
    sl_layer layer = {0};
    sl_request loss = sl_check_layer(&layer, context, request, false);
    if (sl_call_begin(&layer.call, context, &loss) && run(&layer))
        sl_return_results(&layer);
    else if (layer.call.waits) /* the device may still hold the caller's memory */
        sl_device_finish(&context->device, &context->error);
}

bool sl_measure_layer(sl_layer *layer, shardloss_context *context, const sl_layer_request *request,
                      bool shapes_only) {
    sl_request loss = sl_check_layer(layer, context, request, shapes_only);
    return context->error.status == SHARDLOSS_OK && sl_call_measure(&layer->call, context, &loss);
}
