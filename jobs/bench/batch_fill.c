#include "bench/batch.h"

#include <math.h>
#include <string.h>

#include "cli/random.h"

/* Logits are windows of a pool of random numbers, so a refresh is as quick as a copy. The pool is
 * longer than most shards, and short enough to leave the last cache to the logits. */
enum { POOL = 262139, PEAKS = 3 };

enum stream {
    NOISE,
    MASK,
    WINDOW,
    PEAK_CLASS,
    PEAK_HEIGHT,
    OTHER,
    LABEL_WEIGHT,
    CLASS_WEIGHT,
    ROW_WEIGHT,
    ROW_UPSTREAM
};

/* Which batch to make. Row r is made from r % period. */
struct draw {
    uint64_t seed;
    int64_t period;
};

static uint64_t stream(struct draw draw, enum stream which) {
    return random_bits(draw.seed, which);
}

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static void copy_window(char *to, const char *pool, uint64_t from, int64_t count, size_t size) {
    for (int64_t at = (int64_t)(from % POOL); count > 0; at = 0) {
        int64_t length = smaller(count, POOL - at);
        memcpy(to, pool + at * size, length * size);
        to += length * size;
        count -= length;
    }
}

/* Each contiguous line is a window: a row's classes, or a class's rows. */
static void fill_noise(const struct bench_case *c, struct tensor *tensor, const void *pool,
                       struct draw draw) {
    const struct layout *layout = &((struct batch *)c->state)->layout;
    size_t size = type_size(c->dtype);
    uint64_t windows = stream(draw, WINDOW);
    for (int64_t outer = 0; outer < layout->outer; outer++) {
        char *slab = tensor->host + outer * layout->outer_stride * size;
        if (layout->inner == 1) {
            uint64_t from = random_bits(windows, outer % draw.period) % POOL + c->start;
            copy_window(slab, pool, from, c->count, size);
            continue;
        }
        for (int64_t j = 0; j < c->count; j++) {
            uint64_t from = random_bits(windows, c->start + j) % POOL;
            int64_t row = outer * layout->inner % draw.period;
            for (int64_t i = 0; i < layout->inner; i += draw.period - row, row = 0)
                copy_window(slab + (j * layout->class_stride + i) * size, pool, from + row,
                            smaller(layout->inner - i, draw.period - row), size);
        }
    }
}

/* A row's labels are its first peaks, so no label is masked. */
static int64_t peak_count(const struct bench_case *c) {
    return c->settings->labels_per_row > PEAKS ? c->settings->labels_per_row : PEAKS;
}

static uint64_t peak_index(const struct bench_case *c, struct draw draw, int64_t row, int64_t k) {
    return row % draw.period * peak_count(c) + k;
}

static int64_t peak_class(const struct bench_case *c, struct draw draw, int64_t row, int64_t k) {
    return (int64_t)(random_bits(stream(draw, PEAK_CLASS), peak_index(c, draw, row, k)) % c->vocab);
}

static void fill_logits(const struct bench_case *c, struct tensor *tensor, const void *pool,
                        struct draw draw) {
    const struct layout *layout = &((struct batch *)c->state)->layout;
    fill_noise(c, tensor, pool, draw);
    for (int64_t row = 0; row < c->rows; row++) {
        int64_t offset = row_offset(layout, row);
        for (int64_t k = 0; k < peak_count(c); k++) {
            int64_t j = peak_class(c, draw, row, k) - c->start;
            if (j < 0 || j >= c->count)
                continue;
            float height = random_uniform(stream(draw, PEAK_HEIGHT), peak_index(c, draw, row, k));
            store_float(c->dtype, tensor->host, offset + j * layout->class_stride,
                        (float)c->settings->spread * (5 + 3 * height));
        }
    }
}

/* Ignored rows are spread evenly. A short period keeps some of both kinds. */
static bool is_ignored(const struct bench_case *c, struct draw draw, int64_t row) {
    double share = c->settings->ignored;
    if (draw.period < c->rows && share > 0 && share < 1)
        share = 0.4;
    double place = (double)(row % draw.period);
    return floor((place + 1) * share) > floor(place * share);
}

static void fill_labels(const struct bench_case *c, struct draw draw) {
    const struct batch *b = c->state;
    int64_t *labels = (int64_t *)b->labels->host;
    for (int64_t row = 0; row < c->rows; row++)
        for (int64_t k = 0; k < c->settings->labels_per_row; k++)
            *labels++ =
                is_ignored(c, draw, row) ? b->problem.ignore_index : peak_class(c, draw, row, k);
}

/* From half of `size` to one and a half times it. */
static void fill_weights(struct tensor *tensor, uint64_t seed, int64_t period, double size) {
    for (size_t i = 0; tensor && i < tensor->bytes / sizeof(float); i++)
        ((float *)tensor->host)[i] = (float)size * (0.5F + random_uniform(seed, i % period));
}

static void fill_lasting(struct bench_case *c, struct draw draw) {
    struct batch *b = c->state;
    int64_t k = c->settings->labels_per_row;
    fill_weights(b->label_weights, stream(draw, LABEL_WEIGHT), draw.period * k, 1 / (double)k);
    fill_weights(b->class_weights, stream(draw, CLASS_WEIGHT), c->vocab, 1);
    fill_weights(b->row_weights, stream(draw, ROW_WEIGHT), draw.period, 1);
    fill_weights(b->row_upstream, stream(draw, ROW_UPSTREAM), draw.period, 0.25 / (double)c->rows);
    if (!b->other)
        return;
    draw.seed = stream(draw, OTHER);
    (b->problem.teacher ? fill_logits : fill_noise)(c, b->other, b->other_pool, draw);
}

static bool fill_changing(struct bench_case *c, struct draw draw) {
    struct batch *b = c->state;
    if (b->labels)
        fill_labels(c, draw);
    fill_logits(c, b->logits, b->pool, draw);
    return arena_upload(&c->arena);
}

bool batch_refresh(struct bench_case *c, int64_t iteration) {
    struct batch *b = c->state;
    if (b->kept)
        return tensor_copy(&c->arena, b->kept, b->logits);
    if (!fill_changing(c, (struct draw){random_bits(c->settings->seed, iteration), c->rows}))
        return false;
    if (!is_on_device(b->logits))
        return true;
    b->kept = tensor_scratch(&c->arena, b->logits->bytes);
    return b->kept && tensor_copy(&c->arena, b->logits, b->kept);
}

bool batch_repeat(struct bench_case *c) {
    struct draw draw = {c->settings->seed, smaller(PERIOD, c->rows)};
    fill_lasting(c, draw);
    return fill_changing(c, draw);
}

static void fill_pools(const struct bench_case *c) {
    const struct batch *b = c->state;
    const struct bench_settings *s = c->settings;
    struct draw draw = {s->seed, c->rows};
    uint64_t noise = stream(draw, NOISE), mask = stream(draw, MASK), other = stream(draw, OTHER);
    for (int64_t i = 0; i < POOL; i++) {
        float logit = (float)s->spread * random_normal(noise, i);
        store_float(c->dtype, b->pool, i, random_uniform(mask, i) < s->masked ? -INFINITY : logit);
    }
    for (int64_t i = 0; b->other && i < POOL; i++)
        store_float(c->dtype, b->other_pool, i,
                    b->problem.soft_targets ? 2 * random_uniform(other, i) / (float)c->vocab
                    : b->problem.teacher    ? (float)s->spread * random_normal(other, i)
                                            : random_normal(other, i));
}

bool batch_fill(struct bench_case *c) {
    struct batch *b = c->state;
    b->pool = arena_alloc(&c->arena, POOL, type_size(c->dtype));
    b->other_pool = b->other ? arena_alloc(&c->arena, POOL, type_size(c->dtype)) : NULL;
    if (team_failed(c->team))
        return false;
    fill_pools(c);
    fill_lasting(c, (struct draw){c->settings->seed, c->rows});
    return true;
}
