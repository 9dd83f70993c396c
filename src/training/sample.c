/* Sampling classes, on the host. Every rank draws the whole vocabulary's sample, and so knows each
 * class's new number without a message. */
#include <inttypes.h>
#include <string.h>

#include <shardloss/training.h>

#include "src/training/reach.h"

enum { LABELS, CLASS_WEIGHTS, NEW_ROWS, NEW_LABELS, NEW_WEIGHTS, TENSORS };
enum { IGNORED = -100, BLOCK = 64 };
#define LARGEST_VOCABULARY (INT64_C(1) << 32)

/* So many classes in a row. */
typedef struct block {
    uint64_t chosen; /* a bit for each */
    int64_t before;  /* the chosen ones in earlier blocks */
} block;

typedef struct sampling {
    shardloss_problem problem;
    shardloss_sample sample;
    sl_staged tensors[TENSORS];
    int64_t start, vocabulary;
    block *blocks; /* and one more, so that the vocabulary's end has one */
} sampling;

static bool check_options(sampling *s, int ranks, sl_error *error) {
    const shardloss_problem *problem = &s->problem;
    int64_t width = s->sample.shard_classes;
    if (!(s->sample.rate > 0 && s->sample.rate <= 1))
        return sl_invalid(error, "the sample's rate is %g; it must be in (0, 1]", s->sample.rate);
    if (ranks > 1 && (problem->start == SHARDLOSS_RANK_ORDER || !problem->vocab_size))
        return sl_invalid(error, "on several ranks, sampling needs a start and a vocab_size");
    s->start = problem->start == SHARDLOSS_RANK_ORDER ? 0 : problem->start;
    s->vocabulary = problem->vocab_size ? problem->vocab_size : width;
    return (s->start >= 0 && s->start <= LARGEST_VOCABULARY && width >= 0 &&
            width <= LARGEST_VOCABULARY && s->vocabulary >= 1 &&
            s->vocabulary <= LARGEST_VOCABULARY) ||
           sl_invalid(error, "sampling needs a start and shard_classes from 0, and a vocab_size "
                             "from 1, none above 2^32");
}

static bool check_list(const sl_tensor *list, const char *name, DLDataTypeCode code, bool any_width,
                       int64_t elements, sl_error *error) {
    bool fits =
        list->type.code == code && (list->type.bits == 64 || (any_width && list->type.bits == 32));
    if (!list->name || !fits || list->elements != elements)
        return sl_invalid(error, "sampling needs %s of %" PRId64 " numbers in %s", name, elements,
                          code == kDLInt ? "int64"
                          : any_width    ? "f32 or f64"
                                         : "f64");
    return sl_check_packed(list, error);
}

static bool read_tensors(sampling *s, const sl_device *device, sl_error *error) {
    static const char *const names[] = {"labels", "class_weights", "the sample's weight_rows",
                                        "the sample's labels", "the sample's class_weights"};
    const DLTensor *given[] = {s->problem.labels, s->problem.class_weights, s->sample.weight_rows,
                               s->sample.labels, s->sample.class_weights};
    for (int i = 0; i < TENSORS; i++) {
        sl_tensor *list = &s->tensors[i].given;
        bool is_weights = i == CLASS_WEIGHTS || i == NEW_WEIGHTS;
        if (!sl_tensor_read(device, given[i], names[i], list, error))
            return false;
        int64_t elements = is_weights      ? s->vocabulary
                           : i == NEW_ROWS ? s->sample.shard_classes
                                           : s->tensors[LABELS].given.elements;
        if ((!is_weights || given[CLASS_WEIGHTS]) &&
            !check_list(list, names[i], is_weights ? kDLFloat : kDLInt, i == CLASS_WEIGHTS,
                        elements, error))
            return false;
        for (int other = 0; i >= NEW_ROWS && other < i; other++)
            if (sl_may_overlap(list, &s->tensors[other].given))
                return sl_invalid(error, "%s overlaps %s", names[i], names[other]);
    }
    return true;
}

static bool choose_labels(const sampling *s, sl_error *error) {
    const sl_tensor *list = &s->tensors[LABELS].near;
    const int64_t *labels = (const int64_t *)list->host;
    for (int64_t i = 0; i < list->elements; i++) {
        if (labels[i] == s->problem.ignore_index)
            continue;
        if (labels[i] < 0 || labels[i] >= s->vocabulary)
            return sl_invalid(error,
                              "labels: entry %" PRId64 " has label %" PRId64
                              ", outside the vocabulary of %" PRId64 " classes",
                              i, labels[i], s->vocabulary);
        s->blocks[labels[i] / BLOCK].chosen |= UINT64_C(1) << labels[i] % BLOCK;
    }
    return true;
}

/* SplitMix64. A resumed run must draw what it would have drawn, so this never changes. */
static uint64_t draw(uint64_t key, uint64_t number) {
    uint64_t x = key + (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

/* Returns how many classes are chosen in all. */
static int64_t choose_others(const sampling *s) {
    uint64_t key = draw(draw(s->sample.seed, 0), s->sample.step);
    uint64_t threshold = (uint64_t)(s->sample.rate * 0x1p53);
    int64_t total = 0;
    for (int64_t first = 0; first <= s->vocabulary; first += BLOCK) {
        block *b = &s->blocks[first / BLOCK];
        uint64_t chosen = b->chosen;
        for (int64_t i = 0, count = sl_min(BLOCK, s->vocabulary - first); i < count; i++)
            chosen |= (uint64_t)(draw(key, first + i) >> 11 < threshold) << i;
        *b = (block){chosen, total};
        total += __builtin_popcountll(chosen);
    }
    return total;
}

static int64_t chosen_before(const sampling *s, int64_t class) {
    const block *b = &s->blocks[class / BLOCK];
    return b->before + __builtin_popcountll(b->chosen & ((UINT64_C(1) << class % BLOCK) - 1));
}

static void write_lists(const sampling *s) {
    const sl_tensor *weights = &s->tensors[CLASS_WEIGHTS].near, *list = &s->tensors[LABELS].near;
    const int64_t *labels = (const int64_t *)list->host;
    int64_t *new_labels = (int64_t *)s->tensors[NEW_LABELS].near.host;
    int64_t *rows = (int64_t *)s->tensors[NEW_ROWS].near.host;
    double *new_weights = (double *)s->tensors[NEW_WEIGHTS].near.host;
    for (int64_t i = 0; i < list->elements; i++)
        new_labels[i] =
            labels[i] == s->problem.ignore_index ? IGNORED : chosen_before(s, labels[i]);
    for (int64_t first = 0; first < s->vocabulary; first += BLOCK)
        for (uint64_t left = s->blocks[first / BLOCK].chosen; left; left &= left - 1) {
            int64_t class = first + __builtin_ctzll(left);
            if (class >= s->start && class - s->start < s->sample.shard_classes)
                *rows++ = class - s->start;
            if (weights->name)
                *new_weights++ = weights->element_bytes == sizeof(float)
                                     ? ((const float *)weights->host)[class]
                                     : ((const double *)weights->host)[class];
        }
}

static bool take_sample(sampling *s, const sl_reach *reach) {
    int64_t bytes = (s->vocabulary / BLOCK + 1) * (int64_t)sizeof(block);
    s->blocks = sl_place_address(sl_reserve_room(reach, SL_ROOM_PICKS, bytes));
    for (int i = 0; i < TENSORS; i++)
        sl_stage(reach, &s->tensors[i], i, i < NEW_ROWS);
    sl_await_queue(reach);
    if (sl_algebra_failed(&reach->algebra))
        return false;
    memset(s->blocks, 0, bytes);
    if (!choose_labels(s, reach->algebra.error))
        return false;
    s->sample.vocab_size = choose_others(s);
    if (s->sample.vocab_size == 0) { /* a problem needs a class, even if all rows are ignored */
        s->blocks[0].chosen = 1;
        s->sample.vocab_size = choose_others(s);
    }
    s->sample.start = chosen_before(s, sl_min(s->start, s->vocabulary));
    s->sample.count = chosen_before(s, sl_min(s->start + s->sample.shard_classes, s->vocabulary)) -
                      s->sample.start;
    write_lists(s);
    for (int i = NEW_ROWS; i < TENSORS; i++)
        sl_write_back(reach, &s->tensors[i]);
    return !sl_algebra_failed(&reach->algebra);
}

shardloss_status shardloss_sample_classes(shardloss_context *context,
                                          const shardloss_problem *problem,
                                          shardloss_sample *sample) {
    if (!sl_usable(context))
        return SHARDLOSS_INVALID_ARGUMENT;
    sl_error *error = sl_begin_local(context);
    sampling s = {.problem = SHARDLOSS_PROBLEM_INIT, .sample = SHARDLOSS_SAMPLE_INIT};
    sl_reach reach;
    if (sl_read_struct(&s.problem, sizeof s.problem, problem, "shardloss_problem", error) &&
        sl_read_struct(&s.sample, sizeof s.sample, sample, "shardloss_sample", error) &&
        check_options(&s, context->group.ranks, error) &&
        read_tensors(&s, &context->device, error) && sl_reach_open(&reach, context, true) &&
        take_sample(&s, &reach))
        sl_write_struct(sample, &s.sample);
    return error->status;
}
