/* The fused output layer on random problems, against the float64 reference. products.sh runs
 * it again with the other libraries of products. */
#include "../support/memory.h"
#include "layer.h"
#include "src/context/context.h"

enum {
    USUAL = ROW_UPSTREAM | ROW_WEIGHTS | Z_LOSS | SCALE,
    EVERYTHING = USUAL | SMOOTHING | SOFTCAP | CLASS_WEIGHTS | ENTROPY | ARGMAX
};

/* A run of drawn layers. Each has the options, and draws from `maybe`. */
typedef struct series {
    int first_seed, count;
    unsigned features, options, maybe;
} series;

static dimensions draw_rows(rng *random, bool one_axis) {
    const int64_t most_classes[] = {6, 300, 300, 2500};
    int64_t vocab = draw_integer(random, 1, DRAW_FROM(random, most_classes));
    if (!one_axis && one_in(random, 3))
        return (dimensions){3, {draw_integer(random, 1, 4), draw_integer(random, 1, 6), vocab}, 2};
    if (!one_axis && one_in(random, 10))
        return (dimensions){1, {vocab}, 0};
    return (dimensions){2, {draw_integer(random, 0, 24), vocab}, 1};
}

static layer_recipe draw_recipe(rng *random, series s) {
    const DLDataType types[] = {F32, F32, BF16, BF16, F16};
    const context_kind kinds[] = {PLAIN_CONTEXT, CALLERS_QUEUE, CALLERS_TRANSPORT, SLOW_LINK,
                                  SEPARATE_MEMORY};
    layer_recipe r = {.features = s.features, .drawn = true};
    r.options = s.options | (s.maybe & draw_bits(random) & draw_bits(random));
    if (r.options & GATHERED)
        r.options &= ~UNSUMMED;
    r.rows = draw_rows(random, r.options & GATHERED);
    r.width = draw_integer(random, r.options & NORMALIZED ? 8 : 1, 20);
    r.type = r.options & UPDATED ? F32 : DRAW_FROM(random, types);
    r.form = r.options & UPDATED ? BLOCKING_CALL : draw_integer(random, 0, LAYER_FORMS - 1);
    r.options |= r.form != BLOCKING_CALL && one_in(random, 2) ? TWO_PASSES : 0;
    /* Each context that multiplies in its queue has CLBlast build its kernels anew. */
    r.context = kinds[draw_integer(random, 0, COUNT(kinds) - 2 + on_cuda())];
    if (r.form == QUEUED_CALL || (in_gpu_shape() && !on_cuda()))
        r.context = CALLERS_QUEUE;
    return r;
}

static void run_recipe(rng *random, layer_recipe wanted) {
    layer *l = layer_new(random, wanted);
    trial *t = l->trial;
    t->omit_results = !layer_is(l, TWO_PASSES) && one_in(random, 8);
    l->linear.chunk_rows = one_in(random, 4) ? 0 : draw_integer(random, 1, 12);
    bool has_exact_logits = !(wanted.features & SOFTCAP) && !layer_is(l, NORMALIZED);
    if (has_exact_logits && !t->batch->teacher && one_in(random, 3)) {
        trial_ask_top(t, draw_integer(random, 1, t->batch->vocab < 5 ? t->batch->vocab : 5));
        l->linear.top_classes = dl(t->top_classes);
    }
    layer_run(l);
    release_scratch();
}

static void run_series(series s) {
    int count = in_gpu_shape() ? s.count / 3 : s.count;
    for (int seed = s.first_seed; seed < s.first_seed + count; seed++) {
        rng random = {seed};
        layer_recipe wanted = draw_recipe(&random, s);
        describe("seed %d, options %#x, form %d, context %d", seed, wanted.options, wanted.form,
                 wanted.context);
        run_recipe(&random, wanted);
    }
}

static void random_layers(void) {
    run_series((series){0, 60, USUAL, 0, UNSUMMED | SCALED_LATER});
}

static void every_option(void) {
    run_series((series){100, 12, EVERYTHING, 0, GATHERED});
    run_series((series){150, 12, EVERYTHING | K_LABELS, 0, GATHERED});
}

static void statistics_at_row_temperatures(void) {
    run_series((series){200, 18, USUAL | ENTROPY | ARGMAX | ROW_TEMPERATURES, 0, GATHERED});
}

static void distillation(void) {
    const unsigned kinds[] = {FORWARD_KL, REVERSE_KL | LABEL, JENSEN_SHANNON};
    for (int i = 0; i < (int)COUNT(kinds); i++)
        run_series((series){300 + 30 * i, 21, kinds[i] | SCALE | ROW_WEIGHTS | ROW_UPSTREAM, 0,
                            GATHERED | NORMALIZED});
}

static void gathered_rows(void) {
    run_series((series){400, 30, USUAL, GATHERED, SCALED_LATER | SAMPLED});
}

static void cosines(void) {
    run_series((series){500, 18, USUAL, NORMALIZED, SAMPLED | UNSUMMED | SCALED_LATER});
    run_series((series){550, 18, USUAL | MARGIN | SMOOTHING, NORMALIZED, SAMPLED | GATHERED});
}

static void sampled_rows_and_updates(void) {
    run_series((series){600, 15, USUAL, SAMPLED, 0});
    run_series((series){650, 24, USUAL, UPDATED, SAMPLED | NORMALIZED | GATHERED});
}

/* Small enough for a simulated device. With AdamW's own test, it launches all the layer's kernels.
 */
static void every_kernel(void) {
    layer_recipe wanted = {
        {2, {6, 21}, 1}, 70, BF16, 0, CALLERS_QUEUE, false, GATHERED | NORMALIZED | SAMPLED,
        QUEUED_CALL};
    layer *l = layer_new(&(rng){5}, wanted);
    l->linear.chunk_rows = 4;
    layer_run(l);
}

/* With one feature, many vectors are 0. */
static void cosines_of_zero_vectors(void) {
    layer_recipe wanted = {{2, {40, 90}, 1}, 1, F32, 0, CALLERS_QUEUE, false, NORMALIZED, 0};
    layer_run(layer_new(&(rng){5}, wanted));
}

static void host_tensors_on_separate_memory(void) {
    for (int seed = 700; seed < 712; seed++) {
        rng random = {seed};
        layer_recipe wanted =
            draw_recipe(&random, (series){0, 0, USUAL, seed % 3 ? 0 : UPDATED, GATHERED | SAMPLED});
        wanted.context = SEPARATE_MEMORY;
        wanted.form = wanted.form == QUEUED_CALL ? WAITING_CALL : wanted.form;
        describe("seed %d", seed);
        run_recipe(&random, wanted);
    }
}

/* The weight is larger than the limit, so the host multiplies, and the logits travel. */
static void host_tensors_above_the_buffer_limit(void) {
    shardloss_context *context = scratch_context(config_of(SEPARATE_MEMORY));
    context->device.buffer_limit = 1 << 16;
    for (int form = BLOCKING_CALL; form <= WAITING_CALL; form += WAITING_CALL) {
        layer_recipe wanted = {{2, {20, 1200}, 1}, 40, F32, form ? FORWARD_KL : 0, .form = form};
        layer *l = layer_new(&(rng){5}, wanted);
        l->trial->context = context;
        layer_run(l);
    }
}

/* Enough work for several threads and tiles, whose sums must not depend on their timing. */
static void threads_give_the_same_bits(void) {
    uint64_t digests[2];
    for (int i = 0; i < 2; i++) {
        layer_recipe wanted = {.rows = {2, {200, 3301}, 1}, .width = 70, .type = BF16};
        layer *l = layer_new(&(rng){5}, wanted);
        l->linear.chunk_rows = 90;
        digests[i] = layer_run(l);
        release_scratch();
        expect_true(digests[0] == digests[i]);
    }
}

/* A running sum in 16 bits would be off by many of its last places. */
static void many_chunks_round_once(void) {
    const DLDataType types[] = {BF16, F16};
    for (size_t i = 0; i < 2 * COUNT(types); i++) {
        layer_recipe wanted = {{2, {400, 40}, 1},
                               8,
                               types[i / 2],
                               .context = CALLERS_QUEUE,
                               .options = i % 2 ? SCALED_LATER : 0};
        layer *l = layer_new(&(rng){5}, wanted);
        l->linear.chunk_rows = in_gpu_shape() ? 20 : 2;
        layer_run(l);
        expect_true(l->trial->results.count > 100);
    }
}

int main(int argc, char **argv) {
    const test tests[] = {
        TEST(random_layers),
        TEST_AT(every_option, 2, 2),
        TEST_AT(statistics_at_row_temperatures, 2, 3),
        TEST_OF_RANKS(distillation),
        TEST(gathered_rows),
        TEST_AT(cosines, 2, 3),
        TEST_AT(sampled_rows_and_updates, 1, 3),
        TEST_AT(every_kernel, 2, 2),
        TEST_AT(cosines_of_zero_vectors, 2, 2),
        TEST_AT(host_tensors_on_separate_memory, 2, 2),
        TEST_AT(host_tensors_above_the_buffer_limit, 2, 2),
        TEST_AT(threads_give_the_same_bits, 1, 2),
        TEST_AT(many_chunks_round_once, 2, 2),
    };
    return run_once(argc, argv, tests, COUNT(tests));
}
