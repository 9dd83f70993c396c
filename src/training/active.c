/* The per-row lists of the active rows, which are all that the loss's calls get to see. An entry of
 * any list has 8 bytes. */
#include "src/loss/lists.h"
#include "src/loss/rows.h"
#include "src/training/layer.h"

enum { ENTRY_BYTES = sizeof(int64_t) };

/* A row's, or 0 if the call has no such per-row list. */
static int64_t entries_of(const sl_call *call, int list) {
    if (!call->lists[list].name || list == SL_CLASS_WEIGHTS)
        return 0;
    return list == SL_LABELS || list == SL_LABEL_WEIGHTS ? call->entries : 1;
}

static void find_active_rows(sl_layer *layer) {
    const sl_call *call = &layer->call;
    const int64_t *labels = sl_list(call, SL_LABELS);
    for (int64_t row = 0; row < call->rows; row++) {
        bool active = !labels;
        for (int64_t i = 0; !active && i < call->entries; i++)
            active = labels[row * call->entries + i] != call->problem.ignore_index;
        if (active)
            layer->active_rows[layer->active++] = row;
    }
}

bool sl_gather_active(sl_layer *layer) {
    const sl_call *call = &layer->call;
    sl_training_workspace *workspace = layer->workspace;
    int64_t entries = 1 + layer->k;
    for (int list = 0; list < SL_LISTS; list++)
        entries += entries_of(call, list);
    if (!sl_scratch_reserve(&workspace->active_lists, call->rows * entries * ENTRY_BYTES,
                            call->error) ||
        !sl_list_reserve(call->context, &layer->top_classes, &workspace->top_classes))
        return false;
    layer->active_rows = workspace->active_lists.data;
    find_active_rows(layer);
    layer->top_list = layer->active_rows + call->rows;
    char *next = (char *)(layer->top_list + call->rows * layer->k);
    for (int list = 0; list < SL_LISTS; list++) {
        int64_t bytes = entries_of(call, list) * ENTRY_BYTES;
        /* One upstream gradient may stand for every row's. */
        int64_t step = call->lists[list].elements == 1 ? 0 : bytes;
        const char *whole = sl_list(call, list);
        layer->lists[list] = bytes ? next : NULL;
        for (int64_t i = 0; bytes && list < SL_ROW_LOSS && i < layer->active; i++)
            memcpy(next + i * bytes, whole + layer->active_rows[i] * step, bytes);
        next += call->rows * bytes;
    }
    return true;
}

static DLTensor list_tensor(void *list, sl_chunk chunk, int64_t entries, bool integers,
                            int64_t *shape) {
    return (DLTensor){.data = list,
                      .device = {kDLCPU, 0},
                      .ndim = entries > 1 ? 2 : 1,
                      .dtype = {integers ? kDLInt : kDLFloat, 64, 1},
                      .shape = shape,
                      .byte_offset = chunk.first * entries * ENTRY_BYTES};
}

static void describe_tensors(const sl_layer *layer, sl_chunk chunk, sl_chunk_loss *loss) {
    const sl_call *call = &layer->call;
    const sl_matrix *logits = &layer->matrices[SL_CHUNK_LOGITS];
    *loss = (sl_chunk_loss){.logits_shape = {chunk.rows, call->count},
                            .logits_strides = {logits->row_stride, 1},
                            .list_shape = {chunk.rows, call->entries},
                            .top_shape = {chunk.rows, layer->k}};
    loss->logits = (DLTensor){.data = logits->memory ? (void *)logits->memory : logits->host,
                              .device = {logits->memory ? kDLOpenCL : kDLCPU, 0},
                              .ndim = 2,
                              .dtype = {kDLFloat, 32, 1},
                              .shape = loss->logits_shape,
                              .strides = loss->logits_strides};
    for (int list = 0; list < SL_LISTS; list++)
        loss->lists[list] = list_tensor(layer->lists[list], chunk, entries_of(call, list),
                                        list == SL_LABELS || list == SL_ARGMAX, loss->list_shape);
    loss->top_classes = list_tensor(layer->top_list, chunk, layer->k, true, loss->top_shape);
    loss->top_classes.ndim = 2;
}

void sl_describe_chunk(const sl_layer *layer, sl_chunk chunk, sl_chunk_loss *loss) {
    const sl_call *call = &layer->call;
    describe_tensors(layer, chunk, loss);
    DLTensor *lists[SL_LISTS];
    for (int list = 0; list < SL_LISTS; list++)
        lists[list] = layer->lists[list] ? &loss->lists[list] : NULL;

    shardloss_problem *problem = &loss->problem;
    *problem = call->problem;
    problem->logits = &loss->logits;
    problem->start = call->start;
    problem->vocab_size = call->vocabulary;
    problem->labels = lists[SL_LABELS];
    problem->label_weights = lists[SL_LABEL_WEIGHTS];
    problem->row_weights = lists[SL_ROW_WEIGHTS];
    problem->reduction = SHARDLOSS_SUM;

    double divisor = call->problem.reduction == SHARDLOSS_SUM ? 1 : call->results.denominator;
    loss->upstream = (shardloss_upstream){.size = sizeof loss->upstream,
                                          .loss = divisor == 0 ? 0 : call->upstream.loss / divisor,
                                          .row_loss = lists[SL_UPSTREAM_LOSS],
                                          .log_probs = lists[SL_UPSTREAM_LOG_PROBS],
                                          .entropy = lists[SL_UPSTREAM_ENTROPY],
                                          .lse = lists[SL_UPSTREAM_LSE]};
    loss->results = (shardloss_results){.size = sizeof loss->results,
                                        .row_loss = lists[SL_ROW_LOSS],
                                        .row_z_loss = lists[SL_ROW_Z_LOSS],
                                        .log_probs = lists[SL_LOG_PROBS],
                                        .entropy = lists[SL_ENTROPY],
                                        .lse = lists[SL_LSE],
                                        .argmax = lists[SL_ARGMAX],
                                        .want_accuracy = call->results.want_accuracy};
}

/* An ignored row gets -1 for a class, and 0 for a number. */
static void scatter(const sl_layer *layer, const char *active, int64_t entries, bool classes,
                    char *whole) {
    int64_t bytes = entries * ENTRY_BYTES;
    memset(whole, classes ? 0xff : 0, layer->call.rows * bytes);
    for (int64_t i = 0; i < layer->active; i++)
        memcpy(whole + layer->active_rows[i] * bytes, active + i * bytes, bytes);
}

bool sl_scatter_results(sl_layer *layer) {
    sl_call *call = &layer->call;
    const sl_scratch *top = &layer->workspace->top_classes;
    for (int list = SL_ROW_LOSS; list < SL_LISTS; list++)
        if (layer->lists[list])
            scatter(layer, layer->lists[list], 1, list == SL_ARGMAX, sl_list(call, list));
    scatter(layer, (char *)layer->top_list, layer->k, true, top->data);
    return sl_list_write(call->context, top, &layer->top_classes) &&
           (!call->request.results || sl_deliver_results(call));
}
