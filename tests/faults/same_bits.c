/* A few problems whose records are many and of unequal parts, so that the order of merging would
 * show. Scripts run this under the conditions that they test. */
#include "../loss/trial.h"

static void check(context_kind kind) {
    static const int64_t row_counts[] = {1, 40, 600};
    const int64_t vocab = 70 * world_ranks();
    for (size_t i = 0; i < COUNT(row_counts); i++) {
        describe("%lld rows", (long long)row_counts[i]);
        rng random = {i};
        recipe wanted = {F32, F32, LABEL | MASKS | ENTROPY | ARGMAX};
        batch *b =
            draw_batch(&random, wanted,
                       (dimensions){2, {row_counts[i] * 5 / (world_ranks() + 1) + 1, vocab}, 1});
        trial *t = trial_new(b, (placement){even_shard(vocab), kind, .in_place = false});
        uint64_t digests[2];
        for (int round = 0; round < 2; round++) {
            t->digest = 0;
            trial_run(t, LOSS_GRAD);
            digests[round] = t->digest;
        }
        expect(digests[0] == digests[1], "a repeat gave other bits");
        release_scratch();
    }
}

static void by_allreduce(void) {
    check(FAST_LINK);
}

static void on_a_slow_link(void) {
    check(SLOW_LINK);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST(by_allreduce), TEST(on_a_slow_link)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}
