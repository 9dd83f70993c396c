/* The fused output layer's three products. Each worker has a range of the shard's classes, which it
 * takes a tile at a time: a tile that needs converting is used while it is still in cache. */
#include "src/data/copy.h"
#include "src/training/layer.h"

typedef struct task {
    const sl_layer *layer;
    sl_multiplier *multiplier;
    sl_chunk chunk;
    sl_matrix hidden, logits;
} task;

typedef struct range {
    int64_t first, count;
} range;

/* The last two axes. With one axis, it is a row. */
static sl_matrix matrix_of(const sl_layer *layer, int which) {
    const sl_tensor *t = &layer->tensors[which].near;
    int last = t->axes - 1;
    return (sl_matrix){.type = t->element_bytes == 4       ? TYPE_F32
                               : t->type.code == kDLBfloat ? TYPE_BF16
                                                           : TYPE_F16,
                       .rows = last ? t->shape[last - 1] : 1,
                       .columns = t->shape[last],
                       .offset = t->offset / t->element_bytes,
                       .row_stride = last ? t->strides[last - 1] : 0,
                       .column_stride = t->strides[last],
                       .host = t->host,
                       .memory = t->memory};
}

/* Of the hidden states or their gradient. */
static sl_matrix row_of(const sl_layer *layer, int which, int64_t row) {
    const sl_tensor *tensor = &layer->tensors[which].near;
    sl_matrix line = sl_matrix_rows(matrix_of(layer, which), 0, 1);
    for (int axis = tensor->axes - 2; axis >= 0; row /= tensor->shape[axis--])
        line.offset += row % tensor->shape[axis] * tensor->strides[axis];
    return line;
}

/* The first `rows` rows of a worker's own part. */
static sl_matrix part_of(const sl_layer *layer, int which, int worker, int64_t rows) {
    sl_matrix all = layer->matrices[which];
    return sl_matrix_rows(all, all.rows / layer->workers * worker, rows);
}

static range share_of(int64_t total, int worker, int workers) {
    range share;
    shardloss_even_shard(total, worker, workers, &share.first, &share.count);
    return share;
}

/* A worker's tiles, in turn. Start from an empty one. */
static bool next_tile(const sl_layer *layer, int worker, range *tile) {
    range share = share_of(layer->call.count, worker, layer->workers);
    tile->first = tile->count ? tile->first + tile->count : share.first;
    tile->count = sl_min(layer->tile, share.first + share.count - tile->first);
    return tile->count > 0;
}

static bool mirror(const sl_layer *layer, int which, int64_t rows, bool to_device) {
    const sl_matrix *m = &layer->matrices[which];
    return (to_device ? sl_buffer_push : sl_buffer_pull)(
        &layer->call.context->device, &layer->workspace->matrices[which], 0,
        rows * m->row_stride * sl_matrix_element_bytes(m->type), layer->call.error);
}

/* Leaves *matrix as a product can read it, by way of `spare` if it must. */
static bool make_factor(const task *t, sl_matrix *matrix, sl_matrix spare, sl_error *error) {
    if (matrix->type == t->hidden.type && sl_can_multiply(t->multiplier, matrix))
        return true;
    sl_matrix from = *matrix;
    *matrix = sl_matrix_columns(spare, 0, from.columns);
    matrix->type = t->hidden.type;
    return sl_convert(t->multiplier, (sl_conversion){.from = &from, .to = matrix}, error);
}

static bool weight_tile(const task *t, int worker, range tile, sl_matrix *weight, sl_error *error) {
    *weight = sl_matrix_rows(matrix_of(t->layer, SL_WEIGHT), tile.first, tile.count);
    return make_factor(t, weight, part_of(t->layer, SL_WEIGHT_TILES, worker, tile.count), error);
}

static bool make_logits(const void *argument, int worker, sl_error *error) {
    const task *t = argument;
    bool has_bias = sl_layer_has(t->layer, SL_BIAS), ok = true;
    for (range tile = {0}; ok && next_tile(t->layer, worker, &tile);) {
        sl_matrix logits = sl_matrix_columns(t->logits, tile.first, tile.count), weight;
        sl_matrix bias =
            sl_matrix_columns(t->layer->matrices[SL_WIDE_BIAS], tile.first, tile.count);
        bias.row_stride = 0;
        ok = weight_tile(t, worker, tile, &weight, error) &&
             sl_multiply(t->multiplier,
                         &(sl_product){t->hidden, sl_transposed(weight), logits, false}, error) &&
             (!has_bias ||
              sl_convert(t->multiplier, (sl_conversion){&bias, &logits, &logits, NULL}, error));
    }
    return ok;
}

/* Between the first chunk and the last, a 16-bit gradient holds the upper halves of f32 sums. */
static bool add_weight_gradient(const task *t, int worker, range tile, sl_matrix slopes,
                                sl_error *error) {
    const sl_layer *layer = t->layer;
    bool first = t->chunk.first == 0, last = t->chunk.first + t->chunk.rows == layer->active;
    bool add = !first || sl_layer_adds(layer, SL_WEIGHT_GRADIENT);
    sl_matrix to = sl_matrix_rows(matrix_of(layer, SL_WEIGHT_GRADIENT), tile.first, tile.count);
    sl_product product = {sl_transposed(slopes), t->hidden, to, add};
    if (to.type == TYPE_F32 && sl_can_multiply(t->multiplier, &to)) {
        if (sl_blas_layout_of(&to).transposed)
            product = (sl_product){sl_transposed(t->hidden), slopes, sl_transposed(to), add};
        return sl_multiply(t->multiplier, &product, error);
    }
    product.c = part_of(layer, SL_WEIGHT_TILES, worker, tile.count);
    product.add = false;
    sl_matrix plus = to;
    sl_matrix lower = sl_matrix_rows(layer->matrices[SL_LOWER_HALVES], tile.first, tile.count);
    bool narrow = to.type != TYPE_F32;
    plus.type = narrow && !first ? TYPE_UPPER_HALF : plus.type;
    to.type = narrow && !last ? TYPE_UPPER_HALF : to.type;
    sl_conversion sum = {&product.c, add ? &plus : NULL, &to, narrow ? &lower : NULL};
    return sl_multiply(t->multiplier, &product, error) && sl_convert(t->multiplier, sum, error);
}

static bool add_bias_gradient(const task *t, range tile, sl_matrix slopes, sl_error *error) {
    const sl_matrix *all = t->layer->matrices;
    sl_product product = {sl_matrix_columns(all[SL_CHUNK_ONES], 0, t->chunk.rows), slopes,
                          sl_matrix_columns(all[SL_BIAS_SUM], tile.first, tile.count),
                          t->chunk.first > 0};
    return sl_multiply(t->multiplier, &product, error);
}

static bool add_gradients(const void *argument, int worker, sl_error *error) {
    const task *t = argument;
    const sl_layer *layer = t->layer;
    sl_product of_hidden = {.c = part_of(layer, SL_CHUNK_SHARES, worker, t->chunk.rows)};
    bool ok = true;
    for (range tile = {0}; ok && next_tile(layer, worker, &tile); of_hidden.add = true) {
        sl_matrix slopes = sl_matrix_columns(t->logits, tile.first, tile.count);
        ok =
            (!sl_layer_has(layer, SL_BIAS_GRADIENT) || add_bias_gradient(t, tile, slopes, error)) &&
            make_factor(t, &slopes, part_of(layer, SL_LOGIT_TILES, worker, slopes.rows), error);
        of_hidden.a = slopes;
        if (ok && sl_layer_has(layer, SL_HIDDEN_GRADIENT))
            ok = weight_tile(t, worker, tile, &of_hidden.b, error) &&
                 sl_multiply(t->multiplier, &of_hidden, error);
        if (ok && sl_layer_has(layer, SL_WEIGHT_GRADIENT))
            ok = add_weight_gradient(t, worker, tile, slopes, error);
    }
    return ok;
}

static bool sums_over_ranks(const sl_layer *layer) {
    return layer->call.context->group.ranks > 1 && sl_layer_has(layer, SL_HIDDEN_GRADIENT);
}

/* In the workers' order, so that a repeated call gives the same bits. */
static bool add_shares(const void *argument, int worker, sl_error *error) {
    (void)error;
    const task *t = argument;
    const sl_layer *layer = t->layer;
    range rows = share_of(t->chunk.rows, worker, layer->workers);
    int64_t first = rows.first + (sums_over_ranks(layer) ? t->chunk.first : 0);
    sl_matrix sum = sl_matrix_rows(layer->hidden_sum, first, rows.count);
    for (int other = 0; other < layer->workers; other++) {
        sl_matrix share =
            sl_matrix_rows(part_of(layer, SL_CHUNK_SHARES, other, 0), rows.first, rows.count);
        sl_convert_on_host((sl_conversion){
            .from = layer->call.count ? &share : NULL, .plus = other ? &sum : NULL, .to = &sum});
    }
    return true;
}

/* Sets part of a gradient in the host's reach, or adds to it. A NULL value is zeros. */
static void deliver(const sl_layer *layer, int gradient, const sl_matrix *value, sl_matrix to) {
    bool add = sl_layer_adds(layer, gradient);
    if (value || !add)
        sl_convert_on_host((sl_conversion){.from = value, .plus = add ? &to : NULL, .to = &to});
}

/* From the start of hidden_sum. */
static void deliver_hidden_gradient(const sl_layer *layer, sl_chunk chunk) {
    for (int64_t i = 0; i < chunk.rows; i++) {
        sl_matrix sum = sl_matrix_rows(layer->hidden_sum, i, 1);
        deliver(layer, SL_HIDDEN_GRADIENT, &sum,
                row_of(layer, SL_HIDDEN_GRADIENT, layer->active_rows[chunk.first + i]));
    }
}

static bool run_task(const sl_layer *layer, sl_chunk chunk, sl_work *work) {
    task t = {layer, &layer->workspace->multiplier, chunk,
              sl_matrix_rows(layer->matrices[SL_CHUNK_HIDDEN], 0, chunk.rows),
              sl_matrix_rows(layer->matrices[SL_CHUNK_LOGITS], 0, chunk.rows)};
    return sl_run_workers(t.multiplier, layer->workers, work, &t, layer->call.error);
}

bool sl_begin_products(sl_layer *layer) {
    bool ok = true;
    if (sl_layer_has(layer, SL_BIAS) && layer->active) {
        sl_matrix bias = matrix_of(layer, SL_BIAS);
        sl_convert_on_host((sl_conversion){.from = &bias, .to = &layer->matrices[SL_WIDE_BIAS]});
        ok = mirror(layer, SL_WIDE_BIAS, 1, true);
    }
    if (sl_layer_has(layer, SL_BIAS_GRADIENT) && layer->active) {
        const sl_matrix *ones = &layer->matrices[SL_CHUNK_ONES];
        for (int64_t i = 0; i < ones->columns; i++)
            ((float *)ones->host)[i] = 1;
        ok = ok && mirror(layer, SL_CHUNK_ONES, 1, true);
    }
    return sl_device_finish(&layer->call.context->device, layer->call.error) && ok;
}

bool sl_make_logits(sl_layer *layer, sl_chunk chunk) {
    for (int64_t i = 0; i < chunk.rows; i++) {
        sl_matrix from = row_of(layer, SL_HIDDEN, layer->active_rows[chunk.first + i]);
        sl_matrix to = sl_matrix_rows(layer->matrices[SL_CHUNK_HIDDEN], i, 1);
        sl_convert_on_host((sl_conversion){.from = &from, .to = &to});
    }
    return mirror(layer, SL_CHUNK_HIDDEN, chunk.rows, true) && run_task(layer, chunk, make_logits);
}

static bool pull(const sl_layer *layer, int which, int64_t rows) {
    return mirror(layer, which, rows, false) &&
           sl_device_finish(&layer->call.context->device, layer->call.error);
}

bool sl_add_gradients(sl_layer *layer, sl_chunk chunk) {
    if (!run_task(layer, chunk, add_gradients))
        return false;
    if (!sl_layer_has(layer, SL_HIDDEN_GRADIENT))
        return true;
    if (!pull(layer, SL_CHUNK_SHARES, chunk.rows) || !run_task(layer, chunk, add_shares))
        return false;
    if (!sums_over_ranks(layer))
        deliver_hidden_gradient(layer, chunk);
    return true;
}

static void finish_hidden_gradient(const sl_layer *layer) {
    if (sums_over_ranks(layer))
        deliver_hidden_gradient(layer, (sl_chunk){0, layer->active});
    for (int64_t row = 0, next = 0; row < layer->call.rows; row++) {
        if (next < layer->active && layer->active_rows[next] == row)
            next++;
        else
            deliver(layer, SL_HIDDEN_GRADIENT, NULL, row_of(layer, SL_HIDDEN_GRADIENT, row));
    }
}

/* The classes that no product has reached: the padding, or all if no row is active. */
static range untouched_classes(const sl_layer *layer) {
    int64_t first = layer->active ? layer->call.count : 0;
    return (range){first, layer->call.width - first};
}

static bool finish_bias_gradient(const sl_layer *layer) {
    range rest = untouched_classes(layer);
    sl_matrix gradient = matrix_of(layer, SL_BIAS_GRADIENT);
    if (!pull(layer, SL_BIAS_SUM, 1))
        return false;
    deliver(layer, SL_BIAS_GRADIENT, &layer->matrices[SL_BIAS_SUM],
            sl_matrix_columns(gradient, 0, rest.first));
    deliver(layer, SL_BIAS_GRADIENT, NULL, sl_matrix_columns(gradient, rest.first, rest.count));
    return true;
}

static bool finish_weight_gradient(const sl_layer *layer) {
    shardloss_context *context = layer->call.context;
    const sl_tensor *gradient = &layer->tensors[SL_WEIGHT_GRADIENT].near;
    range rest = untouched_classes(layer);
    if (sl_layer_adds(layer, SL_WEIGHT_GRADIENT) || rest.count == 0)
        return true;
    int64_t shape[] = {rest.count, layer->features};
    int64_t strides[] = {gradient->strides[0], gradient->strides[1]};
    int64_t skipped = rest.first * strides[0] * gradient->element_bytes;
    DLTensor rows = {NULL, {kDLCPU, 0}, 2, gradient->type, shape, strides, 0};
    if (gradient->host) {
        rows.data = gradient->host + skipped;
    } else {
        rows.data = gradient->memory;
        rows.device.device_type = kDLOpenCL;
        rows.byte_offset = gradient->offset + skipped;
    }
    sl_tensor zeros;
    return sl_tensor_read(&context->device, &rows, gradient->name, &zeros, &context->error) &&
           sl_zero(context, &zeros, &context->error) &&
           sl_device_finish(&context->device, &context->error);
}

bool sl_end_products(sl_layer *layer) {
    sl_call *call = &layer->call;
    sl_group *group = &call->context->group;
    if (sums_over_ranks(layer) && layer->active && sl_share_failure(group, call->error))
        sl_group_sum(group, (float *)layer->hidden_sum.host, layer->active * layer->features,
                     call->error);
    if (sl_failed(call))
        return false;
    if (sl_layer_has(layer, SL_HIDDEN_GRADIENT))
        finish_hidden_gradient(layer);
    bool ok = (!sl_layer_has(layer, SL_BIAS_GRADIENT) || finish_bias_gradient(layer)) &&
              (!sl_layer_has(layer, SL_WEIGHT_GRADIENT) || finish_weight_gradient(layer));
    for (int i = SL_HIDDEN_GRADIENT; ok && i < SL_LAYER_TENSORS; i++)
        ok = sl_write_back(call->context, &layer->tensors[i]);
    return ok;
}
