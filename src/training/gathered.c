/* The fused output layer where each rank has rows of its own.
 *
 * Each rank packs its per-row inputs into one message, filled up with ignored rows to the common
 * count. Once gathered, they are tensors of shape [ranks, count, ...] for the ordinary layer, of
 * whose per-row outputs each rank then takes its own. */
#include <inttypes.h>
#include <string.h>

#include "src/data/copy.h"
#include "src/training/layer.h"

enum { MOST_PARTS = LISTS + 3, ALIGNMENT = 256, WORD = sizeof(int64_t) };

/* A positive number in every float type, for the weights and temperatures of the filling. */
#define HARMLESS_WORD INT64_C(0x3c003c003c003c00)

/* One per-row tensor. */
typedef struct part {
    sl_tensor own;
    bool is_output;
    int64_t entries;       /* a row */
    int64_t offset, bytes; /* in the message, or for an output in the whole memory */
    DLTensor whole;
    int64_t shape[3], strides[3];
} part;

typedef struct gathering {
    sl_layer *own; /* checked, but never run; its structs come to describe all ranks' rows */
    sl_layer_request request;
    sl_reach reach;
    int64_t rows, most_rows;
    part parts[MOST_PARTS], *labels, *hidden_gradient;
    int count;
    /* The memory holds this rank's message, then every rank's, then the outputs. */
    int64_t message_bytes, bytes;
    sl_place base;
    shardloss_steps steps;
    DLTensor workspace; /* what is left of the caller's */
    int64_t workspace_length;
} gathering;

static int64_t ranks_of(const gathering *g) {
    return sl_ranks(&g->own->call);
}

/* `entries` is 0 for a tensor with no further axis. */
static DLTensor *add_part(gathering *g, const sl_tensor *own, int64_t entries, bool is_output) {
    if (!own->name)
        return NULL;
    part *p = &g->parts[g->count++];
    *p = (part){*own, is_output, sl_max(1, entries),
                .whole = {.ndim = entries ? 3 : 2, .dtype = own->type}};
    return &p->whole;
}

static void add_lists(gathering *g) {
    sl_call *call = &g->own->call;
    shardloss_problem *problem = &g->own->problem;
    shardloss_upstream *upstream = &call->upstream;
    shardloss_results *results = &g->own->results;
    const sl_tensor *lists = call->small;
    const sl_tensor marks = {.name = "labels", .type = {kDLInt, 64, 1}, .element_bytes = WORD};
    int64_t labels = call->labels_a_row > 1 ? call->labels_a_row : 0;
    g->request.loss.labels_only_mark = !problem->labels;
    g->labels = &g->parts[g->count];
    problem->labels = add_part(g, problem->labels ? &lists[LIST_LABELS] : &marks, labels, false);
    problem->label_weights = add_part(g, &lists[LIST_LABEL_WEIGHTS], labels, false);
    problem->row_weights = add_part(g, &lists[LIST_ROW_WEIGHTS], 0, false);
    problem->row_temperatures = add_part(g, &lists[LIST_ROW_TEMPERATURES], 0, false);
    upstream->row_loss = add_part(g, &lists[LIST_OF_ROW_LOSS], 0, false);
    upstream->log_probs = add_part(g, &lists[LIST_OF_LOG_PROBS], 0, false);
    upstream->entropy = add_part(g, &lists[LIST_OF_ENTROPY], 0, false);
    upstream->lse = add_part(g, &lists[LIST_OF_LSE], 0, false);
    results->row_loss = add_part(g, &lists[LIST_ROW_LOSS], 0, true);
    results->row_z_loss = add_part(g, &lists[LIST_ROW_Z_LOSS], 0, true);
    results->log_probs = add_part(g, &lists[LIST_LOG_PROBS], 0, true);
    results->entropy = add_part(g, &lists[LIST_ENTROPY], 0, true);
    results->lse = add_part(g, &lists[LIST_LSE], 0, true);
    results->argmax = add_part(g, &lists[LIST_ARGMAX], 0, true);
    results->top_classes = add_part(g, &lists[LIST_TOP_CLASSES], call->k, true);
    results->top_log_probs = add_part(g, &lists[LIST_TOP_LOG_PROBS], call->k, true);
}

/* Makes the request for all ranks' rows. */
static void add_parts(gathering *g) {
    sl_layer *own = g->own;
    shardloss_linear *layer = &own->given;
    const sl_staged *tensors = own->tensors;
    layer->hidden = add_part(g, &tensors[SL_HIDDEN].given, own->heads[0].features, false);
    layer->teacher_hidden =
        add_part(g, &tensors[SL_TEACHER_HIDDEN].given, own->heads[1].features, false);
    add_lists(g);
    g->hidden_gradient = layer->hidden_gradient ? &g->parts[g->count] : NULL;
    layer->hidden_gradient =
        add_part(g, &tensors[SL_HIDDEN_GRADIENT].given, own->heads[0].features, true);
    if (layer->hidden_gradient)
        layer->hidden_gradient->dtype = (DLDataType){kDLFloat, 32, 1};
    layer->top_classes = NULL;
    layer->unsummed = true;
    layer->add &= ~SHARDLOSS_ADD_HIDDEN_GRADIENT;
    own->problem.logits = own->problem.teacher = NULL;
    if (g->request.loss.labels_only_mark)
        own->problem.ignore_index = -1;
    own->call.upstream.size = sizeof own->call.upstream;
    g->request.layer = layer;
    g->request.loss.problem = &own->problem;
    g->request.loss.upstream = &own->call.upstream;
    g->request.loss.results = &own->results;
}

/* All that decides a message's layout. */
static uint64_t parts_hash(const gathering *g) {
    uint64_t hash = g->own->given.gather_rows;
    for (const part *p = g->parts; p < g->parts + g->count; p++) {
        const int64_t facts[] = {p->whole.dtype.code, p->whole.dtype.bits, p->entries};
        if (!p->is_output || p == g->hidden_gradient)
            hash = sl_hash(sl_hash(hash, facts, sizeof facts), p->own.name, strlen(p->own.name));
    }
    return hash;
}

static bool check_own(gathering *g, shardloss_context *context, const sl_layer_request *request,
                      bool shapes_only) {
    sl_error *error = &context->error;
    g->request = *request;
    if (!sl_measure_layer(g->own, context, request, shapes_only))
        return false;
    const shardloss_linear *layer = &g->own->given;
    const sl_tensor *labels = &g->own->call.small[LIST_LABELS];
    g->rows = g->own->call.rows;
    g->most_rows = layer->gather_rows;
    if (layer->unsummed)
        return sl_invalid(error, "with gather_rows a rank gets its own rows' summed gradient, so "
                                 "unsummed does not go with it");
    if (labels->name && (labels->type.code != kDLInt || labels->type.bits != 64))
        return sl_invalid(error, "labels: with gather_rows the type must be int64");
    if (g->most_rows < g->rows && (g->most_rows != SHARDLOSS_ANY_ROWS || request->loss.steps))
        return sl_invalid(error, "gather_rows is %" PRId64 ", and this rank has %" PRId64 " rows",
                          g->most_rows, g->rows);
    if (g->most_rows > INT32_MAX)
        return sl_invalid(error, "gather_rows must be below 2^31");
    if (!shapes_only &&
        (!sl_check_layer_overlap(g->own) ||
         (sl_sums_over_ranks(g->own) && !sl_check_can_sum(&g->own->call, "gather_rows"))))
        return false;
    add_parts(g);
    g->request.extra_options = parts_hash(g);
    return true;
}

/* Collective, even after a failure. Only for the blocking call. */
static bool agree_on_rows(gathering *g, shardloss_context *context) {
    int ranks = context->group.ranks;
    struct statement {
        int64_t rows;
        uint64_t hash;
    } own = {g->rows, g->request.extra_options}, all[ranks];
    if (!sl_agree_on_error(context) ||
        !sl_gather_places(context, NULL, sl_host_place(&own), sl_host_place(all), sizeof own))
        return false;
    for (int rank = 0; rank < ranks; rank++) {
        g->most_rows = sl_max(g->most_rows, all[rank].rows);
        if (all[rank].hash != own.hash)
            return sl_invalid(&context->error, "the ranks disagree on gather_rows, or on which "
                                               "per-row tensors there are, or on their types");
    }
    return true;
}

static void size_parts(gathering *g) {
    for (part *p = g->parts; p < g->parts + g->count; p++) {
        p->bytes = sl_round_up(g->most_rows * p->entries * (p->whole.dtype.bits / 8), ALIGNMENT);
        p->offset = g->message_bytes;
        g->message_bytes += p->is_output ? 0 : p->bytes;
    }
    g->bytes = (1 + ranks_of(g)) * g->message_bytes;
    for (part *p = g->parts; p < g->parts + g->count; p++)
        if (p->is_output) {
            p->offset = g->bytes;
            g->bytes += ranks_of(g) * p->bytes;
        }
}

static void describe_parts(gathering *g) {
    for (part *p = g->parts; p < g->parts + g->count; p++) {
        DLTensor *whole = &p->whole;
        sl_place place = sl_place_after(g->base, p->offset + (p->is_output ? 0 : g->message_bytes));
        whole->data = place.memory ? place.memory : sl_place_address(place);
        whole->byte_offset = place.memory ? place.offset : 0;
        whole->device =
            place.memory ? g->own->call.context->device.tensor_device : (DLDevice){kDLCPU, 0};
        whole->shape =
            memcpy(p->shape, (int64_t[]){ranks_of(g), g->most_rows, p->entries}, sizeof p->shape);
        int64_t apart = g->message_bytes / (whole->dtype.bits / 8);
        memcpy(p->strides, (int64_t[]){apart, p->entries, 1}, sizeof p->strides);
        whole->strides = p->is_output ? NULL : p->strides;
    }
}

/* From the front of the caller's workspace, if there is one. */
static bool take_memory(gathering *g, shardloss_context *context) {
    const sl_device *device = &context->device;
    sl_tensor given;
    g->steps = g->own->call.steps;
    g->steps.size = sizeof g->steps;
    g->request.loss.steps = g->request.loss.steps ? &g->steps : NULL;
    if (!sl_tensor_read(device, g->steps.workspace, "workspace", &given, &context->error))
        return false;
    bool is_given = given.name && sl_in_reach(device, &given);
    if (!sl_reach_open(&g->reach, context, is_given ? !given.memory : device->shares_host_memory))
        return false;
    if (!is_given) {
        g->base = sl_reserve_room(&g->reach, SL_ROOM_GATHERED, g->bytes);
        return !sl_algebra_failed(&g->reach.algebra);
    }
    g->base = sl_tensor_place(&given);
    g->workspace_length = given.elements * given.element_bytes - g->bytes;
    g->workspace = (DLTensor){g->steps.workspace->data,
                              g->steps.workspace->device,
                              1,
                              {kDLUInt, 8, 1},
                              &g->workspace_length,
                              NULL,
                              g->steps.workspace->byte_offset + g->bytes};
    g->steps.workspace = &g->workspace;
    return sl_check_packed(&given, &context->error) &&
           (g->workspace_length >= 0 ||
            sl_invalid(&context->error,
                       "workspace: it is smaller than shardloss_size_linear says"));
}

static void copy(const gathering *g, const sl_tensor *from, const sl_tensor *to) {
    const sl_algebra *algebra = &g->reach.algebra;
    bool in_reach = sl_in_reach(algebra->device, from) && sl_in_reach(algebra->device, to);
    if (to->elements > 0 && !sl_algebra_failed(algebra))
        (in_reach ? sl_enqueue_copy : sl_copy)(g->reach.context, from, to, algebra->error);
}

static void pack(const gathering *g, const part *p) {
    const sl_algebra *algebra = &g->reach.algebra;
    sl_place place = sl_place_after(g->base, p->offset);
    sl_tensor from = p->own;
    /* Nothing reads an ignored row's hidden states. */
    if (p >= g->labels)
        sl_enqueue_fill(algebra, place, p->bytes / WORD,
                        p == g->labels ? g->own->problem.ignore_index : HARMLESS_WORD);
    if (p == g->labels && g->request.loss.labels_only_mark) {
        sl_enqueue_fill(algebra, place, g->rows, 0);
        return;
    }
    /* One upstream gradient may stand for every row's. */
    if (from.elements != g->rows * p->entries) {
        from.axes = 1;
        from.shape[0] = from.elements = g->rows;
    }
    sl_tensor to = sl_tensor_packed_at(&from, place);
    copy(g, &from, &to);
}

static sl_place own_output(const gathering *g, const part *p) {
    int64_t before = g->reach.context->group.rank * g->most_rows * p->entries;
    return sl_place_after(g->base, p->offset + before * (p->whole.dtype.bits / 8));
}

/* Collective. */
static bool scatter_hidden_gradient(gathering *g, bool adds) {
    const part *p = g->hidden_gradient;
    sl_staged *gradient = &g->own->tensors[SL_HIDDEN_GRADIENT];
    if (!sl_sum_place(g->reach.context, g->request.loss.steps, sl_place_after(g->base, p->offset),
                      ranks_of(g) * g->most_rows * p->entries))
        return false;
    sl_stage(&g->reach, gradient, SL_HIDDEN_GRADIENT, adds);
    sl_row_map map;
    sl_matrix to = sl_matrix_of(&gradient->near, gradient->near.axes - 1, (sl_picks){0}, &map);
    sl_matrix sum = {MATRIX_F32, g->rows, p->entries, p->entries, 1, own_output(g, p), NULL, 0};
    sl_await_queue(&g->reach);
    sl_convert(&g->reach.algebra,
               (sl_conversion){.from = sum, .plus = adds ? to : (sl_matrix){0}, .to = to});
    sl_write_back(&g->reach, gradient);
    return true;
}

static void run(gathering *g, shardloss_context *context, bool adds) {
    for (const part *p = g->parts; p < g->parts + g->count; p++)
        if (!p->is_output)
            pack(g, p);
    if (!sl_gather_places(context, g->request.loss.steps, g->base,
                          sl_place_after(g->base, g->message_bytes), g->message_bytes))
        return;
    sl_run_layer(context, &g->request);
    if (context->error.status != SHARDLOSS_OK ||
        (g->hidden_gradient && !scatter_hidden_gradient(g, adds)))
        return;
    for (const part *p = g->parts; p < g->parts + g->count; p++)
        if (p->is_output && p != g->hidden_gradient) {
            sl_tensor from = sl_tensor_packed_at(&p->own, own_output(g, p));
            copy(g, &from, &p->own);
        }
    if (!g->request.loss.steps || g->steps.wait)
        sl_device_finish(&context->device, &context->error);
    if (g->request.loss.steps || sl_agree_on_error(context))
        sl_return_results(g->own);
}

void sl_run_gathered(shardloss_context *context, const sl_layer_request *request) {
    sl_layer own = {0};
    gathering g = {.own = &own};
    bool ok = check_own(&g, context, request, false);
    if (context->group.ranks == 1) {
        sl_run_layer(context, request);
        return;
    }
    if (!(request->loss.steps ? ok : agree_on_rows(&g, context)))
        return;
    size_parts(&g);
    if (take_memory(&g, context))
        describe_parts(&g);
    run(&g, context, (request->layer->add & SHARDLOSS_ADD_HIDDEN_GRADIENT) != 0);
}

bool sl_measure_gathered(sl_layer *layer, shardloss_context *context,
                         const sl_layer_request *request) {
    sl_layer own = {0};
    gathering g = {.own = &own};
    if (!check_own(&g, context, request, true))
        return false;
    if (context->group.ranks == 1)
        return sl_measure_layer(layer, context, request, true);
    size_parts(&g);
    g.base.offset = ALIGNMENT; /* the loss wants an address for its lists, but does not read them */
    describe_parts(&g);
    if (!sl_measure_layer(layer, context, &g.request, true))
        return false;
    /* The upstream gradients are not known here, so there is room for all. */
    int64_t upstream_bytes = UPSTREAM_LISTS * sl_round_up(g.most_rows * WORD, ALIGNMENT);
    layer->call.workspace.bytes += g.bytes + (1 + ranks_of(&g)) * upstream_bytes;
    return true;
}
