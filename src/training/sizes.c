/* The sizes of the fused output layer's chunks and tiles, and the memory for them. */
#include "src/training/layer.h"

enum {
    /* Each chunk costs three passes over the weight. Beyond these rows they hardly show. */
    HOST_CHUNK_ROWS = 512,
    DEVICE_CHUNK_ROWS = 2048,
    /* A 16-bit weight gradient takes memory for its lower halves, and the logits make way. */
    HOST_CHUNK_ROWS_BESIDE_HALVES = 144,
    /* With few classes a chunk has more rows, to be worth its messages. With very many it has
     * fewer, down to where the products would only wait for memory. */
    LEAST_CHUNK_BYTES = 4 << 20,
    MOST_CHUNK_BYTES = 512 << 20,
    FEWEST_CHUNK_ROWS = 32,
    /* Classes in one product on the host, whose tiles stay in cache from one step to the next. */
    HOST_TILE = 768,
    DEVICE_TILE_ELEMENTS = 1 << 25,
    /* Multiplications that repay the start of a thread. */
    WORTH_A_WORKER = 1 << 23,
    FEWEST_CLASSES_A_WORKER = 64
};

static bool has_narrow_weight_gradient(const sl_layer *layer) {
    return layer->tensors[SL_WEIGHT_GRADIENT].given.element_bytes == 2;
}

/* Whole cache lines, and an odd number of them, so that the rows spread over the cache's sets. */
static int64_t logits_stride(const sl_layer *layer) {
    return (sl_divide_up(layer->call.count, 16) | 1) * 16;
}

static int64_t choose_chunk_rows(const sl_layer *layer) {
    const sl_multiplier *multiplier = &layer->workspace->multiplier;
    int64_t row_elements = sl_max(logits_stride(layer), layer->features);
    int64_t row_bytes = row_elements * (int64_t)sizeof(float), rows = layer->given.chunk_rows;
    if (rows == 0) {
        rows = !multiplier->on_host                ? DEVICE_CHUNK_ROWS
               : has_narrow_weight_gradient(layer) ? HOST_CHUNK_ROWS_BESIDE_HALVES
                                                   : HOST_CHUNK_ROWS;
        rows = sl_max(rows, LEAST_CHUNK_BYTES / row_bytes);
        rows = sl_min(rows, sl_max(FEWEST_CHUNK_ROWS, MOST_CHUNK_BYTES / row_bytes));
    }
    int64_t most = (int64_t)(multiplier->device->buffer_limit / row_bytes);
    if (!multiplier->on_host)
        most = sl_min(most, INT32_MAX / row_elements);
    return sl_max(1, sl_min(sl_min(rows, most), layer->active));
}

static void choose_tiles(sl_layer *layer, int64_t rows) {
    const sl_multiplier *multiplier = &layer->workspace->multiplier;
    int64_t classes = layer->call.count, workers = 1;
    if (multiplier->on_host) {
        workers = sl_min(sl_min(multiplier->device->threads, SL_MOST_WORKERS),
                         classes / FEWEST_CLASSES_A_WORKER);
        workers = sl_min(workers, rows * classes / sl_divide_up(WORTH_A_WORKER, layer->features));
    }
    layer->workers = (int)sl_max(1, workers);
    int64_t tile =
        multiplier->on_host ? HOST_TILE : DEVICE_TILE_ELEMENTS / sl_max(layer->features, 256);
    layer->tile = sl_max(1, sl_min(tile, classes));
}

/* The hidden states, the bias and their gradients are small beside the products, so the host
 * gathers, converts and sums them. Only the weight and its gradient go to the multiplier. */
static bool stage_tensors(sl_layer *layer) {
    sl_training_workspace *workspace = layer->workspace;
    for (int i = 0; i < SL_LAYER_TENSORS; i++) {
        bool on_host = workspace->multiplier.on_host || (i != SL_WEIGHT && i != SL_WEIGHT_GRADIENT);
        if (!sl_stage(layer->call.context, &layer->tensors[i], on_host,
                      i < SL_HIDDEN_GRADIENT || sl_layer_adds(layer, i),
                      &workspace->layer_copies[i]))
            return false;
    }
    return true;
}

static bool reserve_matrices(sl_layer *layer, int64_t rows) {
    sl_training_workspace *workspace = layer->workspace;
    bool bf16 =
        workspace->multiplier.has_bf16 && layer->tensors[SL_HIDDEN].given.type.code == kDLBfloat;
    bool of_hidden = sl_layer_has(layer, SL_HIDDEN_GRADIENT);
    bool of_bias = sl_layer_has(layer, SL_BIAS_GRADIENT);
    int64_t features = layer->features, classes = layer->call.count, workers = layer->workers;
    const struct {
        bool needed, mirrored;
        int type;
        int64_t rows, columns;
    } wanted[SL_MATRICES] = {
        [SL_CHUNK_HIDDEN] = {true, true, bf16 ? TYPE_BF16 : TYPE_F32, rows, features},
        [SL_CHUNK_LOGITS] = {true, false, TYPE_F32, rows, logits_stride(layer)},
        [SL_CHUNK_ONES] = {of_bias, true, TYPE_F32, 1, rows},
        [SL_CHUNK_SHARES] = {of_hidden, true, TYPE_F32, workers * rows, features},
        [SL_WIDE_BIAS] = {sl_layer_has(layer, SL_BIAS), true, TYPE_F32, 1, classes},
        [SL_BIAS_SUM] = {of_bias, true, TYPE_F32, 1, classes},
        /* Another rank's wish may add chunks to a call in which this one wants a single one. */
        [SL_LOWER_HALVES] = {has_narrow_weight_gradient(layer), false, TYPE_BF16, classes,
                             features},
        [SL_WEIGHT_TILES] = {true, false, TYPE_F32, workers * layer->tile, features},
        [SL_LOGIT_TILES] = {bf16 && layer->backward, false, TYPE_BF16, workers * rows, layer->tile},
    };
    for (int i = 0; i < SL_MATRICES; i++) {
        layer->matrices[i] = (sl_matrix){.type = wanted[i].type,
                                         .rows = wanted[i].rows,
                                         .columns = wanted[i].columns,
                                         .row_stride = wanted[i].columns};
        if (wanted[i].needed &&
            !sl_matrix_reserve(&workspace->multiplier, &workspace->matrices[i], wanted[i].mirrored,
                               &layer->matrices[i], layer->call.error))
            return false;
    }
    return true;
}

/* Several ranks keep all rows' gradients for one sum. A single rank needs only a chunk's. */
static bool reserve_hidden_sum(sl_layer *layer, int64_t rows) {
    sl_scratch *memory = &layer->workspace->hidden_sum;
    if (!sl_layer_has(layer, SL_HIDDEN_GRADIENT))
        return true;
    if (layer->call.context->group.ranks > 1)
        rows = layer->active;
    bool ok = sl_scratch_reserve(memory, rows * layer->features * sizeof(float), layer->call.error);
    layer->hidden_sum =
        (sl_matrix){TYPE_F32, rows, layer->features, 0, layer->features, 1, memory->data, NULL};
    return ok;
}

bool sl_reserve_products(sl_layer *layer) {
    sl_device *device = &layer->call.context->device;
    if (!sl_multiplier_open(&layer->workspace->multiplier, device, layer->call.error))
        return false;
    int64_t rows = choose_chunk_rows(layer);
    layer->chunks = sl_divide_up(layer->active, rows);
    choose_tiles(layer, rows);
    /* The host is about to read memory that the queue's earlier work may be writing. */
    return sl_device_finish(device, layer->call.error) && stage_tensors(layer) &&
           reserve_matrices(layer, rows) && reserve_hidden_sum(layer, rows);
}
