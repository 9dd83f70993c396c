/* Sampling classes. */
#include <math.h>

#include "../support/contexts.h"
#include "../support/shards.h"
#include "../support/tensor.h"

enum { VOCAB = 20011, ROWS = 300, IGNORED = -7 };

typedef struct sampling {
    shardloss_context *context;
    shardloss_problem problem;
    shardloss_sample sample;
    tensor *labels, *rows, *new_labels, *new_weights;
} sampling;

static tensor *list_of(DLDataType type, int64_t length, context_kind kind) {
    return tensor_new(type, (dimensions){1, {length}, NO_AXIS},
                      (layout){.queue = kind == CALLERS_QUEUE ? callers_queue() : NULL});
}

/* A class's weight is its number, so the new weights name the whole sample. */
static sampling sampling_new(context_kind kind, shard mine, double rate) {
    sampling s = {
        shared_context(kind),     SHARDLOSS_PROBLEM_INIT,           SHARDLOSS_SAMPLE_INIT,
        list_of(I64, ROWS, kind), list_of(I64, mine.columns, kind), list_of(I64, ROWS, kind),
        list_of(F64, VOCAB, kind)};
    rng random = {1};
    for (int64_t row = 0; row < ROWS; row++)
        tensor_set(s.labels, row, 0,
                   row % 9 ? (double)draw_integer(&random, 0, VOCAB - 1) : IGNORED);
    tensor_set(s.labels, 1, 0, VOCAB - 1);
    tensor *weights = list_of(F32, VOCAB, kind);
    for (int64_t j = 0; j < VOCAB; j++)
        tensor_set(weights, j, 0, (double)j);
    s.problem.labels = dl(s.labels);
    s.problem.class_weights = dl(weights);
    s.problem.ignore_index = IGNORED;
    s.problem.start = mine.start;
    s.problem.vocab_size = VOCAB;
    s.sample = (shardloss_sample){
        sizeof s.sample,   rate, 11, 3, mine.columns, dl(s.rows), dl(s.new_labels),
        dl(s.new_weights), 0,    0,  0};
    return s;
}

static shardloss_status take(sampling *s) {
    tensors_before_call();
    shardloss_status status = shardloss_sample_classes(s->context, &s->problem, &s->sample);
    tensors_after_call();
    return status;
}

static double class_numbered(const sampling *s, double number) {
    return tensor_get(s->new_weights, (int64_t)number, 0);
}

/* Returns a digest of the sampled classes. */
static uint64_t check(sampling *s) {
    const shardloss_sample *got = &s->sample;
    if (!expect_ok(s->context, take(s)))
        return 0;
    expect_only_written((tensor *[]){s->rows, s->new_labels, s->new_weights}, 3);
    for (int64_t row = 0; row < ROWS; row++) {
        double label = tensor_get(s->labels, row, 0), now = tensor_get(s->new_labels, row, 0);
        expect_true(label == IGNORED ? now == -100 : class_numbered(s, now) == label);
    }
    uint64_t digest = 0;
    for (int64_t j = 0; j < got->vocab_size; j++) {
        double class = class_numbered(s, (double)j), row = class - (double)s->problem.start;
        bool is_own = j >= got->start && j < got->start + got->count;
        expect_true(j == 0 || class > class_numbered(s, (double)j - 1));
        expect_true(is_own == (row >= 0 && row < (double)got->shard_classes));
        expect_true(!is_own || tensor_get(s->rows, j - got->start, 0) == row);
        digest = digest_bytes(digest, &class, sizeof class);
    }
    return digest;
}

static void any_shards_get_the_same_classes(void) {
    sampling whole = sampling_new(ONE_PROCESS, (shard){0, VOCAB, false}, 0.1);
    uint64_t want = check(&whole);
    for (int seed = 0; seed < 6; seed++) {
        shard mine = draw_shard(&(rng){seed}, VOCAB, world_rank(), world_ranks());
        sampling s = sampling_new(seed % 2 ? CALLERS_QUEUE : PLAIN_CONTEXT, mine, 0.1);
        expect_true(check(&s) == want);
    }
}

/* Over many steps, each class must come up about as often as the rate says. */
static void the_others_are_drawn_evenly(void) {
    enum { STEPS = 200 };
    const double rate = 0.25, mean = STEPS * rate, variance = mean * (1 - rate);
    sampling s = sampling_new(PLAIN_CONTEXT, (shard){0, VOCAB, false}, rate);
    s.labels->shape[0] = s.new_labels->shape[0] = 0;
    double *counts = scratch(VOCAB, sizeof *counts), total = 0, squares = 0;
    for (int step = 0; step < STEPS; step++) {
        s.sample.seed = step % 2;
        s.sample.step = step / 2;
        expect_ok(s.context, shardloss_sample_classes(s.context, &s.problem, &s.sample));
        for (int64_t j = 0; j < s.sample.count; j++)
            counts[(int64_t)tensor_get(s.rows, j, 0)]++;
    }
    for (int64_t j = 0; j < VOCAB; j++) {
        total += counts[j];
        squares += pow(counts[j] - mean, 2);
    }
    expect_near("mean", 0, total / VOCAB, mean, 5 * sqrt(variance / VOCAB));
    expect_near("variance", 0, squares / VOCAB, variance, 5 * variance * sqrt(2.0 / VOCAB));
}

static void the_ends_of_the_range(void) {
    sampling s = sampling_new(PLAIN_CONTEXT, (shard){0, VOCAB + 5, false}, 1);
    check(&s);
    expect_true(s.sample.vocab_size == VOCAB && s.sample.count == VOCAB);
    s.sample.rate = 1e-300;
    for (int64_t row = 0; row < ROWS; row++)
        tensor_set(s.labels, row, 0, IGNORED);
    check(&s);
    expect_true(s.sample.vocab_size == 1);
}

#define REFUSED(change, words)                                                                     \
    do {                                                                                           \
        sampling s = sampling_new(PLAIN_CONTEXT, even_shard(VOCAB), 0.5);                          \
        (void)(change);                                                                            \
        expect_status(s.context, take(&s), SHARDLOSS_INVALID_ARGUMENT, words);                     \
        expect_only_written(NULL, 0);                                                              \
        release_scratch();                                                                         \
    } while (0)

static void bad_input_is_refused(void) {
    REFUSED(s.sample.rate = 0, "rate");
    REFUSED(s.sample.rate = 1.5, "rate");
    REFUSED(s.sample.rate = NAN, "rate");
    REFUSED(s.problem.start = SHARDLOSS_RANK_ORDER, "start");
    REFUSED(s.problem.vocab_size = INT64_MAX, "2^32");
    REFUSED(s.problem.labels = NULL, "labels");
    REFUSED(s.labels->dl.dtype = I32, "labels|int64");
    REFUSED(s.rows->shape[0]--, "weight_rows");
    REFUSED(s.sample.class_weights = NULL, "class_weights");
    REFUSED(s.sample.labels = dl(s.labels), "overlaps");
    REFUSED(tensor_set(s.labels, 8, 0, VOCAB), "entry 8|label 20011");
}

int main(int argc, char **argv) {
    const test tests[] = {
        TEST_AT(any_shards_get_the_same_classes, 1, 3), TEST_AT(the_others_are_drawn_evenly, 1, 1),
        TEST_AT(the_ends_of_the_range, 1, 1), TEST_AT(bad_input_is_refused, 2, 2)};
    return run_once(argc, argv, tests, COUNT(tests));
}
