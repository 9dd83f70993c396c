/* The fused output layer on random problems, against the float64 reference. */
#include "layer.h"
#include "src/context/context.h"

enum {
    EVERYTHING = ROW_UPSTREAM | SCALE | ROW_WEIGHTS | Z_LOSS | SMOOTHING | SOFTCAP | CLASS_WEIGHTS |
                 ENTROPY | ARGMAX
};

static layer_recipe draw_recipe(rng *random, unsigned features, context_kind context) {
    const DLDataType types[] = {F32, F32, BF16, BF16, F16};
    const int64_t most_classes[] = {6, 300, 300, 2500};
    int64_t vocab = draw_integer(random, 1, DRAW_FROM(random, most_classes));
    dimensions rows = {2, {draw_integer(random, 0, 24), vocab}, 1};
    if (one_in(random, 3))
        rows = (dimensions){3, {draw_integer(random, 1, 4), draw_integer(random, 1, 6), vocab}, 2};
    else if (one_in(random, 10))
        rows = (dimensions){1, {vocab}, 0};
    return (layer_recipe){
        rows, draw_integer(random, 1, 20), DRAW_FROM(random, types), features, context, true};
}

/* `context` replaces the shared one, unless it is NULL. */
static void run_drawn(int seed, unsigned features, context_kind kind, shardloss_context *context) {
    rng random = {seed};
    describe("seed %d, context %d", seed, kind);
    layer *l = layer_new(&random, draw_recipe(&random, features, kind));
    trial *t = l->trial;
    t->context = context ? context : t->context;
    t->omit_results = one_in(&random, 8);
    l->linear.chunk_rows = one_in(&random, 4) ? 0 : draw_integer(&random, 1, 12);
    if (!(features & SOFTCAP) && one_in(&random, 3)) {
        trial_ask_top(t, draw_integer(&random, 1, t->batch->vocab < 5 ? t->batch->vocab : 5));
        l->linear.top_classes = dl(t->top_classes);
    }
    layer_run(l);
    release_scratch();
}

static void random_layers(void) {
    const context_kind kinds[] = {PLAIN_CONTEXT, CALLERS_QUEUE, CALLERS_TRANSPORT, SLOW_LINK};
    for (int seed = 0; seed < 60; seed++)
        run_drawn(seed, ROW_UPSTREAM | ROW_WEIGHTS | Z_LOSS | SCALE, kinds[seed % 4], NULL);
}

static void every_option(void) {
    for (int seed = 100; seed < 120; seed++)
        run_drawn(seed, EVERYTHING | (seed % 2 ? K_LABELS : 0), PLAIN_CONTEXT, NULL);
}

static void clblast_on_separate_memory(void) {
    for (int seed = 200; seed < 210; seed++)
        run_drawn(seed, 0, SEPARATE_MEMORY, NULL);
}

static void clblast_in_the_gpu_shape(void) {
    shardloss_config config = config_of(CALLERS_QUEUE);
    config.kernel_shape = SHARDLOSS_SHAPE_GPU;
    shardloss_context *context;
    require(shardloss_context_create(&config, &context) == SHARDLOSS_OK);
    for (int seed = 300; seed < 310; seed++)
        run_drawn(seed, 0, CALLERS_QUEUE, context);
    shardloss_context_destroy(context);
}

/* Enough work for several threads and tiles, whose sums must not depend on their timing. */
static void threads_give_the_same_bits(void) {
    uint64_t digests[2];
    for (int i = 0; i < 2; i++) {
        layer_recipe wanted = {{2, {200, 3301}, 1}, 70, BF16, 0, PLAIN_CONTEXT, false};
        layer *l = layer_new(&(rng){5}, wanted);
        l->linear.chunk_rows = 90;
        digests[i] = layer_run(l);
        release_scratch();
    }
    expect_true(digests[0] == digests[1]);
}

/* A running sum in 16 bits would be off by many of its last places. */
static void many_chunks_round_once(void) {
    const DLDataType types[] = {BF16, F16};
    for (size_t i = 0; i < COUNT(types); i++) {
        layer_recipe wanted = {{2, {400, 40}, 1}, 8, types[i], 0, PLAIN_CONTEXT, false};
        layer *l = layer_new(&(rng){5}, wanted);
        l->linear.chunk_rows = 2;
        layer_run(l);
        expect_true(l->trial->results.count > 100);
    }
}

static int64_t plain_products;

static int plain_bf16_gemm(char a_order, char b_order, int64_t m, int64_t n, int64_t k, float alpha,
                           const void *a, int64_t a_leading, const void *b, int64_t b_leading,
                           float beta, float *c, int64_t c_leading) {
    const uint16_t *left = a, *right = b;
    plain_products++;
    for (int64_t at = 0; at < m * n; at++) {
        int64_t row = at / n, column = at % n;
        double sum = 0;
        for (int64_t i = 0; i < k; i++)
            sum += load_number(
                       BF16, left + (a_order == 'N' ? row * a_leading + i : i * a_leading + row)) *
                   load_number(BF16, right + (b_order == 'N' ? i * b_leading + column
                                                             : column * b_leading + i));
        float *out = c + row * c_leading + column;
        *out = alpha * (float)sum + (beta == 0 ? 0 : beta * *out);
    }
    return 0;
}

/* Few processors multiply bf16, so a plain function stands in for oneDNN's. */
static void products_in_bf16(void) {
    shardloss_config config = config_of(PLAIN_CONTEXT);
    config.threads = 1;
    shardloss_context *context = scratch_context(config);
    sl_multiplier *multiplier = &context->workspace.training.multiplier;
    for (int seed = 400; seed < 408; seed++) {
        rng random = {seed};
        layer_recipe wanted = draw_recipe(&random, 0, PLAIN_CONTEXT);
        wanted.type = BF16;
        layer *l = layer_new(&random, wanted);
        describe("seed %d", seed);
        l->trial->context = context;
        l->linear.chunk_rows = 7;
        l->rounds_slopes = true;
        layer_run(l);
        multiplier->gemm_bf16 = plain_bf16_gemm;
        multiplier->has_bf16 = multiplier->on_host;
    }
    expect_true(plain_products > 0 || !multiplier->on_host);
}

int main(int argc, char **argv) {
    const test tests[] = {
        TEST(random_layers),
        TEST(every_option),
        TEST_AT(threads_give_the_same_bits, 1, 2),
        TEST_AT(many_chunks_round_once, 1, 2),
        TEST_AT(products_in_bf16, 1, 2),
        TEST_AT(clblast_on_separate_memory, 2, 2),
        TEST_AT(clblast_in_the_gpu_shape, 1, 1),
    };
    return run_once(argc, argv, tests, COUNT(tests));
}
