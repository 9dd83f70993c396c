/* What a call spends, counted from outside: messages, kernel builds and allocations. */
#include "../support/interpose.h"
#include "reference.h"
#include "trial.h"

enum { VOCAB = 2000 };

static trial *drawn(context_kind kind, recipe wanted, int64_t rows) {
    rng random = {rows};
    batch *b = draw_batch(&random, wanted, (dimensions){2, {rows, VOCAB}, 1});
    return trial_new(b, (placement){even_shard(VOCAB), kind, .in_place = false});
}

static call_counts cost_of(trial *t, operation op) {
    take_counts();
    shardloss_status status = trial_call(t, op);
    call_counts spent = take_counts();
    expect_ok(t->context, status);
    return spent;
}

static int64_t collectives_of(trial *t, operation op) {
    call_counts spent = cost_of(t, op);
    int64_t collectives = spent.calls[ALLREDUCE] + spent.calls[OTHER_COLLECTIVE];
    expect_near("reported messages", 0, info_of(t->context).messages, collectives, 0);
    return collectives;
}

static const unsigned options = SMOOTHING | Z_LOSS | SCALE | SOFTCAP | CLASS_WEIGHTS | ROW_WEIGHTS |
                                ENTROPY | ARGMAX | ROW_UPSTREAM;

static void small_batch_takes_one_allreduce(void) {
    const recipe plain = {BF16, BF16, LABEL};
    call_counts spent = cost_of(drawn(FAST_LINK, plain, 8), FORWARD);
    expect_true(spent.calls[ALLREDUCE] == 1 && spent.calls[OTHER_COLLECTIVE] == 0);
    /* The second reports a launch that failed after the records were combined. */
    expect_true(collectives_of(drawn(FAST_LINK, plain, 8), LOSS_GRAD) <= 2);
    expect_true(collectives_of(drawn(SLOW_LINK, plain, 8), LOSS_GRAD) == 1);
}

static void options_add_no_collective(void) {
    const recipe others[] = {
        {BF16, BF16, LABEL | options},
        {BF16, BF16, K_LABELS | options},
        {BF16, F16, REVERSE_KL | LABEL | SOFTCAP | ENTROPY | ROW_UPSTREAM},
    };
    for (context_kind kind = SLOW_LINK; kind <= FAST_LINK; kind++)
        for (int64_t rows = 8; rows <= 512; rows *= 8) {
            int64_t plain =
                collectives_of(drawn(kind, (recipe){BF16, BF16, LABEL}, rows), LOSS_GRAD);
            expect_true(plain > 0);
            for (size_t i = 0; i < COUNT(others); i++) {
                describe("context %d, %lld rows, recipe %zu", kind, (long long)rows, i);
                expect_near("collectives", 0,
                            collectives_of(drawn(kind, others[i], rows), LOSS_GRAD), plain, 0);
            }
            release_scratch();
        }
}

static void backward_with_saved_records_sends_nothing(void) {
    trial *t = drawn(FAST_LINK, (recipe){F32, F32, LABEL}, 300);
    t->problem.start = SHARDLOSS_RANK_ORDER;
    trial_run(t, FORWARD);
    /* The records keep their shard's place, although another head has been met since. */
    shard other = even_shard(VOCAB);
    other.columns -= world_rank() == world_ranks() - 1;
    other.rank_order = true;
    trial_run(
        trial_new(batch_new(1, VOCAB - 1, NULL, NULL), (placement){other, .context = FAST_LINK}),
        FORWARD);
    t->placement.context = ONE_PROCESS; /* so that the trial itself sends nothing */
    if (world_rank() == 0) {
        expect_true(collectives_of(t, BACKWARD) == 0);
        trial_run(t, BACKWARD);
    }
}

static void topk_adds_one_gather(void) {
    trial *t = drawn(FAST_LINK, (recipe){F32, F32, 0}, 8);
    trial_ask_top(t, 5);
    expect_true(cost_of(t, TOPK).calls[OTHER_COLLECTIVE] <= 1);
}

static void expect_free_repeat(trial *t, operation op) {
    cost_of(t, op);
    call_counts again = cost_of(t, op);
    expect(again.calls[KERNEL_LAUNCH] > 0, "operation %d launched nothing", op);
    expect(!again.calls[KERNEL_BUILD] && !again.calls[HOST_ALLOCATION] &&
               !again.calls[DEVICE_ALLOCATION],
           "a repeat of operation %d made %lld builds, and allocated %lld bytes", op,
           (long long)again.calls[KERNEL_BUILD], (long long)again.bytes);
}

static void repeated_size_builds_and_allocates_nothing(void) {
    for (context_kind kind = PLAIN_CONTEXT; kind <= CALLERS_TRANSPORT; kind++) {
        describe("context %d", kind);
        trial *t = drawn(kind, (recipe){F32, F32, LABEL | CLASS_WEIGHTS | ROW_UPSTREAM}, 100);
        trial *plain = drawn(kind, (recipe){F32, F32, 0}, 100);
        trial_ask_top(plain, 5);
        tensors_before_call();
        for (operation op = FORWARD; op <= SOFTMAX; op++)
            expect_free_repeat(t, op);
        expect_free_repeat(plain, TOPK);
        tensors_after_call();
        release_scratch();
    }
}

static void changed_row_count_builds_nothing(void) {
    static const int64_t counts[] = {1, 2, 3, 17, 0, 256, 1000};
    shardloss_config config = config_of(PLAIN_CONTEXT);
    shardloss_context *fresh = scratch_context(config);
    for (size_t i = 0; i < COUNT(counts); i++) {
        describe("%lld rows", (long long)counts[i]);
        trial *t = drawn(PLAIN_CONTEXT, (recipe){F32, F32, LABEL}, counts[i]);
        t->context = fresh;
        expect_true((cost_of(t, LOSS_GRAD).calls[KERNEL_BUILD] > 0) == (i == 0));
    }
}

/* The mirrors hold five rows at a time, which cuts across the row axes and the tiles. */
static void host_tensors_above_the_buffer_limit_run(void) {
    SKIP_ON_CUDA();
    int64_t vocab = 210000 * world_ranks();
    rng random = {4}, own = {world_rank()};
    batch *b =
        draw_batch(&random, (recipe){F32, F32, FORWARD_KL}, (dimensions){4, {2, 2, vocab, 3}, 2});
    reference *known = reference_new(b);
    for (route by = BLOCKING; by <= STEPS; by++)
        for (int separate = 0; separate < 2; separate++) {
            shard mine = even_shard(vocab);
            trial *t = trial_new(
                b, (placement){mine, PLAIN_CONTEXT, {.random = &own}, separate, .route = by});
            faked_buffer_limit = 5 * mine.columns * sizeof(float) + 1;
            t->context = scratch_context(config_of(separate ? SEPARATE_MEMORY : PLAIN_CONTEXT));
            faked_buffer_limit = 0;
            t->reference = known;
            trial_run(t, LOSS_GRAD);
        }
}

/* Counts every byte ever allocated, which is no less than the peak. */
static void memory_is_128_bytes_a_row_and_16_mib(void) {
    static const int64_t shapes[][2] = {{400000, 6}, {300, 40000}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        int64_t rows = shapes[i][0], vocab = shapes[i][1];
        batch *b = batch_new(rows, vocab, NULL, NULL);
        b->labels = scratch(rows, sizeof *b->labels);
        trial *t = trial_new(b, (placement){.shard = even_shard(vocab), .in_place = true});
        if (!info_of(t->context).shares_host_memory)
            return;
        take_counts();
        t->context = scratch_context(config_of(PLAIN_CONTEXT));
        int64_t bytes = take_counts().bytes;
        bytes += cost_of(t, LOSS_GRAD).bytes;
        expect(bytes > 0 && bytes <= 128 * rows + (16 << 20), "%lld rows took %lld bytes",
               (long long)rows, (long long)bytes);
        release_scratch();
    }
}

int main(int argc, char **argv) {
    const test tests[] = {TEST_OF_RANKS(small_batch_takes_one_allreduce),
                          TEST_OF_RANKS(options_add_no_collective),
                          TEST_OF_RANKS(backward_with_saved_records_sends_nothing),
                          TEST_OF_RANKS(topk_adds_one_gather),
                          TEST_AT(repeated_size_builds_and_allocates_nothing, 1, 3),
                          TEST(changed_row_count_builds_nothing),
                          TEST_AT(host_tensors_above_the_buffer_limit_run, 1, 2),
                          TEST_AT(memory_is_128_bytes_a_row_and_16_mib, 1, 2)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}
