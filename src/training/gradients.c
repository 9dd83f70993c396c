/* The gradients of the hidden states, the weight and the bias, from that of a chunk's logits. */
#include "src/training/adamw.h"
#include "src/training/layer.h"

typedef struct task {
    const sl_layer *layer;
    sl_range chunk;
    bool is_first, is_last;
    sl_matrix hidden, hidden_sum;
} task;

static sl_matrix rows_of(sl_matrix matrix, sl_range range) {
    return sl_matrix_rows(matrix, range.first, range.count);
}

/* A cosine does not change along either of its vectors, so that part of the gradient goes. */
static void project(const sl_algebra *algebra, sl_matrix gradient, sl_matrix vectors,
                    sl_matrix factors, sl_matrix multiples) {
    sl_radial_multiples(algebra, vectors, gradient, factors, multiples);
    sl_convert(algebra,
               (sl_conversion){
                   .from = vectors, .row_factors = multiples, .plus = gradient, .to = gradient});
}

static void update(const sl_algebra *algebra, const sl_layer *layer, sl_range classes,
                   sl_matrix gradient) {
    const sl_matrix *views = layer->views;
    const sl_matrix matrices[] = {rows_of(views[SL_WEIGHT], classes), gradient,
                                  rows_of(views[SL_FIRST_MOMENT], classes),
                                  rows_of(views[SL_SECOND_MOMENT], classes)};
    sl_adamw(algebra, sl_adamw_factors(&layer->update), matrices);
}

static void add_to_update(const sl_algebra *algebra, const task *t, sl_range classes,
                          sl_matrix part) {
    sl_matrix sum = rows_of(t->layer->matrices[SL_WEIGHT_SUM], classes), none = {0};
    if (!t->is_first || !t->is_last)
        sl_convert(algebra, (sl_conversion){.from = part,
                                            .plus = t->is_first ? none : sum,
                                            .to = t->is_last ? part : sum});
    if (t->is_last)
        update(algebra, t->layer, classes, part);
}

/* Between the first chunk and the last, a 16-bit gradient holds the upper halves of f32 sums. With
 * the caller's own rest, it still does at the end. */
static void add_to_gradient(const sl_algebra *algebra, const task *t, sl_range classes,
                            sl_matrix part) {
    const sl_layer *layer = t->layer;
    bool stays_split = sl_layer_has(layer, SL_GRADIENT_REST);
    sl_matrix rest = stays_split ? layer->views[SL_GRADIENT_REST] : layer->matrices[SL_WEIGHT_SUM];
    sl_matrix to = rows_of(layer->views[SL_WEIGHT_GRADIENT], classes), plus = to;
    if (to.type != MATRIX_F32) {
        plus.type = t->is_first ? plus.type : MATRIX_SPLIT;
        to.type = t->is_last && !stays_split ? to.type : MATRIX_SPLIT;
    }
    if (t->is_first && !sl_layer_adds(layer, SL_WEIGHT_GRADIENT))
        plus.type = MATRIX_ABSENT;
    sl_convert(algebra, (sl_conversion){
                            .from = part, .plus = plus, .to = to, .rest = rows_of(rest, classes)});
}

/* `weight` is needed only for cosines. */
static void add_weight_gradient(const sl_algebra *algebra, const task *t, int worker,
                                sl_range classes, sl_matrix slopes, sl_matrix weight) {
    const sl_layer *layer = t->layer;
    sl_product product = {
        sl_transposed(slopes), t->hidden, rows_of(layer->views[SL_WEIGHT_GRADIENT], classes),
        !t->is_first || sl_layer_adds(layer, SL_WEIGHT_GRADIENT), layer->heads[0].allows_tf32};
    if (product.c.type == MATRIX_F32 && sl_can_multiply(algebra, &product.c) &&
        !layer->given.normalize) {
        sl_multiply(algebra, product);
        return;
    }
    product.c = sl_part_of(layer, SL_GRADIENT_TILES, worker, classes.count);
    product.add = false;
    sl_multiply(algebra, product);
    if (layer->given.normalize)
        project(algebra, product.c, weight, rows_of(layer->matrices[SL_CLASS_FACTORS], classes),
                sl_part_of(layer, SL_MULTIPLES, worker, classes.count));
    (layer->given.update ? add_to_update : add_to_gradient)(algebra, t, classes, product.c);
}

/* The slopes as a product can read them. For cosines they take both rows' factors. */
static sl_matrix slope_factor(const sl_algebra *algebra, const sl_layer *layer, int worker,
                              sl_range classes, sl_matrix slopes) {
    const sl_matrix *all = layer->matrices;
    sl_conversion conversion = {.from = slopes,
                                .row_factors = all[SL_ROW_FACTORS],
                                .column_factors = rows_of(all[SL_CLASS_FACTORS], classes),
                                .to = slopes};
    if (all[SL_SLOPE_TILES].type)
        conversion.to = sl_matrix_columns(sl_part_of(layer, SL_SLOPE_TILES, worker, slopes.rows), 0,
                                          classes.count);
    if (all[SL_SLOPE_TILES].type || layer->given.normalize)
        sl_convert(algebra, conversion);
    return conversion.to;
}

static void add_tiles(const sl_algebra *algebra, const void *argument, int worker, int workers) {
    (void)workers;
    const task *t = argument;
    const sl_layer *layer = t->layer;
    const sl_head *head = &layer->heads[0];
    const sl_matrix *all = layer->matrices;
    int64_t rows = t->chunk.count;
    bool of_hidden = sl_layer_has(layer, SL_HIDDEN_GRADIENT), has_share = false;
    bool of_weight = sl_wants_weight_gradient(layer);
    sl_matrix share = worker ? sl_part_of(layer, SL_HIDDEN_SHARES, worker, rows) : t->hidden_sum;
    for (sl_tiles tiles = {0}; sl_next_tile(layer, head, worker, &tiles); has_share = true) {
        sl_range classes = tiles.classes;
        sl_matrix slopes = sl_matrix_columns(sl_matrix_rows(all[SL_CHUNK_LOGITS], 0, rows),
                                             classes.first, classes.count);
        if (all[SL_BIAS_SUM].type)
            sl_multiply(algebra,
                        (sl_product){sl_matrix_columns(all[SL_CHUNK_ONES], 0, rows), slopes,
                                     sl_transposed(rows_of(all[SL_BIAS_SUM], classes)),
                                     !t->is_first, false});
        slopes = slope_factor(algebra, layer, worker, classes, slopes);
        if (of_hidden || (of_weight && layer->given.normalize))
            tiles.weight = sl_weight_factor(algebra, layer, head, worker, tiles.weight);
        if (of_hidden)
            sl_multiply(algebra,
                        (sl_product){slopes, tiles.weight, share, has_share, head->allows_tf32});
        if (of_weight)
            add_weight_gradient(algebra, t, worker, classes, slopes, tiles.weight);
    }
    if (of_hidden && !has_share)
        sl_convert(algebra, (sl_conversion){.to = share});
}

/* In the workers' order, so that a repeated call gives the same bits. */
static void add_shares(const sl_algebra *algebra, const void *argument, int worker, int workers) {
    const task *t = argument;
    sl_range rows = sl_share_of(t->chunk.count, worker, workers);
    sl_matrix sum = rows_of(t->hidden_sum, rows);
    for (int other = 1; other < workers; other++) {
        sl_matrix share = rows_of(sl_part_of(t->layer, SL_HIDDEN_SHARES, other, 0), rows);
        sl_convert(algebra, (sl_conversion){.from = share, .plus = sum, .to = sum});
    }
}

/* Sets rows of a gradient, or adds to them. An absent value is zeros. */
static void deliver(const sl_layer *layer, int gradient, sl_matrix value, sl_matrix to) {
    bool adds = sl_layer_adds(layer, gradient);
    if (to.type && (value.type || !adds))
        sl_convert(&layer->reach.algebra,
                   (sl_conversion){.from = value, .plus = adds ? to : (sl_matrix){0}, .to = to});
}

void sl_begin_gradients(const sl_layer *layer) {
    sl_convert(&layer->reach.algebra,
               (sl_conversion){.fill = 1, .to = layer->matrices[SL_CHUNK_ONES]});
    /* The ignored rows are never written again. */
    if (layer->rows < layer->call.rows || !layer->call.waits) {
        const sl_tensor *gradient = &layer->tensors[SL_HIDDEN_GRADIENT].near;
        sl_row_map map;
        deliver(layer, SL_HIDDEN_GRADIENT, (sl_matrix){0},
                sl_matrix_of(gradient, gradient->axes - 1, (sl_picks){0}, &map));
    }
}

void sl_add_gradients(const sl_layer *layer, sl_range chunk) {
    const sl_algebra *algebra = &layer->reach.algebra;
    const sl_matrix *all = layer->matrices;
    bool waits_for_ranks = sl_sums_over_ranks(layer);
    task t = {layer,
              chunk,
              chunk.first == 0,
              chunk.first + chunk.count == layer->rows,
              sl_matrix_rows(all[SL_CHUNK_HIDDEN], 0, chunk.count),
              sl_matrix_rows(all[SL_HIDDEN_SUM], waits_for_ranks ? chunk.first : 0, chunk.count)};
    sl_run_workers(algebra, layer->workers, add_tiles, &t);
    if (!sl_layer_has(layer, SL_HIDDEN_GRADIENT))
        return;
    sl_run_workers(algebra, layer->workers, add_shares, &t);
    if (layer->given.normalize)
        project(algebra, t.hidden_sum, t.hidden, all[SL_ROW_FACTORS], all[SL_MULTIPLES]);
    if (!waits_for_ranks)
        deliver(layer, SL_HIDDEN_GRADIENT, t.hidden_sum,
                rows_of(layer->views[SL_HIDDEN_GRADIENT], chunk));
}

/* The gradient is 0 for the classes that no product has reached: the padding, or all if no row is
 * active. */
static void finish_classes(const sl_layer *layer) {
    const sl_algebra *algebra = &layer->reach.algebra;
    const sl_matrix *views = layer->views, none = {0};
    sl_range reached = {0, layer->rows ? layer->call.count : 0};
    sl_range others = {reached.count, layer->classes - reached.count};
    deliver(layer, SL_BIAS_GRADIENT, layer->matrices[SL_BIAS_SUM],
            rows_of(views[SL_BIAS_GRADIENT], reached));
    deliver(layer, SL_BIAS_GRADIENT, none, rows_of(views[SL_BIAS_GRADIENT], others));
    deliver(layer, SL_WEIGHT_GRADIENT, none, rows_of(views[SL_WEIGHT_GRADIENT], others));
    deliver(layer, SL_GRADIENT_REST, none, rows_of(views[SL_GRADIENT_REST], others));
    if (layer->given.update && others.count) {
        sl_matrix zeros = sl_part_of(layer, SL_GRADIENT_TILES, 0, 1);
        sl_convert(algebra, (sl_conversion){.to = zeros});
        zeros.row_stride = 0;
        update(algebra, layer, others, sl_matrix_rows(zeros, 0, others.count));
    }
}

bool sl_end_gradients(const sl_layer *layer) {
    const sl_call *call = &layer->call;
    if (sl_sums_over_ranks(layer) && layer->rows) {
        sl_matrix sum = layer->matrices[SL_HIDDEN_SUM];
        if (!sl_sum_place(call->context, sl_steps_of(call), sum.place, layer->rows * sum.columns))
            return false;
        sl_await_queue(&layer->reach);
        deliver(layer, SL_HIDDEN_GRADIENT, sum, layer->views[SL_HIDDEN_GRADIENT]);
    }
    finish_classes(layer);
    for (int i = 0; i < SL_LAYER_TENSORS; i++)
        if (sl_layer_writes(layer, i))
            sl_write_back(&layer->reach, &layer->tensors[i]);
    return true;
}
