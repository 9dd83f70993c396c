/* Ways to split a vocabulary over ranks. */
#ifndef TESTS_SHARDS_H
#define TESTS_SHARDS_H

#include "random.h"

typedef struct shard {
    int64_t start;
    int64_t columns; /* with any padding */
    bool rank_order; /* the shards follow each other, and the library is to work out `start` */
} shard;

/* Even, uneven or with empty shards; in rank order or shuffled; padded or not. All ranks must
 * draw from the same state. */
shard draw_shard(rng *random, int64_t vocab, int rank, int ranks);

/* The first of the world's ranks holds the columns before `cut`, the last holds the rest, and
 * those between hold none. */
shard cut_shard(int64_t columns, int64_t cut);

/* This rank's part of the world's even split. */
shard even_shard(int64_t columns);

#endif
