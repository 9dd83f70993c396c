/* The fused layer's outputs, against the unsharded layer in float64. */
#include <math.h>

#include "../loss/reference.h"
#include "../support/memory.h"
#include "layer.h"

/* Where bf16 factors are multiplied as they are, the logits' gradient is rounded to be one. On
 * CUDA, TF32 rounds it for f16. */
static double slope_rounding(const layer *l, double slope) {
    if (l->recipe.type.code != kDLBfloat)
        return on_cuda() && l->recipe.type.bits == 16 ? 0x1p-10 * fabs(slope) : 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512bf16"))
        return ulp(BF16, slope);
#endif
    return on_cuda() ? ulp(BF16, slope) : 0;
}

/* A logit's gradient with respect to x is y, for unit vectors less the part along x. */
static void add_term(entry *sum, entry slope, double y, double along_x, double factor) {
    sum->value += slope.value * (y - along_x) * factor;
    sum->bound += slope.bound * (fabs(y) + fabs(along_x)) * factor;
}

/* A term's bound is its slope's, and as much again for the f32 sum. */
static void reference_gradients(const layer *l, entry *want[LAYER_PARTS]) {
    const batch *b = l->trial->batch;
    const head *h = &l->student;
    entry *slopes = scratch(b->vocab, sizeof *slopes);
    want[HIDDEN] = scratch(b->rows * h->width, sizeof(entry));
    want[WEIGHT] = scratch(b->vocab * h->width, sizeof(entry));
    want[BIAS] = scratch(b->vocab, sizeof(entry));
    for (int64_t row = 0; row < b->rows; row++) {
        if (row_is_ignored(b, row))
            continue;
        reference_gradient(l->trial->reference, row, SHARDLOSS_LOGITS, slopes);
        double of_row = unit_factor(l, h, HIDDEN, row);
        for (int64_t j = 0; j < b->vocab; j++) {
            entry slope = {slopes[j].value, 2 * slopes[j].bound};
            add_term(&want[BIAS][j], slope, 1, 0, 1);
            slope.bound += slope_rounding(l, slope.value);
            double of_class = unit_factor(l, h, WEIGHT, j);
            double cosine = layer_is(l, NORMALIZED) ? b->logits[row * b->vocab + j] : 0;
            /* A cosine near 0 is itself off by a rounding of its terms' size. */
            double cosine_error = layer_is(l, NORMALIZED) ? 1e-6 * fabs(slope.value) : 0;
            for (int64_t i = 0; i < h->width; i++) {
                entry *of_hidden = &want[HIDDEN][row * h->width + i];
                entry *of_weight = &want[WEIGHT][j * h->width + i];
                double x = h->whole[HIDDEN][row * h->width + i] * of_row;
                double w = h->whole[WEIGHT][j * h->width + i] * of_class;
                add_term(of_hidden, slope, w, cosine * x, of_row);
                add_term(of_weight, slope, x, cosine * w, of_class);
                of_hidden->bound += cosine_error * fabs(x) * of_row;
                of_weight->bound += cosine_error * fabs(w) * of_class;
            }
        }
    }
}

/* An update leaves the weight's gradient in the first moment. */
static void check_gradient(const layer *l, int part, const entry *want) {
    static const char *const names[] = {"hidden_gradient", "weight_gradient", "bias_gradient"};
    bool is_moment = part == WEIGHT && layer_is(l, UPDATED);
    const tensor *got = is_moment ? l->moments[0] : l->gradients[part];
    int64_t first = part == HIDDEN ? 0 : l->student.shard.start;
    int64_t rows = part == HIDDEN ? l->trial->batch->rows : l->student.shard.columns;
    double factor = part == WEIGHT && l->rest ? 1.0 / 3 : 1;
    for (int64_t row = 0; got && row < rows; row++)
        for (int64_t i = 0; i < got->columns; i++) {
            int64_t at = (first + row) * got->columns + i;
            bool padding = part != HIDDEN && first + row >= l->trial->batch->vocab;
            entry e = padding ? (entry){0, 0} : want[at];
            double earlier = layer_adds(l, part) ? earlier_value(row, i) : 0;
            double value = factor * e.value + earlier, bound = factor * e.bound;
            /* It is rounded once. */
            double rounding = ulp(got->dl.dtype, fabs(value) + bound) / 2 + 1e-5 * fabs(earlier);
            expect_near(names[part], at, tensor_get(got, is_moment ? l->weight_row[row] : row, i),
                        value, bound == 0 ? 0 : bound + rounding);
        }
}

/* The first step, with a beta1 of 0. */
static void check_update(const layer *l) {
    const head *h = &l->student;
    const shardloss_adamw *a = &l->update;
    for (int64_t row = 0, j = 0; row < h->inputs[WEIGHT]->rows; row++) {
        bool is_sampled = j < h->shard.columns && l->weight_row[j] == row;
        int64_t class = h->shard.start + j;
        j += is_sampled;
        if (is_sampled && class >= l->trial->batch->vocab)
            continue;
        for (int64_t i = 0; i < h->width; i++) {
            double g = is_sampled ? tensor_get(l->moments[0], row, i) : 0, want = UNSAMPLED_VALUE;
            if (is_sampled)
                want = h->whole[WEIGHT][class * h->width + i] *
                           (1 - a->learning_rate * a->weight_decay) -
                       a->learning_rate * g / (fabs(g) + a->epsilon);
            expect_near("weight", row, tensor_get(h->inputs[WEIGHT], row, i), want, 1e-6);
            expect_near("second moment", row, tensor_get(l->moments[1], row, i),
                        (1 - a->beta2) * g * g, 1e-6 * g * g + 1e-37);
        }
    }
}

static void check_top_classes(const trial *t) {
    for (int64_t row = 0; t->top_classes && row < t->batch->rows; row++) {
        const int64_t *classes = reference_ranking(t->reference, row);
        for (int64_t i = 0; i < t->k; i++)
            expect_near("top class", row, tensor_get(t->top_classes, row, i),
                        row_is_ignored(t->batch, row) ? -1 : classes[i], 0);
    }
}

/* Each rank gives these rows to the sum. */
static void sum_over_ranks(tensor *t, int64_t first, int64_t count) {
    if (!t)
        return;
    double *values = scratch(t->rows * t->columns, sizeof *values);
    for (int64_t at = first * t->columns; at < (first + count) * t->columns; at++)
        values[at] = tensor_get(t, at / t->columns, at % t->columns);
    MPI_Allreduce(MPI_IN_PLACE, values, (int)(t->rows * t->columns), MPI_DOUBLE, MPI_SUM,
                  MPI_COMM_WORLD);
    for (int64_t at = 0; at < t->rows * t->columns; at++)
        tensor_set(t, at / t->columns, at % t->columns, values[at]);
}

static void read_totals(const tensor *totals, shardloss_results *results) {
    results->loss = tensor_get(totals, SHARDLOSS_TOTAL_LOSS, 0);
    results->z_loss = tensor_get(totals, SHARDLOSS_TOTAL_Z_LOSS, 0);
    results->sum = tensor_get(totals, SHARDLOSS_TOTAL_SUM, 0);
    results->denominator = tensor_get(totals, SHARDLOSS_TOTAL_DENOMINATOR, 0);
    results->count = (int64_t)tensor_get(totals, SHARDLOSS_TOTAL_COUNT, 0);
    results->correct = (int64_t)tensor_get(totals, SHARDLOSS_TOTAL_CORRECT, 0);
}

/* Leaves the per-row outputs as one call on all rows would. */
static void collect_outputs(layer *l) {
    trial *t = l->trial;
    enum { PER_ROW = ROW_OUTPUTS + 2 };
    tensor *written[] = {[ROW_OUTPUTS] = t->top_classes,
                         l->gradients[HIDDEN],
                         l->gradients[WEIGHT],
                         l->gradients[BIAS],
                         l->rest,
                         l->totals,
                         l->moments[0],
                         l->moments[1],
                         l->moments[0] ? l->student.inputs[WEIGHT] : NULL};
    for (int i = 0; !t->omit_results && i < ROW_OUTPUTS; i++)
        written[i] = t->rows[i];
    expect_only_written(written, COUNT(written));
    for (int i = 0; layer_is(l, GATHERED) && i < PER_ROW; i++)
        sum_over_ranks(written[i], l->first_row, l->own_rows);
    if (layer_is(l, UNSUMMED))
        sum_over_ranks(l->gradients[HIDDEN], 0, t->batch->rows);
    if (l->recipe.form == QUEUED_CALL && !t->omit_results)
        read_totals(l->totals, &t->results);
}

uint64_t layer_check(layer *l) {
    trial *t = l->trial;
    collect_outputs(l);
    t->reference = reference_new(t->batch);
    entry *want[LAYER_PARTS];
    reference_gradients(l, want);
    for (int part = 0; part < LAYER_PARTS; part++)
        check_gradient(l, part, want[part]);
    if (layer_is(l, UPDATED))
        check_update(l);
    check_top_classes(t);
    uint64_t common =
        tensor_digest(t->omit_results ? 0 : trial_check_results(t), l->gradients[HIDDEN]);
    expect_same_on_all_ranks("the results' bits", common);
    return tensor_digest(tensor_digest(common, l->gradients[WEIGHT]), l->gradients[BIAS]);
}

uint64_t layer_run(layer *l) {
    int ok = expect_ok(l->trial->context, layer_watched_call(l));
    PMPI_Allreduce(MPI_IN_PLACE, &ok, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    return ok ? layer_check(l) : 0;
}

void layer_refused(layer *l, const char *words) {
    expect_common_failure(l->trial->context, layer_watched_call(l), SHARDLOSS_INVALID_ARGUMENT,
                          words);
    expect_only_written(NULL, 0);
}
