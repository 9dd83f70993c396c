/* Tensors too large for a batch of doubles. */
#include <math.h>
#include <sys/mman.h>

#include "reference.h"
#include "trial.h"

/* Rows repeat those of a small batch. A prime, so that no stride is a multiple of it. */
enum { PERIOD = 251, CLASSES = 32, OUTER = 10 * 4 };

typedef struct mapping {
    void *start;
    size_t size;
} mapping;

static void unmap(void *object) {
    const mapping *m = object;
    munmap(m->start, m->size);
}

/* Zeros that take no memory until they are written. */
static void *sparse_scratch(size_t size) {
    mapping *m = scratch(1, sizeof *m);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *m = (mapping){mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0), size};
    require(m->start != MAP_FAILED);
    defer(unmap, m);
    return m->start;
}

/* f32 (10, 4, 32, inner), in place, with the classes on axis 2. */
static void softmax_on_a_middle_axis(int64_t inner) {
    rng random = {1};
    batch *b = draw_batch(&random, (recipe){F32, F32, 0}, (dimensions){2, {PERIOD, CLASSES}, 1});
    const reference *r = reference_new(b);
    entry(*want)[CLASSES] = scratch(PERIOD, sizeof *want);
    for (int row = 0; row < PERIOD; row++)
        reference_softmax(r, row, false, want[row]);

    shard mine = even_shard(CLASSES);
    float *x = sparse_scratch(OUTER * mine.columns * inner * sizeof *x);
    for (int64_t line = 0; line < OUTER * mine.columns; line++) {
        int64_t first_row = line / mine.columns * inner, class = mine.start + line % mine.columns;
        for (int64_t i = 0; i < inner; i++)
            x[line * inner + i] = (float)b->logits[(first_row + i) % PERIOD * CLASSES + class];
    }
    DLTensor logits = {x, {kDLCPU, 0}, 4, F32, (int64_t[]){10, 4, mine.columns, inner}, NULL, 0};
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.logits = &logits;
    problem.axis = 2;
    shardloss_context *context = shared_context(PLAIN_CONTEXT);
    expect_ok(context, shardloss_softmax(context, &problem, NULL, &logits));

    int64_t wrong = 0;
    for (int64_t line = 0; line < OUTER * mine.columns; line++) {
        int64_t first_row = line / mine.columns * inner, class = mine.start + line % mine.columns;
        for (int64_t i = 0; i < inner; i++) {
            entry e = want[(first_row + i) % PERIOD][class];
            wrong += !(fabs(x[line * inner + i] - e.value) <= e.bound);
        }
    }
    expect(wrong == 0, "%lld entries are wrong", (long long)wrong);
}

static void middle_axis_of_16384_columns(void) {
    softmax_on_a_middle_axis(16384);
}

static void middle_axis_of_ten_times_that(void) {
    softmax_on_a_middle_axis(163840);
}

/* bf16 zeros, 16,385 x 131,072. The last row starts 2^31 elements, or 2^32 bytes, in. */
static void indices_have_64_bits(void) {
    enum { ROWS = 16385, VOCAB = 131072 };
    size_t bytes = (size_t)ROWS * VOCAB * sizeof(uint16_t);
    uint16_t *x = sparse_scratch(bytes);
    store_number(BF16, &x[1], 50); /* where an index that wrapped would land */
    DLTensor logits = {x, {kDLCPU, 0}, 2, BF16, (int64_t[]){ROWS, VOCAB}, NULL, 0};
    tensor *labels = tensor_new(I64, (dimensions){1, {ROWS}, NO_AXIS}, (layout){0});
    tensor *losses = tensor_new(F32, (dimensions){1, {ROWS}, NO_AXIS}, (layout){0});
    for (int row = 0; row < ROWS; row++) /* most rows are ignored, to spare time */
        tensor_set(labels, row, 0, row % 128 ? -100 : 0);
    shardloss_problem problem = SHARDLOSS_PROBLEM_INIT;
    problem.logits = &logits;
    problem.labels = dl(labels);
    shardloss_results results = SHARDLOSS_RESULTS_INIT;
    results.row_loss = dl(losses);
    shardloss_context *context = shared_context(PLAIN_CONTEXT);
    expect_ok(context, shardloss_forward(context, &problem, &results));
    expect_near("first row", 0, tensor_get(losses, 0, 0), 50, 1e-4);
    expect_near("last row", ROWS - 1, tensor_get(losses, ROWS - 1, 0), 11.783502, 1e-4);

    /* A view of the first and last rows, so that emit writes two rows and not four gigabytes. */
    int64_t last = (int64_t)(ROWS - 1) * VOCAB;
    logits.shape[0] = 2;
    logits.strides = (int64_t[]){last, 1};
    problem.labels =
        dl(tensor_from(I64, (dimensions){1, {2}, NO_AXIS}, (layout){0}, (double[2]){0}));
    problem.reduction = SHARDLOSS_SUM;
    expect_ok(context, shardloss_loss_grad(context, &problem, NULL, NULL, &logits));
    expect_near("first row", 1, load_number(BF16, &x[1]), 1, 0);
    expect_near("last row", 0, load_number(BF16, &x[last]), -1, 0);
    expect_near("last row", VOCAB - 1, load_number(BF16, &x[last + VOCAB - 1]), 1. / VOCAB, 0);
}

/* Enough rows and classes for several tiles, on every transport, in and out of place. */
static void many_tiles(void) {
    rng random = {2};
    batch *b = draw_batch(&random, (recipe){F32, F32, LABEL | MASKS | ROW_UPSTREAM},
                          (dimensions){2, {301, 8209}, 1});
    reference *known = reference_new(b);
    for (context_kind kind = 0; kind < CONTEXT_KINDS; kind++) {
        describe("context %d", kind);
        shard mine = kind == ONE_PROCESS ? (shard){0, b->vocab, true} : even_shard(b->vocab);
        trial *t = trial_new(b, (placement){mine, kind, .in_place = (kind + world_ranks()) % 2});
        t->reference = known;
        trial_run(t, LOSS_GRAD);
    }
}

/* An output of over 8 MiB is written past the caches, from an aligned class on. */
static void streamed_output(void) {
    rng random = {3};
    batch *b =
        draw_batch(&random, (recipe){BF16, BF16, LABEL | MASKS}, (dimensions){2, {260, 16411}, 1});
    for (int row = 0; row < b->rows; row++)
        b->labels[row] = row % 7 ? row % 100 : (double)b->options.ignore_index;
    trial_run(trial_new(b, (placement){.shard = even_shard(b->vocab)}), LOSS_GRAD);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST(middle_axis_of_16384_columns),
                          TEST_AT(middle_axis_of_ten_times_that, 1, 2),
                          TEST_AT(indices_have_64_bits, 1, 1), TEST_AT(many_tiles, 1, 3),
                          TEST_AT(streamed_output, 1, 1)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}
