/* Bad input, on every rank or on one, and ranks that disagree: all get the same refusal, nothing
 * is written, and the context still works. */
#include <math.h>

#include "trial.h"

/* More rows than the first message carries, so that a late check would show. */
enum { ROWS = 600, VOCAB = 50 };

static batch *sound_batch(int64_t rows) {
    batch *b = batch_new(rows, VOCAB, NULL, NULL);
    b->labels = scratch(rows, sizeof *b->labels);
    for (int64_t row = 0; row < rows; row++)
        b->labels[row] = (double)(row % VOCAB);
    return b;
}

static trial *in_place(const batch *b) {
    return trial_new(b, (placement){.shard = even_shard(VOCAB), .in_place = true});
}

static bool is_last_rank(void) {
    return world_rank() == world_ranks() - 1;
}

static DLTensor *list(DLDataType type, int64_t length, double value, double last) {
    tensor *t = tensor_new(type, (dimensions){1, {length}, NO_AXIS}, (layout){0});
    for (int64_t i = 0; i < length; i++)
        tensor_set(t, i, 0, i == length - 1 ? last : value);
    return dl(t);
}

static DLTensor *like_logits(const trial *t) {
    return dl(trial_dense(t, F32, t->batch->logits));
}

/* A copy of a tensor's description, to spoil. */
static DLTensor *view(const DLTensor *original) {
    DLTensor *copy = scratch(1, sizeof *copy);
    *copy = *original;
    return copy;
}

static DLTensor *spoiled_logits(trial *t) {
    DLTensor *copy = view(t->problem.logits);
    t->problem.logits = copy;
    return copy;
}

static trial *prepare(operation op) {
    batch *b = sound_batch(ROWS);
    if (op >= SOFTMAX_BACKWARD) {
        b->labels = NULL;
        b->output_gradient = b->logits;
    }
    trial *t = in_place(b);
    if (op == TOPK)
        trial_ask_top(t, 3);
    if (op == BACKWARD)
        expect_ok(t->context, trial_call(t, FORWARD));
    return t;
}

static void expect_usable(void) {
    trial_run(in_place(sound_batch(3)), LOSS_GRAD);
    release_scratch();
}

/* Applies `change` to a sound trial `t` where `applies` holds, and expects these words. */
#define REFUSED_WHERE(applies, op, words, change)                                                  \
    do {                                                                                           \
        trial *t = prepare(op);                                                                    \
        describe("%s, where %s", #change, #applies);                                               \
        if (applies)                                                                               \
            (void)(change);                                                                        \
        trial_refused(t, op, words);                                                               \
        expect_usable();                                                                           \
    } while (0)

/* A backward call with saved records sends nothing, so its errors are each rank's own. */
#define REFUSED(op, words, change)                                                                 \
    for (int everywhere = (op) == BACKWARD; everywhere < 2; everywhere++)                          \
    REFUSED_WHERE(everywhere || is_last_rank(), op, words, change)

#define DISAGREED(op, words, change) REFUSED_WHERE(is_last_rank(), op, words, change)

static void bad_numbers(void) {
    static const double bad[] = {-0.1, NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < COUNT(bad); i++) {
        REFUSED(LOSS_GRAD, "smoothing", t->problem.label_smoothing = bad[i]);
        REFUSED(LOSS_GRAD, "scale", t->problem.logit_scale = bad[i]);
        REFUSED(LOSS_GRAD, "softcap", t->problem.softcap = bad[i]);
        REFUSED(LOSS_GRAD, "temperature", t->problem.temperature = bad[i]);
        REFUSED(LOSS_GRAD, "loss", t->problem.z_loss = bad[i]);
        REFUSED(LOSS_GRAD, "denominator", t->problem.denominator = bad[i]);
        REFUSED(LOSS_GRAD, "class|weight", t->problem.class_weights = list(F32, VOCAB, 1, bad[i]));
    }
    REFUSED(LOSS_GRAD, "smoothing", t->problem.label_smoothing = 1.01);
    REFUSED(LOSS_GRAD, "softcap|1e+12", t->problem.softcap = 1e38);
    REFUSED(LOSS_GRAD, "temperature|1e+12", t->problem.temperature = 1e37);
    REFUSED(LOSS_GRAD, "scale|1e-12", t->problem.logit_scale = 1e-30);
    REFUSED(LOSS_GRAD, "denominator|1e-30", t->problem.denominator = 1e-50);
    REFUSED(LOSS_GRAD, "class 49", t->problem.class_weights = list(F64, VOCAB, 1, 1e60));
    REFUSED(LOSS_GRAD, "margin", t->problem.margin[1] = INFINITY);
    REFUSED(LOSS_GRAD, "margin", t->problem.margin[2] = NAN);
    REFUSED(LOSS_GRAD, "margin", t->problem.margin[0] = 0);
    REFUSED(LOSS_GRAD, "beta", t->problem.beta = 1.5);
    REFUSED(LOSS_GRAD, "row 599|temperature 0",
            t->problem.row_temperatures = list(F32, ROWS, 1, 0));
    REFUSED(SOFTMAX, "scale", t->problem.logit_scale = 0);
    REFUSED(LOG_SOFTMAX, "temperature", t->problem.temperature = 0);
}

static void bad_choices(void) {
    REFUSED(LOSS_GRAD, "axis", t->problem.axis = 2);
    REFUSED(FORWARD, "axis", t->problem.axis = -3);
    REFUSED(LOSS_GRAD, "reduction", t->problem.reduction = 7);
    REFUSED(LOSS_GRAD, "divergence", t->problem.divergence = 7);
    REFUSED(BACKWARD, "content", t->problem.content = 7);
    REFUSED(LOSS_GRAD, "start", t->problem.start = -2);
    REFUSED(LOSS_GRAD, "", t->problem.start = INT64_MAX);
    REFUSED(LOSS_GRAD, "vocab", t->problem.vocab_size = -1);
    REFUSED(LOSS_GRAD, "", t->problem.vocab_size = VOCAB + 1);
    REFUSED(TOPK, "k", t->k = 0);
    REFUSED(TOPK, "k", t->k = -1);
    REFUSED(TOPK, "k", trial_ask_top(t, VOCAB + 1));
    REFUSED(TOPK, "", t->k = 4);
}

static void options_that_would_go_unused(void) {
    REFUSED(LOSS_GRAD, "denominator|sum",
            (t->problem.reduction = SHARDLOSS_SUM, t->problem.denominator = 100));
    REFUSED(LOSS_GRAD, "divergence|teacher", t->problem.divergence = SHARDLOSS_REVERSE_KL);
    REFUSED(LOSS_GRAD, "beta", (t->problem.teacher = like_logits(t), t->problem.beta = 0.1));
    REFUSED(LOSS_GRAD, "margin", (t->problem.teacher = like_logits(t), t->problem.margin[1] = 0.5));
    REFUSED(LOSS_GRAD, "margin",
            (t->problem.soft_targets = like_logits(t), t->problem.margin[2] = 0.5));
    REFUSED(LOSS_GRAD, "ignore_index",
            (t->problem.soft_targets = like_logits(t), t->problem.labels = NULL,
             t->problem.ignore_index = 0));
}

static void bad_structs(void) {
    REFUSED(LOSS_GRAD, "size", t->problem.size = 0);
    REFUSED(LOSS_GRAD, "size", t->results.size = 0);
    REFUSED(LOSS_GRAD, "size", t->upstream.size = 0);
    REFUSED(FORWARD, "saved", t->results.saved_size /= 4);
    REFUSED(BACKWARD, "saved", t->results.saved_size /= 4);
    REFUSED(BACKWARD, "saved", t->results.saved = scratch(t->results.saved_size, 1));
    trial *t = prepare(FORWARD);
    const shardloss_problem *problem = is_last_rank() ? NULL : &t->problem;
    expect_common_failure(t->context, shardloss_forward(t->context, problem, &t->results),
                          SHARDLOSS_INVALID_ARGUMENT, "problem");
    expect_true(shardloss_forward(NULL, &t->problem, &t->results) == SHARDLOSS_INVALID_ARGUMENT);
}

static void bad_logits(void) {
    REFUSED(LOSS_GRAD, "logits", t->problem.logits = NULL);
    REFUSED(FORWARD, "logits", spoiled_logits(t)->dtype = I32);
    REFUSED(FORWARD, "logits", spoiled_logits(t)->dtype.lanes = 4);
    REFUSED(FORWARD, "logits", spoiled_logits(t)->data = NULL);
    REFUSED(FORWARD, "logits", spoiled_logits(t)->shape = NULL);
    REFUSED(FORWARD, "", spoiled_logits(t)->ndim = 0);
    REFUSED(FORWARD, "logits|aligned", spoiled_logits(t)->byte_offset += 1);
    REFUSED(FORWARD, "logits|device", spoiled_logits(t)->device.device_type = kDLMetal);
    static int64_t negative[] = {-1, 5}, huge[] = {INT64_MAX / 2, INT64_MAX / 2};
    REFUSED(FORWARD, "logits", spoiled_logits(t)->shape = negative);
    REFUSED(FORWARD, "logits", spoiled_logits(t)->shape = huge);
    REFUSED(FORWARD, "logits", spoiled_logits(t)->strides = huge);
}

static void bad_targets(void) {
    REFUSED(LOSS_GRAD, "599|50", t->problem.labels = list(I64, ROWS, 0, VOCAB));
    REFUSED(SOFTMAX, "599|-1", t->problem.labels = list(I32, ROWS, 0, -1));
    REFUSED(LOSS_GRAD, "labels", t->problem.labels = list(I64, ROWS - 1, 0, 0));
    REFUSED(LOSS_GRAD, "labels", t->problem.labels = list(F32, ROWS, 0, 0));
    REFUSED(LOSS_GRAD, "label|weights", t->problem.label_weights = list(F32, ROWS + 1, 1, 1));
    REFUSED(LOSS_GRAD, "class|weights", t->problem.class_weights = list(F32, VOCAB - 1, 1, 1));
    REFUSED(LOSS_GRAD, "row|weights", t->problem.row_weights = list(F32, ROWS + 1, 1, 1));
    REFUSED(LOSS_GRAD, "soft", t->problem.soft_targets = list(F32, ROWS, 1, 1));
    REFUSED(LOSS_GRAD, "teacher", t->problem.teacher = list(F32, ROWS, 1, 1));
    REFUSED(LOSS_GRAD, "teacher", t->problem.teacher = t->problem.soft_targets = like_logits(t));
    REFUSED(LOSS_GRAD, "smoothing",
            (t->problem.teacher = like_logits(t), t->problem.label_smoothing = 0.1));
    REFUSED(LOSS_GRAD, "label", t->problem.labels = NULL); /* log_probs are asked for */
    REFUSED(TOPK, "target", t->problem.labels = list(I64, ROWS, 0, 0));
    REFUSED(SOFTMAX_BACKWARD, "target", t->problem.labels = list(I64, ROWS, 0, 0));
}

/* The same memory as the logits, an element further on. */
static tensor *shifted_logits(const trial *t) {
    tensor *shifted = scratch(1, sizeof *shifted);
    shifted->dl = *t->problem.logits;
    shifted->dl.byte_offset += sizeof(float);
    return shifted;
}

static void bad_outputs(void) {
    static int64_t one_row[] = {0, 1};
    for (operation op = BACKWARD; op <= LOG_SOFTMAX_BACKWARD; op++)
        REFUSED(op, "", t->output = NULL);
    REFUSED(LOSS_GRAD, "type", t->output = trial_dense(t, BF16, NULL));
    REFUSED(SOFTMAX, "shape", (t->output = trial_dense(t, F32, NULL))->shape[0]--);
    REFUSED(SOFTMAX, "overlap", (t->output = trial_dense(t, F32, NULL))->dl.strides = one_row);
    REFUSED(LOSS_GRAD, "overlap", t->output = shifted_logits(t));
    REFUSED(LOSS_GRAD, "overlap", t->problem.soft_targets = dl(shifted_logits(t)));
    REFUSED(LOSS_GRAD, "overlap", t->results.lse->data = t->problem.logits->data);
    REFUSED(LOSS_GRAD, "overlap", t->results.lse = t->results.row_loss);
    REFUSED(LOSS_GRAD, "totals", t->results.totals = list(F64, 5, 0, 0));
    REFUSED(LOSS_GRAD, "row_loss", t->results.row_loss = list(F32, ROWS - 1, 0, 0));
    REFUSED(LOSS_GRAD, "row_loss", t->results.row_loss = list(BF16, ROWS, 0, 0));
    REFUSED(LOSS_GRAD, "argmax", t->results.argmax = list(I32, ROWS, 0, 0));
    REFUSED(TOPK, "classes", t->top_classes->dl.dtype = F64);
}

static void bad_gradients(void) {
    REFUSED(LOSS_GRAD, "row_loss", t->upstream.row_loss = list(F32, 2, 1, 1));
    REFUSED(LOSS_GRAD, "lse", t->upstream.lse = list(F32, ROWS + 1, 1, 1));
    REFUSED(BACKWARD, "entropy", t->upstream.entropy = list(F32, ROWS, 1, 1));
    REFUSED(SOFTMAX_BACKWARD, "gradient", t->output_gradient = NULL);
    REFUSED(LOG_SOFTMAX_BACKWARD, "gradient", t->output_gradient->shape[0]--);
    REFUSED(BACKWARD, "softcap", (t->problem.content = SHARDLOSS_SOFTMAX, t->problem.softcap = 30));
    REFUSED(
        BACKWARD, "saved",
        (t->problem.content = SHARDLOSS_SOFTMAX, t->problem.z_loss = 0.1, t->results.saved = NULL));
}

static void tensor_outside_its_buffer(void) {
    SKIP_ON_CUDA();
    placement where = {even_shard(VOCAB), CALLERS_QUEUE, .in_place = true};
    trial *t = trial_new(sound_batch(ROWS), where);
    t->logits->dl.byte_offset += is_last_rank() ? 4096 : 0;
    trial_refused(t, LOSS_GRAD, "logits|buffer");
}

static void ranks_disagree_on_values(void) {
    DISAGREED(LOSS_GRAD, "labels", t->problem.labels = list(I64, ROWS, 0, 0));
    DISAGREED(LOSS_GRAD, "disagree", t->problem.ignore_index = 3);
    DISAGREED(LOSS_GRAD, "disagree", t->problem.reduction = SHARDLOSS_SUM);
    DISAGREED(LOSS_GRAD, "disagree", t->problem.denominator = 5);
    DISAGREED(LOSS_GRAD, "disagree", t->problem.label_smoothing = 0.1);
    DISAGREED(LOSS_GRAD, "disagree", t->problem.z_loss = 1e-4);
    DISAGREED(LOSS_GRAD, "disagree", t->problem.logit_scale = 2);
    DISAGREED(LOSS_GRAD, "disagree", t->problem.temperature = 2);
    DISAGREED(LOSS_GRAD, "disagree", t->problem.softcap = 30);
    DISAGREED(LOSS_GRAD, "disagree", t->problem.class_weights = list(F32, VOCAB, 1, 2));
    DISAGREED(LOSS_GRAD, "disagree", t->problem.row_weights = list(F32, ROWS, 1, 2));
    DISAGREED(TOPK, "disagree", trial_ask_top(t, 4));
}

static void ranks_disagree_on_the_call(void) {
    static const int64_t rows[][2] = {{0, 4}, {4, 0}, {4, 5}, {4, 5000}};
    for (size_t i = 0; i < COUNT(rows); i++)
        trial_refused(in_place(sound_batch(rows[i][is_last_rank()])), LOSS_GRAD, "rows");
    batch *b = sound_batch(ROWS);
    trial_refused(in_place(b), is_last_rank() ? FORWARD : LOSS_GRAD, "disagree");
    b->type = is_last_rank() ? F64 : F32;
    trial_refused(in_place(b), LOSS_GRAD, "type");
    expect_usable();
}

static void shards_must_cover_the_vocabulary_once(void) {
    placement whole = {{0, VOCAB, false}, .in_place = true};
    trial_refused(trial_new(sound_batch(ROWS), whole), LOSS_GRAD, "shards");
    /* An overlap and a gap of one class each, so that the counts still add up. */
    DISAGREED(LOSS_GRAD, "shards", t->problem.start--);
    DISAGREED(LOSS_GRAD, "shards", t->problem.start++);
    DISAGREED(LOSS_GRAD, "vocab", t->problem.vocab_size++);
    DISAGREED(LOSS_GRAD, "order", t->problem.start = SHARDLOSS_RANK_ORDER);
}

int main(int argc, char **argv) {
    const test tests[] = {TEST(bad_numbers),
                          TEST(bad_choices),
                          TEST(options_that_would_go_unused),
                          TEST(bad_structs),
                          TEST(bad_logits),
                          TEST(bad_targets),
                          TEST(bad_outputs),
                          TEST(bad_gradients),
                          TEST(tensor_outside_its_buffer),
                          TEST_OF_RANKS(ranks_disagree_on_values),
                          TEST_OF_RANKS(ranks_disagree_on_the_call),
                          TEST_OF_RANKS(shards_must_cover_the_vocabulary_once)};
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}
