/* One line of the results: an op at one size and type, on one team. This header is all that an op
 * needs. A family of ops is one file, and a line an op in ops.c.
 *
 * A function that returns false or NULL has noted the cause in team->job->failure. */
#ifndef JOBS_BENCH_CASE_H
#define JOBS_BENCH_CASE_H

#include "bench/settings.h"
#include "bench/team.h"
#include "bench/tensor.h"

/* One plain pass over `bytes` bytes, from `offset` on, of each tensor that it names. */
struct bench_pass {
    const struct tensor *in[2]; /* none, the first, or both */
    const struct tensor *out;   /* may be NULL, or in[0] */
    size_t offset, bytes;
};

enum { PASS_LIMIT = 4 };

struct bench_case {
    const struct bench_op *op;
    const struct bench_settings *settings;
    struct team *team;
    DLDataType dtype;
    int64_t rows, vocab;
    int64_t start, count; /* this rank's shard of the vocabulary */
    struct arena arena;

    /* Set by the op's `prepare`. */
    void *state;
    struct bench_pass passes[PASS_LIMIT]; /* the fewest bytes that this rank must move */
    bool has_floor;                       /* starts as true */
    bool (*floor)(struct bench_case *c);  /* optional, timed: the floor, where no plain pass is */

    /* The library's account of the latest call, if the op has phases. */
    shardloss_info split;
};

/* Every hook but `refuses` and `prepare` is called by all ranks together, so may be collective. */
struct bench_op {
    const char *name;
    int kind; /* tells the ops of a family apart */
    /* Optional: why the op cannot run with these settings and this type, or NULL if it can. */
    const char *(*refuses)(const struct bench_op *op, const struct bench_settings *settings,
                           DLDataType dtype);
    /* Allocates from the arena, and sets `state` and `passes`. */
    bool (*prepare)(struct bench_case *c);
    /* Optional, untimed: makes the inputs fresh before each call, and before each floor pass. */
    bool (*refresh)(struct bench_case *c, int64_t iteration);
    /* Timed. Returns when the outputs are complete. */
    bool (*call)(struct bench_case *c);
    /* Makes a call of its own, and adds this rank's entries that are out of bounds. */
    bool (*check)(struct bench_case *c, int64_t *wrong);
    /* Optional: frees what the arena does not own. Called whenever `state` is set. */
    void (*release)(struct bench_case *c);
};

/* Ends with NULL. */
extern const struct bench_op *const bench_ops[];

#endif
