/* Where the fused output layer's products run, the sizes of its chunks and tiles, and its memory.
 */
#include "src/training/layer.h"

enum {
    /* Each chunk costs three passes over the weight. Beyond these rows they hardly show. */
    HOST_CHUNK_ROWS = 512,
    DEVICE_CHUNK_ROWS = 2048,
    /* A 16-bit weight gradient takes memory for its rest, and the logits make way: enough to stay
     * near a tenth of what the same loss takes on whole logits. */
    LABELS_ROWS_BESIDE_REST = 144,
    TEACHER_ROWS_BESIDE_REST = 416,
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
    FEWEST_CLASSES_A_WORKER = 64,
    ALIGNMENT = 256
};

/* A CPU multiplies on the host. So does a device that cannot hold one of the host's tensors. */
static bool multiplies_on_host(const sl_layer *layer) {
    const sl_device *device = &layer->call.context->device;
    if (device->shares_host_memory)
        return !device->gpu_shape;
    for (int i = 0; i < SL_LAYER_TENSORS; i++) {
        const sl_tensor *tensor = &layer->tensors[i].given;
        if (tensor->host &&
            (uint64_t)(tensor->elements * tensor->element_bytes) > device->buffer_limit)
            return true;
    }
    return false;
}

/* An f16 factor has 11 bits, like a TF32 one, and in f32 a small slope cannot underflow. */
static void choose_factors(sl_layer *layer) {
    for (int i = 0; i < layer->head_count; i++) {
        sl_head *head = &layer->heads[i];
        DLDataType type = layer->tensors[i * SL_HEAD_TENSORS].given.type;
        bool bf16 = type.code == kDLBfloat && layer->reach.algebra.blas->has_bf16;
        head->factor_type = bf16 ? MATRIX_BF16 : MATRIX_F32;
        head->allows_tf32 = type.bits == 16 && !bf16;
        head->matrices = layer->matrices + i * SL_HEAD_MATRICES;
    }
}

static int64_t most_features(const sl_layer *layer) {
    return sl_max(layer->heads[0].features, layer->heads[1].features);
}

/* Whole cache lines, and an odd number of them, so that the rows spread over the cache's sets. */
static int64_t logits_stride(int64_t classes) {
    return (sl_divide_up(classes, 16) | 1) * 16;
}

static bool has_narrow_weight_gradient(const sl_layer *layer) {
    return layer->tensors[SL_WEIGHT_GRADIENT].given.element_bytes == 2;
}

/* The ranks of a queued call must choose alike, so it goes by an even share of the vocabulary.
 * Where that is not yet known, the least that it can be gives the most rows. */
static int64_t classes_to_plan_for(const sl_layer *layer) {
    const sl_call *call = &layer->call;
    if (!sl_is_queued(call))
        return layer->classes;
    int64_t least = call->problem.vocab_size ? call->problem.vocab_size : layer->classes;
    return sl_divide_up(call->measures || call->unplaced ? least : call->vocabulary,
                        sl_ranks(call));
}

static int64_t usual_chunk_rows(const sl_layer *layer, int64_t row_bytes) {
    const sl_call *call = &layer->call;
    bool makes_way =
        has_narrow_weight_gradient(layer) && !call->request.from_saved && !call->measures;
    int64_t rows = !layer->reach.algebra.on_host ? DEVICE_CHUNK_ROWS
                   : !makes_way                  ? HOST_CHUNK_ROWS
                   : layer->head_count > 1       ? TEACHER_ROWS_BESIDE_REST
                                                 : LABELS_ROWS_BESIDE_REST;
    rows = sl_max(rows, LEAST_CHUNK_BYTES / row_bytes);
    rows = sl_min(rows, sl_max(FEWEST_CHUNK_ROWS, MOST_CHUNK_BYTES / row_bytes));
    /* In one chunk an update needs no memory for the gradient, which would have H rows' worth. */
    return layer->given.update && call->rows <= rows + most_features(layer) ? call->rows : rows;
}

static int64_t choose_chunk_rows(const sl_layer *layer) {
    const sl_algebra *algebra = &layer->reach.algebra;
    int64_t row_elements = sl_max(logits_stride(classes_to_plan_for(layer)), most_features(layer));
    int64_t row_bytes = row_elements * (int64_t)sizeof(float), rows = layer->given.chunk_rows;
    rows = rows ? rows : usual_chunk_rows(layer, row_bytes);
    if (!algebra->on_host || !algebra->device->shares_host_memory) {
        /* One allocation holds it all, and CLBlast indexes that with an int. */
        int64_t most_bytes = sl_min((int64_t)algebra->device->buffer_limit, INT32_MAX * 4L);
        rows = sl_min(rows, most_bytes / 4 / layer->head_count / row_bytes);
    }
    return sl_max(1, sl_min(rows, layer->call.rows));
}

static void choose_tiles(sl_layer *layer, int64_t rows) {
    const sl_algebra *algebra = &layer->reach.algebra;
    int64_t classes = layer->classes, features = most_features(layer);
    int64_t worth = sl_divide_up(sl_divide_up(WORTH_A_WORKER, features), rows);
    layer->workers = sl_workers_for(algebra, classes, sl_max(worth, FEWEST_CLASSES_A_WORKER));
    int64_t elements = sl_min(DEVICE_TILE_ELEMENTS, (int64_t)algebra->device->buffer_limit / 64);
    int64_t tile = algebra->on_host ? HOST_TILE : elements / sl_max(features, 256) / 64 * 64;
    layer->tile = sl_max(1, sl_min(tile, classes));
}

/* Until the layer is laid out, a matrix's place is its offset among the others. */
static void add_matrix(sl_layer *layer, int which, bool needed, int type, int64_t rows,
                       int64_t columns) {
    layer->matrices[which] = (sl_matrix){0};
    if (!needed)
        return;
    layer->matrices[which] =
        (sl_matrix){type, rows, columns, columns, 1, {NULL, layer->matrices_bytes}, NULL, 0};
    layer->matrices_bytes += sl_round_up(rows * columns * sl_matrix_element_bytes(type), ALIGNMENT);
}

static void add_head_matrices(sl_layer *layer, int number, int64_t rows) {
    const sl_head *head = &layer->heads[number];
    int first = number * SL_HEAD_MATRICES;
    int64_t classes = layer->classes;
    bool has_bias = sl_layer_has(layer, number * SL_HEAD_TENSORS + SL_BIAS);
    add_matrix(layer, first + SL_CHUNK_HIDDEN, true, head->factor_type, rows, head->features);
    add_matrix(layer, first + SL_CHUNK_LOGITS, true, MATRIX_F32, rows, logits_stride(classes));
    add_matrix(layer, first + SL_WIDE_BIAS, has_bias, MATRIX_F32, classes, 1);
    add_matrix(layer, first + SL_ROW_FACTORS, layer->given.normalize, MATRIX_F32, rows, 1);
    add_matrix(layer, first + SL_CLASS_FACTORS, layer->given.normalize, MATRIX_F32, classes, 1);
}

static void add_gradient_matrices(sl_layer *layer, int64_t rows) {
    const sl_call *call = &layer->call;
    const sl_head *head = &layer->heads[0];
    int64_t classes = layer->classes, workers = layer->workers, features = head->features;
    bool of_hidden = sl_layer_has(layer, SL_HIDDEN_GRADIENT);
    bool of_bias = sl_layer_has(layer, SL_BIAS_GRADIENT);
    bool needs_rest = has_narrow_weight_gradient(layer) && !sl_layer_has(layer, SL_GRADIENT_REST);
    /* In a blocking call another rank may want smaller chunks. */
    bool has_chunks = rows < call->rows || call->measures || (sl_ranks(call) > 1 && call->waits);
    add_matrix(layer, SL_CHUNK_ONES, of_bias, MATRIX_F32, 1, rows);
    add_matrix(layer, SL_BIAS_SUM, of_bias, MATRIX_F32, classes, 1);
    add_matrix(layer, SL_HIDDEN_SUM, of_hidden, MATRIX_F32,
               sl_sums_over_ranks(layer) ? call->rows : rows, features);
    add_matrix(layer, SL_HIDDEN_SHARES, of_hidden && workers > 1, MATRIX_F32, workers * rows,
               features);
    add_matrix(layer, SL_SLOPE_TILES, call->request.emits && head->factor_type == MATRIX_BF16,
               MATRIX_BF16, workers * rows, logits_stride(layer->tile));
    add_matrix(layer, SL_GRADIENT_TILES, sl_wants_weight_gradient(layer), MATRIX_F32,
               workers * layer->tile, features);
    add_matrix(layer, SL_MULTIPLES, layer->given.normalize, MATRIX_F32,
               workers * sl_max(rows, layer->tile), 1);
    add_matrix(layer, SL_WEIGHT_SUM, has_chunks && (needs_rest || layer->given.update),
               needs_rest ? MATRIX_BF16 : MATRIX_F32, classes, features);
}

static void add_matrices(sl_layer *layer, int64_t rows) {
    const sl_call *call = &layer->call;
    layer->matrices_bytes = 0;
    for (int i = 0; i < layer->head_count; i++)
        add_head_matrices(layer, i, rows);
    add_matrix(layer, SL_WEIGHT_TILES, true, MATRIX_F32, layer->workers * layer->tile,
               most_features(layer));
    add_matrix(layer, SL_ROW_PICKS, layer->reach.algebra.on_host, MATRIX_F32, call->rows,
               sizeof(int64_t) / sizeof(float));
    /* It also carries four numbers of each rank. */
    add_matrix(layer, SL_LOAN, layer->head_count > 1 && sl_ranks(call) > 1, MATRIX_F32,
               SL_LOAN_ROWS + 4 * (sl_ranks(call) + 4), layer->heads[1].features + 1);
    add_gradient_matrices(layer, rows);
}

/* The matrices go in the caller's workspace, if there is one where the products run. */
static void take_memory(sl_layer *layer, int64_t rows) {
    sl_call *call = &layer->call;
    const sl_algebra *algebra = &layer->reach.algebra;
    const sl_tensor *given = &call->given_workspace;
    layer->uses_workspace = call->measures || (algebra->on_host ? !!given->host : !!given->memory);
    if (layer->uses_workspace)
        layer->matrices_offset = sl_workspace_add(call, layer->matrices_bytes);
    else
        sl_reserve_room(&layer->reach, SL_ROOM_MATRICES, layer->matrices_bytes);
    layer->live_rows_offset = sl_workspace_add(call, call->rows * (int64_t)sizeof(int64_t));
    int64_t stride = logits_stride(layer->classes);
    for (int i = 0; i < layer->head_count; i++) {
        call->tile_strides[i ? VIEW_OTHER : VIEW_LOGITS] = stride;
        bool is_apart = algebra->on_host && !algebra->device->shares_host_memory;
        layer->heads[i].logits_on_device =
            is_apart ? sl_workspace_add(call, rows * stride * (int64_t)sizeof(float)) : ABSENT;
    }
}

static uint64_t options_hash(const sl_layer *layer) {
    const shardloss_linear *given = &layer->given;
    DLDataType type = layer->tensors[SL_HIDDEN].given.type;
    const int64_t options[] = {layer->heads[0].features,
                               layer->heads[1].features,
                               type.code,
                               type.bits,
                               layer->call.request.emits,
                               sl_sums_over_ranks(layer),
                               given->normalize != 0,
                               given->chunk_rows,
                               sl_is_queued(&layer->call) ? layer->call.tile_rows : 0};
    return sl_hash(layer->request->extra_options + sl_known_teachers(layer), options,
                   sizeof options);
}

/* What needs the tensors' data. */
static bool check_memory(sl_layer *layer) {
    sl_call *call = &layer->call;
    if (!sl_check_layer_overlap(layer) ||
        (sl_sums_over_ranks(layer) && !sl_check_can_sum(call, "the hidden states' gradient")))
        return false;
    layer->weight_picks = sl_stage_picks(&layer->reach, &layer->weight_rows,
                                         layer->tensors[SL_WEIGHT].given.shape[0]);
    return !sl_failed(call);
}

bool sl_plan_layer(sl_call *call, void *argument) {
    sl_layer *layer = argument;
    const sl_algebra *algebra = &layer->reach.algebra;
    if (!sl_reach_open(&layer->reach, call->context, multiplies_on_host(layer)) ||
        (!call->measures && !check_memory(layer)) ||
        !sl_blas_open(algebra->blas, algebra->device, algebra->on_host, call->error))
        return false;
    choose_factors(layer);
    call->tile_rows = choose_chunk_rows(layer);
    choose_tiles(layer, call->tile_rows);
    add_matrices(layer, call->tile_rows);
    take_memory(layer, call->tile_rows);
    call->extra_options = options_hash(layer);
    return !sl_failed(call);
}

/* A call that waits leaves the ignored rows out. Another reads zeros in their place. */
static sl_picks pick_rows(sl_layer *layer) {
    sl_call *call = &layer->call;
    const sl_algebra *algebra = &layer->reach.algebra;
    sl_picks picks = {true, sl_workspace_at(call, layer->live_rows_offset), call->rows};
    if (call->waits) {
        sl_call_order_rows(call, &picks.place);
        picks.count = call->active;
    } else {
        int64_t base = call->workspace.base.offset,
                active = call->workspace.tables.rows[TABLE_ACTIVE];
        int64_t fault = call->workspace.verdict + (int64_t)offsetof(job_summary, fault.code);
        sl_enqueue_live_rows(algebra, picks.place.memory,
                             (live_job){call->rows, active == ABSENT ? ABSENT : base + active,
                                        base + fault, picks.place.offset});
    }
    if (algebra->on_host && !sl_failed(call)) {
        sl_place copy = layer->matrices[SL_ROW_PICKS].place;
        sl_device_read(algebra->device, picks.place, sl_place_address(copy),
                       picks.count * sizeof(int64_t), call->error);
        picks.place = copy;
    }
    return picks;
}

static void view_tensor(sl_layer *layer, int which, sl_picks rows) {
    sl_staged *tensor = &layer->tensors[which];
    bool is_read = which < SL_HIDDEN_GRADIENT || which > SL_GRADIENT_REST;
    sl_stage(&layer->reach, tensor, which, is_read || sl_layer_adds(layer, which));
    bool is_hidden =
        which == SL_HIDDEN || which == SL_TEACHER_HIDDEN || which == SL_HIDDEN_GRADIENT;
    layer->views[which] = sl_matrix_of(&tensor->near, is_hidden ? tensor->near.axes - 1 : 1,
                                       is_hidden ? rows
                                       : is_read ? layer->weight_picks
                                                 : (sl_picks){0},
                                       &layer->maps[which]);
}

void sl_lay_out_layer(sl_layer *layer) {
    sl_place base = layer->uses_workspace
                        ? sl_workspace_at(&layer->call, layer->matrices_offset)
                        : sl_reserve_room(&layer->reach, SL_ROOM_MATRICES, layer->matrices_bytes);
    for (int i = 0; i < SL_MATRICES; i++)
        layer->matrices[i].place = sl_place_after(base, layer->matrices[i].place.offset);
    sl_picks rows = pick_rows(layer);
    layer->rows = rows.count;
    for (int i = 0; i < SL_LAYER_TENSORS; i++)
        view_tensor(layer, i, rows);
    sl_head *student = &layer->heads[0];
    student->hidden = layer->views[SL_HIDDEN];
    student->weights[0] = sl_matrix_rows(layer->views[SL_WEIGHT], 0, layer->call.count);
    student->biases[0] = sl_matrix_rows(layer->views[SL_BIAS], 0, layer->call.count);
    layer->heads[1].hidden = layer->views[SL_TEACHER_HIDDEN];
    sl_await_queue(&layer->reach);
}
