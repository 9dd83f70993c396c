#include "layer.h"

#include <math.h>

#include "../loss/reference.h"

static double *draw_steps(rng *random, int64_t count, int most, double step) {
    double *values = scratch(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = step * (double)draw_integer(random, -most, most);
    return values;
}

static bool is_ignored(const batch *b, int64_t row) {
    for (int64_t i = 0; i < b->labels_per_row; i++)
        if (b->labels[row * b->labels_per_row + i] != (double)b->options.ignore_index)
            return false;
    return true;
}

/* An ignored row's hidden states must not matter, so they are NaN. */
static void draw_values(layer *l, rng *random, batch *b, bool has_bias) {
    double *hidden = l->whole[HIDDEN] = draw_steps(random, b->rows * l->width, 8, 0x1p-2);
    double *weight = l->whole[WEIGHT] = draw_steps(random, b->vocab * l->width, 32, 0x1p-6);
    l->whole[BIAS] = draw_steps(random, b->vocab, has_bias ? 64 : 0, 0x1p-5);
    for (int64_t row = 0; row < b->rows; row++) {
        for (int64_t j = 0; j < b->vocab; j++) {
            double logit = l->whole[BIAS][j];
            for (int64_t i = 0; i < l->width; i++)
                logit += hidden[row * l->width + i] * weight[j * l->width + i];
            b->logits[row * b->vocab + j] = logit;
        }
        for (int64_t i = 0; is_ignored(b, row) && i < l->width; i++)
            hidden[row * l->width + i] = NAN;
    }
}

static tensor *new_part(const layer *l, int part, DLDataType type, rng *random) {
    const placement *where = &l->trial->placement;
    dimensions dims = {2, {where->shard.columns, l->width}, 1};
    if (part == HIDDEN) {
        dims = l->trial->batch->dims;
        dims.length[dims.column_axis] = l->width;
    } else if (part == BIAS) {
        dims = (dimensions){1, {where->shard.columns}, NO_AXIS};
    }
    layout how = {.random = random && !one_in(random, 3) ? random : NULL};
    how.queue = random && one_in(random, 4) ? NULL : where->layout.queue;
    return tensor_new(type, dims, how);
}

/* The padding keeps its NaN. */
static void fill_input(layer *l, int part) {
    tensor *t = l->inputs[part];
    int64_t first = part == HIDDEN ? 0 : l->trial->placement.shard.start;
    int64_t end = part == HIDDEN ? t->rows : l->trial->batch->vocab;
    for (int64_t row = 0; row < t->rows && first + row < end; row++)
        for (int64_t i = 0; i < t->columns; i++)
            tensor_set(t, row, i, l->whole[part][(first + row) * t->columns + i]);
}

static double earlier_value(int64_t row, int64_t column) {
    return (double)((row * 7 + column) % 9 - 4) / 64;
}

static bool adds(const layer *l, int part) {
    return (l->linear.add >> part & 1) != 0;
}

static bool cpu_multiplies_bf16(void) {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx512bf16");
#else
    return false;
#endif
}

layer *layer_new(rng *random, layer_recipe wanted) {
    const DLDataType types[] = {wanted.type, wanted.type, wanted.type, F32, BF16, F16};
    layer *l = scratch(1, sizeof *l);
    rng *own = scratch(1, sizeof *own); /* for what may differ between ranks */
    own->state = draw_bits(random) + world_rank();
    own = wanted.drawn ? own : NULL;
    unsigned features = wanted.features | (wanted.features & K_LABELS ? 0 : LABEL);
    batch *b = draw_batch(random, (recipe){F32, F32, features}, wanted.rows);
    bool has_bias = wanted.drawn && !one_in(random, 3);
    l->width = wanted.width;
    l->rounds_slopes = wanted.type.code == kDLBfloat && cpu_multiplies_bf16();
    draw_values(l, random, b, has_bias);
    shard mine = wanted.drawn ? draw_shard(random, b->vocab, world_rank(), world_ranks())
                              : even_shard(b->vocab);
    l->trial = trial_new(b, (placement){mine, wanted.context, {.random = own}, false});
    l->trial->problem.logits = NULL;
    l->trial->results.saved = NULL;
    l->linear = (shardloss_linear)SHARDLOSS_LINEAR_INIT;
    l->linear.add = wanted.drawn ? (int)draw_integer(random, 0, 7) : 0;
    for (int part = 0; part < (has_bias ? LAYER_PARTS : BIAS); part++) {
        DLDataType type = wanted.drawn ? DRAW_FROM(random, types) : wanted.type;
        l->inputs[part] = new_part(l, part, part == BIAS ? type : wanted.type, own);
        fill_input(l, part);
        if (wanted.drawn && one_in(random, 5))
            continue;
        tensor *gradient = l->gradients[part] = new_part(l, part, type, own);
        for (int64_t row = 0; adds(l, part) && row < gradient->rows; row++)
            for (int64_t i = 0; i < gradient->columns; i++)
                tensor_set(gradient, row, i, earlier_value(row, i));
    }
    l->linear.hidden = dl(l->inputs[HIDDEN]);
    l->linear.weight = dl(l->inputs[WEIGHT]);
    l->linear.bias = dl(l->inputs[BIAS]);
    l->linear.hidden_gradient = dl(l->gradients[HIDDEN]);
    l->linear.weight_gradient = dl(l->gradients[WEIGHT]);
    l->linear.bias_gradient = dl(l->gradients[BIAS]);
    return l;
}

shardloss_status layer_call(layer *l) {
    trial *t = l->trial;
    return shardloss_linear_loss(t->context, &l->linear, &t->problem, &t->upstream,
                                 t->omit_results ? NULL : &t->results);
}

static shardloss_status watched_call(layer *l) {
    tensors_before_call();
    shardloss_status status = layer_call(l);
    tensors_after_call();
    return status;
}

void layer_refused(layer *l, const char *words) {
    expect_common_failure(l->trial->context, watched_call(l), SHARDLOSS_INVALID_ARGUMENT, words);
    expect_only_written(NULL, 0);
}

static void add_term(entry *sum, entry slope, double factor) {
    sum->value += slope.value * factor;
    sum->bound += slope.bound * fabs(factor);
}

/* Of the unsharded layer. A term's bound is its slope's, and as much again for the f32 sum. */
static void reference_gradients(const layer *l, entry *want[LAYER_PARTS]) {
    const batch *b = l->trial->batch;
    entry *slopes = scratch(b->vocab, sizeof *slopes);
    want[HIDDEN] = scratch(b->rows * l->width, sizeof(entry));
    want[WEIGHT] = scratch(b->vocab * l->width, sizeof(entry));
    want[BIAS] = scratch(b->vocab, sizeof(entry));
    for (int64_t row = 0; row < b->rows; row++) {
        if (is_ignored(b, row))
            continue;
        reference_gradient(l->trial->reference, row, SHARDLOSS_LOGITS, slopes);
        for (int64_t j = 0; j < b->vocab; j++) {
            entry slope = {slopes[j].value, 2 * slopes[j].bound};
            add_term(&want[BIAS][j], slope, 1);
            slope.bound += l->rounds_slopes ? ulp(BF16, slope.value) : 0;
            for (int64_t i = 0, at = row * l->width; i < l->width; i++, at++) {
                add_term(&want[HIDDEN][at], slope, l->whole[WEIGHT][j * l->width + i]);
                add_term(&want[WEIGHT][j * l->width + i], slope, l->whole[HIDDEN][at]);
            }
        }
    }
}

static void check_gradient(const layer *l, int part, const entry *want) {
    static const char *const names[] = {"hidden_gradient", "weight_gradient", "bias_gradient"};
    const tensor *got = l->gradients[part];
    int64_t first = part == HIDDEN ? 0 : l->trial->placement.shard.start;
    for (int64_t row = 0; got && row < got->rows; row++)
        for (int64_t i = 0; i < got->columns; i++) {
            int64_t at = (first + row) * got->columns + i;
            bool padding = part != HIDDEN && first + row >= l->trial->batch->vocab;
            entry e = padding ? (entry){0, 0} : want[at];
            double earlier = adds(l, part) ? earlier_value(row, i) : 0;
            double rounding = ulp(got->dl.dtype, e.value + earlier) + 1e-5 * fabs(earlier);
            expect_near(names[part], at, tensor_get(got, row, i), e.value + earlier,
                        e.bound == 0 ? 0 : e.bound + rounding);
        }
}

static void check_top_classes(const trial *t) {
    for (int64_t row = 0; t->top_classes && row < t->batch->rows; row++) {
        const int64_t *classes = reference_ranking(t->reference, row);
        for (int64_t i = 0; i < t->k; i++)
            expect_near("top class", row, tensor_get(t->top_classes, row, i),
                        is_ignored(t->batch, row) ? -1 : classes[i], 0);
    }
}

uint64_t layer_run(layer *l) {
    trial *t = l->trial;
    uint64_t common = 0;
    if (expect_ok(t->context, watched_call(l))) {
        tensor *written[LAYER_PARTS + ROW_OUTPUTS + 1] = {
            l->gradients[HIDDEN], l->gradients[WEIGHT], l->gradients[BIAS], t->top_classes};
        for (int i = 0; !t->omit_results && i < ROW_OUTPUTS; i++)
            written[LAYER_PARTS + 1 + i] = t->rows[i];
        expect_only_written(written, COUNT(written));
        t->reference = reference_new(t->batch);
        entry *want[LAYER_PARTS];
        reference_gradients(l, want);
        for (int part = 0; part < LAYER_PARTS; part++)
            check_gradient(l, part, want[part]);
        check_top_classes(t);
        common = tensor_digest(t->omit_results ? 0 : trial_check_results(t), l->gradients[HIDDEN]);
    }
    expect_same_on_all_ranks("the results' bits", common);
    return tensor_digest(tensor_digest(common, l->gradients[WEIGHT]), l->gradients[BIAS]);
}
