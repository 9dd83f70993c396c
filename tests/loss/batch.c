#include "batch.h"

#include <math.h>
#include <string.h>

static double *numbers(int64_t count, const double *values) {
    double *copy = scratch(count, sizeof *copy);
    return values ? memcpy(copy, values, count * sizeof *copy) : copy;
}

batch *batch_new(int64_t rows, int64_t vocab, const double *logits, const double *labels) {
    batch *b = scratch(1, sizeof *b);
    *b = (batch){.rows = rows,
                 .vocab = vocab,
                 .dims = {2, {rows, vocab}, 1},
                 .type = F32,
                 .dense_type = F32,
                 .number_type = F32,
                 .label_type = I64,
                 .options = SHARDLOSS_PROBLEM_INIT,
                 .logits = numbers(rows * vocab, logits),
                 .labels_per_row = 1,
                 .labels = labels ? numbers(rows, labels) : NULL,
                 .d_loss = 1};
    return b;
}

static double *draw_numbers(rng *random, DLDataType type, int64_t count, double low, double high) {
    double *values = numbers(count, NULL);
    for (int64_t i = 0; i < count; i++)
        values[i] = one_in(random, 10) ? 0 : round_to(type, draw_uniform(random, low, high));
    return values;
}

/* Flat, broad or peaked rows, some with ties for the lead, and some far from zero. */
static double *draw_logits(rng *random, const batch *b, DLDataType type, bool offsets) {
    static const double spreads[] = {0, 0.1, 1, 1, 3, 6};
    static const double far[] = {-300, 300, -1e4, 1e4};
    double *logits = numbers(b->rows * b->vocab, NULL);
    for (int64_t row = 0; row < b->rows; row++) {
        double *x = logits + row * b->vocab;
        double spread = DRAW_FROM(random, spreads), peak = draw_uniform(random, 3, 20);
        double offset = offsets && one_in(random, 4) ? DRAW_FROM(random, far) : 0;
        for (int64_t j = 0; j < b->vocab; j++)
            x[j] = round_to(type, offset + spread * draw_bell(random));
        for (int64_t peaks = draw_integer(random, 0, 3); peaks > 0; peaks--)
            x[draw_integer(random, 0, b->vocab - 1)] = round_to(type, offset + peak);
    }
    return logits;
}

static void draw_label_type(rng *random, batch *b) {
    static const uint8_t widths[] = {8, 16, 32, 64, 64};
    const int64_t ignored[] = {-100, -100, -1, 0, b->vocab / 2, b->vocab, b->vocab + 5};
    b->options.ignore_index = DRAW_FROM(random, ignored);
    bool is_signed = b->options.ignore_index < 0 || one_in(random, 2);
    b->label_type = (DLDataType){is_signed ? kDLInt : kDLUInt, DRAW_FROM(random, widths), 1};
    while (ldexp(1, b->label_type.bits - is_signed) <= (double)(b->vocab + 5))
        b->label_type.bits *= 2;
}

static int64_t likeliest(const batch *b, int64_t row) {
    const double *x = b->logits + row * b->vocab;
    int64_t best = 0;
    for (int64_t j = 1; j < b->vocab; j++)
        best = x[j] >= x[best] ? j : best;
    return best;
}

static void draw_labels(rng *random, batch *b, bool several) {
    static const int rarities[] = {1, 2, 4, 4, 4, 10, 10, 1000, 1000, 1000};
    int rarity = DRAW_FROM(random, rarities);
    int64_t k = b->labels_per_row = several ? draw_integer(random, 2, 6) : 1;
    draw_label_type(random, b);
    b->labels = numbers(b->rows * k, NULL);
    for (int64_t row = 0; row < b->rows; row++) {
        bool ignored = one_in(random, rarity);
        for (int64_t i = 0; i < k; i++) {
            int64_t any = draw_integer(random, 0, b->vocab - 1);
            const int64_t choices[] = {any, any, any, any, 0, b->vocab - 1, likeliest(b, row)};
            bool skipped = ignored || (several && one_in(random, 4));
            int64_t label = skipped ? b->options.ignore_index : DRAW_FROM(random, choices);
            b->labels[row * k + i] = (double)label;
        }
    }
    if (several && !one_in(random, 4))
        b->label_weights = draw_numbers(random, b->number_type, b->rows * k, 0, 2);
}

/* Masses near 1 but not equal to it, so that nothing may assume a distribution. */
static double *draw_soft_targets(rng *random, const batch *b) {
    return draw_numbers(random, b->dense_type, b->rows * b->vocab, 0, 2.5 / (double)b->vocab);
}

static void draw_options(rng *random, batch *b, unsigned features) {
    shardloss_problem *options = &b->options;
    options->reduction = one_in(random, 2) ? SHARDLOSS_MEAN : SHARDLOSS_SUM;
    options->divergence = features & REVERSE_KL ? SHARDLOSS_REVERSE_KL : SHARDLOSS_FORWARD_KL;
    if (features & JENSEN_SHANNON) {
        static const double shares[] = {0.5, 0.5, 0.1, 0.9, 0.999, 1e-4};
        options->divergence = SHARDLOSS_JENSEN_SHANNON;
        options->beta = DRAW_FROM(random, shares);
    }
    if (options->reduction == SHARDLOSS_MEAN && one_in(random, 3))
        options->denominator = draw_uniform(random, 0.5, 100);
    if (features & SMOOTHING)
        options->label_smoothing = one_in(random, 8) ? 1 : draw_uniform(random, 0.01, 0.5);
    options->smoothing_spares_label = options->label_smoothing < 1 && one_in(random, 4);
    if (features & Z_LOSS)
        options->z_loss = one_in(random, 2) ? 1e-4 : draw_uniform(random, 1e-3, 1e-2);
    if (features & SCALE) {
        options->logit_scale = draw_uniform(random, 0.1, 1.5);
        options->temperature = one_in(random, 2) ? 1 : draw_uniform(random, 0.7, 4);
    }
    if (features & SOFTCAP)
        options->softcap = draw_uniform(random, 5, 50);
    if (features & CLASS_WEIGHTS)
        b->class_weights = draw_numbers(random, b->number_type, b->vocab, 0.1, 3);
    if (features & ROW_WEIGHTS)
        b->row_weights = draw_numbers(random, b->number_type, b->rows, 0.1, 3);
    if (features & ROW_TEMPERATURES)
        b->row_temperatures = numbers(b->rows, NULL);
    for (int64_t row = 0; b->row_temperatures && row < b->rows; row++)
        b->row_temperatures[row] = round_to(b->number_type, draw_uniform(random, 0.7, 3));
}

/* Some labels' cosines are at an end, just beyond it, or near enough to pass an angle of pi. */
static void draw_margin(rng *random, batch *b) {
    static const double margins[][3] = {
        {1, 0.5, 0}, {1, 0, 0.375}, {1, 0.25, 0.25}, {1.375, 0, 0}, {4, 0, 0}};
    static const double extremes[] = {1, -1, 1.01, -1.01, -0.98, 0.98};
    require(b->labels);
    memcpy(b->options.margin, margins[draw_integer(random, 0, COUNT(margins) - 1)],
           sizeof b->options.margin);
    b->options.logit_scale = b->options.margin[0] > 2 ? 8 : one_in(random, 2) ? 64 : 30;
    for (int64_t i = 0; i < b->rows * b->vocab; i++)
        b->logits[i] = round_to(b->type, tanh(b->logits[i] / 16));
    for (int64_t row = 0; row < b->rows; row++)
        if (b->labels[row] != (double)b->options.ignore_index && one_in(random, 2))
            b->logits[row * b->vocab + (int64_t)b->labels[row]] =
                round_to(b->type, DRAW_FROM(random, extremes));
}

static double *maybe_draw_upstream(rng *random, const batch *b) {
    if (one_in(random, 3))
        return NULL;
    double *values = draw_numbers(random, b->number_type, b->rows, -2, 2);
    bool uniform = one_in(random, 4);
    for (int64_t row = 1; uniform && row < b->rows; row++)
        values[row] = values[0];
    return values;
}

static void draw_upstream(rng *random, batch *b) {
    static const double factors[] = {0, 1, -0.3, 7.1};
    b->d_loss = DRAW_FROM(random, factors);
    b->d_row_loss = maybe_draw_upstream(random, b);
    b->d_lse = maybe_draw_upstream(random, b);
    if (b->labels && b->labels_per_row == 1)
        b->d_log_probs = maybe_draw_upstream(random, b);
    if (b->wants_entropy)
        b->d_entropy = draw_numbers(random, b->number_type, b->rows, -2, 2);
}

static bool has_label(const batch *b, int64_t row, double label) {
    for (int64_t i = 0; b->labels && i < b->labels_per_row; i++)
        if (b->labels[row * b->labels_per_row + i] == label)
            return true;
    return false;
}

/* Masks a run of classes, long enough at times to cover whole shards, and keeps the loss finite. */
static void mask_row(rng *random, batch *b, int64_t row) {
    int64_t from = one_in(random, 2) ? 0 : draw_integer(random, 0, b->vocab - 1);
    int64_t to = draw_integer(random, from, b->vocab), kept = draw_integer(random, 0, b->vocab - 1);
    bool reverse = b->options.divergence == SHARDLOSS_JENSEN_SHANNON
                       ? row % 2
                       : b->options.divergence == SHARDLOSS_REVERSE_KL;
    for (int64_t j = from; j < to; j++) {
        int64_t at = row * b->vocab + j;
        if (j == kept || has_label(b, row, (double)j))
            continue;
        if (b->soft_targets)
            b->soft_targets[at] = 0;
        if (b->teacher && (!reverse || j % 2))
            b->teacher[at] = -INFINITY;
        if (!b->teacher || reverse || j % 2)
            b->logits[at] = -INFINITY;
    }
}

static void draw_masks(rng *random, batch *b) {
    static const double poisons[] = {NAN, INFINITY};
    for (int64_t row = 0; row < b->rows; row++) {
        bool ignored = b->labels_per_row == 1 && has_label(b, row, (double)b->options.ignore_index);
        if (ignored && one_in(random, 2))
            b->logits[row * b->vocab + draw_integer(random, 0, b->vocab - 1)] =
                DRAW_FROM(random, poisons);
        else if (b->options.label_smoothing == 0 && one_in(random, 3))
            mask_row(random, b, row);
    }
}

batch *draw_batch(rng *random, recipe wanted, dimensions dims) {
    const DLDataType floats[] = {F32, F32, F64, BF16, F16};
    unsigned features = wanted.features;
    int64_t rows = 1;
    for (int axis = 0; axis < dims.ndim; axis++)
        rows *= axis == dims.column_axis ? 1 : dims.length[axis];
    batch *b = batch_new(rows, dims.length[dims.column_axis], NULL, NULL);
    b->dims = dims;
    b->type = wanted.type;
    b->dense_type = wanted.dense_type.bits ? wanted.dense_type : wanted.type;
    b->number_type = DRAW_FROM(random, floats);
    b->wants_entropy = features & ENTROPY;
    b->wants_argmax = features & ARGMAX;
    /* A softcap or a z-loss is not the same after a shift. */
    bool offsets = (features & MASKS) && !(features & (SOFTCAP | Z_LOSS | MARGIN));
    b->logits = draw_logits(random, b, b->type, offsets);
    draw_options(random, b, features);
    if (features & (LABEL | K_LABELS))
        draw_labels(random, b, features & K_LABELS);
    if (features & MARGIN)
        draw_margin(random, b);
    if (features & SOFT_TARGETS)
        b->soft_targets = draw_soft_targets(random, b);
    if (features & (FORWARD_KL | REVERSE_KL | JENSEN_SHANNON))
        b->teacher = draw_logits(random, b, b->dense_type, offsets);
    if (features & OUTPUT_GRADIENT)
        b->output_gradient = draw_numbers(random, b->dense_type, rows * b->vocab, -2, 2);
    if (features & ROW_UPSTREAM)
        draw_upstream(random, b);
    if (features & MASKS)
        draw_masks(random, b);
    return b;
}
