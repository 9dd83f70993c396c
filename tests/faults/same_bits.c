/* A few problems whose records are many and of unequal parts, so that the order of merging would
 * show. Scripts run this under the conditions that they test. */
#include <inttypes.h>
#include <stdio.h>

#include "../loss/trial.h"

/* MPI's calls of the library's merge, and their sizes, are the mark of its algorithm. */
static MPI_User_function *library_merge;
static uint64_t merges;

static void noted_merge(void *from, void *into, int *count, MPI_Datatype *type) {
    merges += digest_bytes(0, count, sizeof *count);
    library_merge(from, into, count, type);
}

int MPI_Op_create(MPI_User_function *function, int commute, MPI_Op *op) {
    library_merge = function;
    return PMPI_Op_create(noted_merge, commute, op);
}

/* Returns a digest of the merges that MPI made on each rank. */
static uint64_t check(context_kind kind) {
    uint64_t mark = 0;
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
        uint64_t digests[2], marks[2];
        for (int round = 0; round < 2; round++) {
            t->digest = merges = 0;
            trial_run(t, LOSS_GRAD);
            digests[round] = t->digest;
            marks[round] = merges;
        }
        expect(digests[0] == digests[1], "a repeat gave other bits");
        expect(marks[0] == marks[1], "a repeat was merged in another way");
        uint64_t *of_ranks = scratch(world_ranks(), sizeof *of_ranks);
        MPI_Allgather(marks, 1, MPI_UINT64_T, of_ranks, 1, MPI_UINT64_T, MPI_COMM_WORLD);
        mark = digest_bytes(mark, of_ranks, world_ranks() * sizeof *of_ranks);
        release_scratch();
    }
    return mark;
}

static void by_allreduce(void) {
    uint64_t mark = check(FAST_LINK);
    if (world_rank() == 0)
        printf("# merges of %d ranks: %016" PRIx64 "\n", world_ranks(), mark);
}

static void on_a_slow_link(void) {
    check(SLOW_LINK);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST(by_allreduce), TEST(on_a_slow_link)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}
