/* A chunk's logits. Each worker has a range of the shard's classes, which it takes a tile at a
 * time, so that a tile that needs converting is used while it is still in cache. */
#include "src/training/layer.h"

typedef struct task {
    const sl_layer *layer;
    const sl_head *head;
    sl_range chunk;
} task;

bool sl_next_tile(const sl_layer *layer, const sl_head *head, int worker, sl_tiles *tiles) {
    sl_range share = sl_share_of(layer->call.count, worker, layer->workers),
             *tile = &tiles->classes;
    tile->first = tile->count ? tile->first + tile->count : share.first;
    tile->count = sl_min(layer->tile, share.first + share.count - tile->first);
    if (tile->count == 0)
        return false;
    const sl_matrix *piece = head->weights;
    int64_t row = tile->first;
    while (row >= piece->rows)
        row -= piece++->rows;
    tile->count = sl_min(tile->count, piece->rows - row);
    tiles->weight = sl_matrix_rows(*piece, row, tile->count);
    return true;
}

sl_matrix sl_part_of(const sl_layer *layer, int which, int worker, int64_t rows) {
    sl_matrix all = layer->matrices[which];
    return sl_matrix_rows(all, all.rows / layer->workers * worker, rows);
}

sl_matrix sl_weight_factor(const sl_algebra *algebra, const sl_layer *layer, const sl_head *head,
                           int worker, sl_matrix weight) {
    if (weight.type == head->factor_type && sl_can_multiply(algebra, &weight))
        return weight;
    sl_matrix factor = sl_part_of(layer, SL_WEIGHT_TILES, worker, weight.rows);
    factor.type = head->factor_type;
    factor.columns = factor.row_stride = head->features;
    sl_convert(algebra, (sl_conversion){.from = weight, .to = factor});
    return factor;
}

static void make_tiles(const sl_algebra *algebra, const void *argument, int worker, int workers) {
    (void)workers;
    const task *t = argument;
    const sl_matrix *all = t->head->matrices;
    sl_matrix hidden = sl_matrix_rows(all[SL_CHUNK_HIDDEN], 0, t->chunk.count);
    for (sl_tiles tiles = {0}; sl_next_tile(t->layer, t->head, worker, &tiles);) {
        int64_t first = tiles.classes.first, count = tiles.classes.count;
        sl_matrix logits =
            sl_matrix_columns(sl_matrix_rows(all[SL_CHUNK_LOGITS], 0, hidden.rows), first, count);
        sl_matrix weight = sl_weight_factor(algebra, t->layer, t->head, worker, tiles.weight);
        sl_multiply(algebra, (sl_product){hidden, sl_transposed(weight), logits, false,
                                          t->head->allows_tf32});
        sl_conversion amend = {
            .from = logits,
            .row_factors = all[SL_ROW_FACTORS],
            .column_factors = sl_matrix_rows(all[SL_CLASS_FACTORS], first, count),
            .plus = sl_transposed(sl_matrix_rows(all[SL_WIDE_BIAS], first, count)),
            .to = logits};
        amend.plus.row_stride = 0;
        if (amend.column_factors.type && t->chunk.first == 0)
            sl_unit_factors(algebra, weight, amend.column_factors);
        if (amend.column_factors.type || amend.plus.type)
            sl_convert(algebra, amend);
    }
}

void sl_begin_logits(const sl_layer *layer) {
    for (const sl_head *head = layer->heads; head < layer->heads + layer->head_count; head++) {
        sl_matrix wide = head->matrices[SL_WIDE_BIAS];
        for (int64_t i = 0, first = 0; wide.type && i < SL_PIECES; first += head->biases[i++].rows)
            sl_convert(&layer->reach.algebra,
                       (sl_conversion){.from = head->biases[i],
                                       .to = sl_matrix_rows(wide, first, head->biases[i].rows)});
    }
}

void sl_make_logits(const sl_layer *layer, sl_range chunk) {
    const sl_algebra *algebra = &layer->reach.algebra;
    for (const sl_head *head = layer->heads; head < layer->heads + layer->head_count; head++) {
        sl_matrix hidden = sl_matrix_rows(head->matrices[SL_CHUNK_HIDDEN], 0, chunk.count);
        sl_convert(algebra,
                   (sl_conversion){.from = sl_matrix_rows(head->hidden, chunk.first, chunk.count),
                                   .to = hidden});
        if (layer->given.normalize)
            sl_unit_factors(algebra, hidden, head->matrices[SL_ROW_FACTORS]);
        sl_run_workers(algebra, layer->workers, make_tiles, &(task){layer, head, chunk});
    }
}
