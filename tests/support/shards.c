#include "shards.h"

#include <stdlib.h>

#include "harness.h"

static int compare_cuts(const void *a, const void *b) {
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left > right) - (left < right);
}

shard draw_shard(rng *random, int64_t vocab, int rank, int ranks) {
    int64_t columns = vocab + (one_in(random, 3) ? draw_integer(random, 1, 70) : 0);
    bool even = one_in(random, 3), shuffled = one_in(random, 3);
    int64_t *cuts = scratch(ranks + 1, sizeof *cuts);
    for (int i = 1; i < ranks; i++) {
        int64_t uneven = one_in(random, 5) ? cuts[i - 1] : draw_integer(random, 0, columns);
        cuts[i] = even ? columns * i / ranks : uneven;
    }
    cuts[ranks] = columns;
    qsort(cuts, ranks + 1, sizeof *cuts, compare_cuts);
    int *order = scratch(ranks, sizeof *order);
    draw_order(random, order, ranks);
    int piece = shuffled ? order[rank] : rank;
    return (shard){cuts[piece], cuts[piece + 1] - cuts[piece], !shuffled && one_in(random, 2)};
}

shard cut_shard(int64_t columns, int64_t cut) {
    int64_t start = world_rank() == 0 ? 0 : cut;
    int64_t end = world_rank() == world_ranks() - 1 ? columns : cut;
    return (shard){start, end - start, false};
}

shard even_shard(int64_t columns) {
    int64_t start = columns * world_rank() / world_ranks();
    return (shard){start, columns * (world_rank() + 1) / world_ranks() - start, false};
}
