#include "sweep.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int64_t draw_vocab(rng *random, int64_t most) {
    /* Around the widths of vectors, unrolled loops and work-groups. */
    int64_t edge = ((int64_t)1 << draw_integer(random, 2, 10)) + draw_integer(random, -1, 1);
    const int64_t choices[] = {draw_integer(random, 1, 9), draw_integer(random, 10, 300), edge,
                               draw_integer(random, 300, most), draw_integer(random, 300, most)};
    return DRAW_FROM(random, choices);
}

/* Seeds take turns at sizes, so that every sweep meets many short rows and few very long ones. */
static dimensions draw_dimensions(rng *random, uint64_t seed, bool small) {
    int64_t vocab = draw_vocab(random, small ? 700 : 3000);
    int64_t rows = draw_integer(random, 1, (small ? 3000 : 20000) / (vocab + 100) + 1);
    if (!small && seed % 8 == 3) {
        vocab = draw_integer(random, 1, 40);
        rows = draw_integer(random, 1000, 100000 / (vocab + 10));
    } else if (!small && seed % 8 == 6) {
        rows = draw_integer(random, 1, 3);
        vocab = draw_integer(random, 60000, 200000) / rows;
    }
    dimensions dims = {.ndim = (int)draw_integer(random, rows > 1 ? 2 : 1, 4)};
    dims.column_axis =
        one_in(random, 2) ? dims.ndim - 1 : (int)draw_integer(random, 0, dims.ndim - 1);
    for (int axis = 0, left = dims.ndim - 1; axis < dims.ndim; axis++) {
        if (axis == dims.column_axis) {
            dims.length[axis] = vocab;
            continue;
        }
        dims.length[axis] = --left == 0 ? rows : draw_integer(random, 1, rows < 5 ? rows : 5);
        rows /= dims.length[axis];
    }
    return dims;
}

static placement draw_placement(rng *random, rng *own, const batch *b, context_kind kind) {
    bool alone = kind == ONE_PROCESS;
    placement where = {.context = kind};
    where.shard = draw_shard(random, b->vocab, alone ? 0 : world_rank(), alone ? 1 : world_ranks());
    where.layout.contiguous_columns = !one_in(random, 3);
    where.layout.random = one_in(random, 5) ? NULL : own;
    where.in_place = one_in(random, 2);
    where.route = (route)draw_integer(random, 0, ROUTES - 1);
    where.waits = one_in(random, 3);
    return where;
}

static void run_gradient(rng *random, trial *t) {
    t->omit_results = !t->batch->wants_entropy && !t->batch->wants_argmax && one_in(random, 4);
    switch (draw_integer(random, 0, 3)) {
    case 0:
        trial_run(t, FORWARD);
        trial_run(t, BACKWARD);
        break;
    case 1:
        t->results.saved = NULL;
        t->results.saved_size = 0;
        trial_run(t, BACKWARD);
        break;
    default:
        trial_run(t, LOSS_GRAD);
    }
}

static void overwrite_logits(rng *random, trial *t, shardloss_content from) {
    const batch *b = t->batch;
    tensor *output = t->output;
    t->output = t->logits;
    trial_run(t, from == SHARDLOSS_SOFTMAX ? SOFTMAX : LOG_SOFTMAX);
    t->output = output;
    /* Only the saved records still know lse. */
    if (b->options.z_loss == 0 && !b->d_lse && one_in(random, 2)) {
        t->results.saved = NULL;
        t->results.saved_size = 0;
    }
}

static void run_operation(rng *random, trial *t, const sweep *plan) {
    const batch *b = t->batch;
    if (plan->from != SHARDLOSS_LOGITS)
        overwrite_logits(random, t, plan->from);
    if (plan->operation == TOPK) {
        int64_t most = b->vocab < 40 || (b->vocab < 1000 && one_in(random, 4)) ? b->vocab : 40;
        trial_ask_top(t, one_in(random, 4) ? most : draw_integer(random, 1, most));
        if (one_in(random, 4))
            *(one_in(random, 2) ? &t->top_classes : &t->top_log_probs) = NULL;
    }
    if (b->output_gradient && !memcmp(&b->type, &b->dense_type, sizeof b->type) &&
        one_in(random, 3))
        t->output = t->output_gradient;
    if (plan->operation == LOSS_GRAD)
        run_gradient(random, t);
    else
        trial_run(t, plan->operation);
}

static uint64_t run_seed(const sweep *plan, uint64_t seed, bool small) {
    /* A context loads each kernel anew, so a sweep takes the plain one and one other. The other
     * changes with the sweep and the number of ranks. */
    uint64_t salt = digest_bytes(world_ranks(), &plan->recipe, sizeof plan->recipe) >> 8;
    context_kind kind = seed % 3 == 0 ? 1 + salt % (CONTEXT_KINDS - 1) : PLAIN_CONTEXT;
    rng random = {salt + seed}, own = {draw_bits(&random) + world_rank()};
    batch *b = draw_batch(&random, plan->recipe, draw_dimensions(&random, seed, small));
    trial *t = trial_new(b, draw_placement(&random, &own, b, kind));
    const shard *mine = &t->placement.shard;
    describe("SHARDLOSS_TEST_SEED=%llu: %lld x %lld, axis %d of %d, shard %lld+%lld, context %d, "
             "route %d%s",
             (unsigned long long)seed, (long long)b->rows, (long long)b->vocab, b->dims.column_axis,
             b->dims.ndim, (long long)mine->start, (long long)mine->columns, kind,
             t->placement.route, t->placement.in_place ? ", in place" : "");
    run_operation(&random, t, plan);
    uint64_t digest = t->digest;
    release_scratch();
    return digest;
}

static uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : otherwise;
}

void run_sweep(void) {
    bool small = getenv("SHARDLOSS_TEST_SMALL");
    uint64_t first = setting("SHARDLOSS_TEST_SEED", 0);
    uint64_t usual = getenv("SHARDLOSS_TEST_SEED") ? 1 : small ? 4 : 12;
    uint64_t end = first + setting("SHARDLOSS_TEST_ROUNDS", usual);
    for (uint64_t seed = first; seed < end && !any_rank_failed(); seed++) {
        uint64_t digest = run_seed(test_parameter(), seed, small);
        if (!small && seed % 4 == 2)
            expect(run_seed(test_parameter(), seed, small) == digest, "a repeat gave other bits");
    }
}
