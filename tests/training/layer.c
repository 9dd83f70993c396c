#include "layer.h"

#include <math.h>

enum { TEACHERS = FORWARD_KL | REVERSE_KL | JENSEN_SHANNON };

static double *draw_steps(rng *random, int64_t count, int most, double step) {
    double *values = scratch(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        values[i] = step * (double)draw_integer(random, -most, most);
    return values;
}

bool row_is_ignored(const batch *b, int64_t row) {
    for (int64_t i = 0; b->labels && i < b->labels_per_row; i++)
        if (b->labels[row * b->labels_per_row + i] != (double)b->options.ignore_index)
            return false;
    return b->labels != NULL;
}

double unit_factor(const layer *l, const head *h, int part, int64_t row) {
    double squares = 0;
    for (int64_t i = 0; layer_is(l, NORMALIZED) && i < h->width; i++)
        squares += pow(h->whole[part][row * h->width + i], 2);
    return layer_is(l, NORMALIZED) ? 1 / fmax(sqrt(squares), 1e-12) : 1;
}

/* An ignored row's hidden states must not matter, so they are NaN. */
static void draw_values(const layer *l, head *h, rng *random, const batch *b, bool has_bias,
                        double *logits) {
    double *hidden = h->whole[HIDDEN] = draw_steps(random, b->rows * h->width, 8, 0x1p-2);
    double *weight = h->whole[WEIGHT] = draw_steps(random, b->vocab * h->width, 32, 0x1p-6);
    double *factors = scratch(b->vocab, sizeof *factors);
    h->whole[BIAS] = draw_steps(random, b->vocab, has_bias ? 64 : 0, 0x1p-5);
    for (int64_t j = 0; j < b->vocab; j++)
        factors[j] = unit_factor(l, h, WEIGHT, j);
    for (int64_t row = 0; row < b->rows; row++) {
        double factor = unit_factor(l, h, HIDDEN, row);
        for (int64_t j = 0; j < b->vocab; j++) {
            double logit = h->whole[BIAS][j];
            for (int64_t i = 0; i < h->width; i++)
                logit += hidden[row * h->width + i] * weight[j * h->width + i];
            logits[row * b->vocab + j] = logit * factor * factors[j];
        }
        for (int64_t i = 0; row_is_ignored(b, row) && i < h->width; i++)
            hidden[row * h->width + i] = NAN;
    }
}

static tensor *new_part(const layer *l, const head *h, int part, int64_t classes, DLDataType type,
                        rng *random) {
    dimensions dims = {2, {classes, h->width}, 1};
    if (part == HIDDEN) {
        dims = l->trial->batch->dims;
        dims.length[dims.column_axis] = h->width;
    } else if (part == BIAS) {
        dims = (dimensions){1, {classes}, NO_AXIS};
    }
    layout how = {.random = random && !one_in(random, 3) ? random : NULL};
    how.queue = random && one_in(random, 4) ? NULL : l->trial->placement.layout.queue;
    return tensor_new(type, dims, how);
}

static void fill(tensor *t, double value) {
    for (int64_t row = 0; row < t->rows; row++)
        for (int64_t i = 0; i < t->columns; i++)
            tensor_set(t, row, i, value);
}

/* The padding is NaN. */
static void fill_input(const layer *l, const head *h, int part) {
    tensor *t = h->inputs[part];
    int64_t first = part == HIDDEN ? 0 : h->shard.start;
    int64_t rows = part == HIDDEN ? t->rows : h->shard.columns;
    int64_t end = part == HIDDEN ? t->rows : l->trial->batch->vocab;
    fill(t, UNSAMPLED_VALUE);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < t->columns; i++)
            tensor_set(t, part != HIDDEN && h == &l->student ? l->weight_row[row] : row, i,
                       first + row < end ? h->whole[part][(first + row) * t->columns + i] : NAN);
}

/* Returns the weight's rows. */
static int64_t place_classes(layer *l, rng *own) {
    int64_t classes = l->student.shard.columns, next = 0;
    l->weight_row = scratch(classes, sizeof *l->weight_row);
    tensor *list = tensor_new(I64, (dimensions){1, {classes}, NO_AXIS},
                              (layout){.queue = l->trial->placement.layout.queue});
    for (int64_t j = 0; j < classes; j++) {
        next += layer_is(l, SAMPLED) ? draw_integer(own, 0, 2) : 0;
        tensor_set(list, j, 0, (double)(l->weight_row[j] = next++));
    }
    l->linear.weight_rows = layer_is(l, SAMPLED) ? dl(list) : NULL;
    return next + layer_is(l, SAMPLED);
}

static DLDataType draw_type(const layer *l, rng *random) {
    const DLDataType usual = l->recipe.type, types[] = {usual, usual, usual, F32, BF16, F16};
    DLDataType type = l->recipe.drawn ? DRAW_FROM(random, types) : usual;
    /* A cosine's gradient is huge where a vector is 0. */
    return layer_is(l, NORMALIZED) && type.code == kDLFloat ? F32 : type;
}

static void add_gradient(layer *l, int part, DLDataType type, rng *own) {
    tensor *gradient = l->gradients[part] =
        new_part(l, &l->student, part, l->student.shard.columns, type, own);
    for (int64_t row = 0; layer_adds(l, part) && row < gradient->rows; row++)
        for (int64_t i = 0; i < gradient->columns; i++)
            tensor_set(gradient, row, i, earlier_value(row, i));
}

/* With a beta1 of 0, the first moment becomes the gradient. */
static void add_update(layer *l, int64_t weight_rows) {
    l->update = (shardloss_adamw){sizeof l->update, 1, 0.25, 0, 0.5, 1e-4, 0.5, NULL};
    for (int i = 0; i < 2; i++)
        fill(l->moments[i] = new_part(l, &l->student, WEIGHT, weight_rows, F32, NULL), 0);
    l->linear.update = &l->update;
    l->linear.first_moment = dl(l->moments[0]);
    l->linear.second_moment = dl(l->moments[1]);
}

static void place_student(layer *l, rng *random, rng *own, bool has_bias) {
    head *h = &l->student;
    int64_t weight_rows = place_classes(l, own);
    rng *layouts = l->recipe.drawn ? own : NULL;
    l->linear.add = l->recipe.drawn ? (int)draw_integer(random, 0, 7) : 0;
    l->linear.add &= ~(layer_is(l, UNSUMMED) ? SHARDLOSS_ADD_HIDDEN_GRADIENT : 0);
    l->linear.add &= ~(layer_is(l, UPDATED | SCALED_LATER) ? SHARDLOSS_ADD_WEIGHT_GRADIENT : 0);
    for (int part = 0; part < (has_bias ? LAYER_PARTS : BIAS); part++) {
        DLDataType type = draw_type(l, random);
        bool is_updated = part == WEIGHT && layer_is(l, UPDATED);
        h->inputs[part] = new_part(l, h, part, weight_rows, part == BIAS ? type : l->recipe.type,
                                   is_updated ? NULL : layouts);
        fill_input(l, h, part);
        if (is_updated) {
            add_update(l, weight_rows);
        } else if (part == WEIGHT && layer_is(l, SCALED_LATER)) {
            add_gradient(l, part, type.bits == 16 ? type : BF16, layouts);
            l->rest = new_part(l, h, part, h->shard.columns, BF16, NULL);
        } else if (!l->recipe.drawn || !one_in(random, 5)) {
            add_gradient(l, part, part == HIDDEN && layer_is(l, UNSUMMED) ? F32 : type, layouts);
        }
    }
    l->linear.hidden = dl(h->inputs[HIDDEN]);
    l->linear.weight = dl(h->inputs[WEIGHT]);
    l->linear.bias = dl(h->inputs[BIAS]);
    l->linear.hidden_gradient = dl(l->gradients[HIDDEN]);
    l->linear.weight_gradient = dl(l->gradients[WEIGHT]);
    l->linear.bias_gradient = dl(l->gradients[BIAS]);
    l->linear.weight_gradient_rest = dl(l->rest);
}

/* A drawn teacher mostly has shards, a padding and a type of its own. */
static void place_teacher(layer *l, rng *random, rng *own, bool has_bias) {
    head *h = &l->teacher;
    h->shard = l->student.shard;
    if (l->recipe.drawn && !one_in(random, 4)) {
        h->shard = draw_shard(random, l->trial->batch->vocab, world_rank(), world_ranks());
        if (!h->shard.rank_order || !l->student.shard.rank_order)
            l->linear.teacher_start = h->shard.start;
    }
    DLDataType type = draw_type(l, random);
    for (int part = 0; part < (has_bias ? LAYER_PARTS : BIAS); part++) {
        h->inputs[part] =
            new_part(l, h, part, h->shard.columns, type, l->recipe.drawn ? own : NULL);
        fill_input(l, h, part);
    }
    l->linear.teacher_hidden = dl(h->inputs[HIDDEN]);
    l->linear.teacher_weight = dl(h->inputs[WEIGHT]);
    l->linear.teacher_bias = dl(h->inputs[BIAS]);
}

/* Some ranks may get none. */
static void share_rows(layer *l, rng *random) {
    int64_t left = l->trial->batch->rows, most = 0;
    for (int rank = 0; rank < world_ranks(); rank++) {
        int64_t rows = rank == world_ranks() - 1 ? left : draw_integer(random, 0, left);
        if (rank == world_rank()) {
            l->first_row = l->trial->batch->rows - left;
            l->own_rows = rows;
        }
        left -= rows;
        most = rows > most ? rows : most;
    }
    bool may_ask = l->recipe.form == BLOCKING_CALL && one_in(random, 2);
    l->linear.gather_rows = may_ask ? SHARDLOSS_ANY_ROWS : most + draw_integer(random, !most, 2);
}

layer *layer_new(rng *random, layer_recipe wanted) {
    layer *l = scratch(1, sizeof *l);
    rng *own = scratch(1, sizeof *own); /* for what may differ between ranks */
    own->state = draw_bits(random) + world_rank();
    *l = (layer){.recipe = wanted, .linear = SHARDLOSS_LINEAR_INIT, .steps = SHARDLOSS_STEPS_INIT};
    unsigned features = wanted.features | (wanted.features & (K_LABELS | TEACHERS) ? 0 : LABEL);
    batch *b = draw_batch(random, (recipe){F32, F32, features}, wanted.rows);
    b->label_type = layer_is(l, GATHERED) ? I64 : b->label_type;
    bool has_bias = wanted.drawn && !layer_is(l, NORMALIZED) && !one_in(random, 3);
    bool teacher_has_bias = wanted.drawn && !layer_is(l, NORMALIZED) && one_in(random, 2);
    l->student.width = wanted.width;
    l->teacher.width = wanted.drawn ? draw_integer(random, 1, 20) : wanted.width + 1;
    draw_values(l, &l->student, random, b, has_bias, b->logits);
    if (b->teacher)
        draw_values(l, &l->teacher, random, b, teacher_has_bias, b->teacher);
    l->student.shard = wanted.drawn ? draw_shard(random, b->vocab, world_rank(), world_ranks())
                                    : even_shard(b->vocab);
    /* A call that does not wait cannot follow widths that change from one problem to the next. */
    l->student.shard.rank_order &= wanted.form != QUEUED_CALL;
    l->trial = trial_new(b, (placement){.shard = l->student.shard,
                                        .context = wanted.context,
                                        .layout.random = wanted.drawn ? own : NULL});
    l->trial->problem.logits = l->trial->problem.teacher = NULL;
    l->trial->results.saved = NULL;
    l->linear.normalize = layer_is(l, NORMALIZED);
    l->linear.unsummed = layer_is(l, UNSUMMED);
    place_student(l, random, own, has_bias);
    if (b->teacher)
        place_teacher(l, random, own, teacher_has_bias);
    if (layer_is(l, GATHERED))
        share_rows(l, random);
    return l;
}
