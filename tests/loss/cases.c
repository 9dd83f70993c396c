/* Inputs that broke other implementations, and the edges of the mathematics. Each is checked
 * against the reference, and against a figure worked out apart from it. */
#include <math.h>

#include "trial.h"

#define LIST(...) ((double[]){__VA_ARGS__})

static trial *split_at(const batch *b, int64_t columns, int64_t cut) {
    return trial_new(b, (placement){.shard = cut_shard(columns, cut)});
}

/* The loss and gradient, with the classes before `cut` on the first rank. */
static trial *run(const batch *b, int64_t cut) {
    trial *t = split_at(b, b->vocab, cut);
    trial_run(t, LOSS_GRAD);
    return t;
}

static void expect_loss(const trial *t, double loss) {
    expect_near("loss", 0, t->results.loss, loss, 1e-5);
}

/* `want` spans all ranks' columns. */
static void expect_row(const trial *t, int64_t row, const double *want, double bound) {
    for (int64_t j = 0; j < t->output->columns; j++)
        expect_near("column", j, tensor_get(t->output, row, j), want[t->placement.shard.start + j],
                    bound);
}

static void gradient_reaches_the_rank_without_the_label(void) {
    trial *t = run(batch_new(1, 4, NULL, LIST(0)), 2);
    expect_loss(t, 1.386294);
    expect_row(t, 0, LIST(-.75, .25, .25, .25), 1e-6);
}

static void ignored_rows_are_left_out_of_the_mean(void) {
    trial *t = run(batch_new(2, 2, NULL, LIST(0, -100)), 1);
    expect_loss(t, 0.693147);
    expect_row(t, 1, LIST(0, 0), 0);
}

static void ignore_index_may_lie_inside_or_past_the_vocabulary(void) {
    for (int ignored = 1; ignored <= 10; ignored += 9) {
        batch *b = batch_new(3, 5, NULL, LIST(ignored, 3, ignored));
        b->options.ignore_index = ignored;
        trial *t = run(b, 3);
        expect_loss(t, 1.609438);
        expect_true(t->results.count == 1);
        expect_row(t, 2, LIST(0, 0, 0, 0, 0), 0);
    }
}

static void every_row_ignored(void) {
    trial *t = run(batch_new(2, 2, LIST(1, NAN, INFINITY, 4), LIST(-100, -100)), 1);
    expect_true(t->results.loss == 0 && t->results.count == 0);
    expect_row(t, 0, LIST(0, 0), 0);
}

static void no_rows(void) {
    batch *b = batch_new(0, 40, NULL, LIST(0));
    for (operation op = FORWARD; op <= LOG_SOFTMAX; op++) {
        trial *t = split_at(b, 40, 7);
        trial_run(t, op == BACKWARD ? FORWARD : op);
        trial_run(t, op);
        expect_true(t->results.loss == 0 && t->results.count == 0);
    }
}

static void rows_of_no_weight(void) {
    batch *b = batch_new(2, 2, NULL, LIST(0, 1));
    b->row_weights = LIST(0, 0);
    trial *t = run(b, 1);
    expect_true(t->results.loss == 0 && t->results.count == 2);
    expect_row(t, 0, LIST(0, 0), 0);
}

static void label_that_no_rank_owns(void) {
    static const struct {
        double label;
        const char *words;
    } labels[] = {{6, "row 2|6"}, {-4, "row 2|-4"}, {0x1p32 + 1, "row 2|4294967297"}};
    for (size_t i = 0; i < COUNT(labels); i++) {
        /* The two columns of padding are no classes either. */
        batch *b = batch_new(3, 6, NULL, LIST(0, 1, labels[i].label));
        trial *t = trial_new(b, (placement){.shard = cut_shard(8, 4), .in_place = true});
        trial_refused(t, LOSS_GRAD, labels[i].words);
    }
}

static void padding_is_no_class(void) {
    trial *t = split_at(batch_new(1, 3, NULL, LIST(0)), 4, 2);
    expect_true(world_rank() < world_ranks() - 1 ||
                tensor_get(t->logits, 0, t->logits->columns - 1) == 99);
    trial_run(t, LOSS_GRAD);
    expect_loss(t, 1.098612);
    expect_row(t, 0, LIST(-2. / 3, 1. / 3, 1. / 3, 0), 1e-6);
}

static void uneven_shards(void) {
    for (int label = 0; label < 5; label++)
        expect_loss(run(batch_new(1, 5, NULL, LIST(label)), 3), 1.609438);
}

static void width_that_nothing_divides(void) {
    expect_loss(run(batch_new(1, 129, NULL, LIST(128)), 0), 4.859812);
    expect_loss(run(batch_new(1, 129, NULL, LIST(128)), 64), 4.859812);
}

static void vocabulary_size_may_be_left_out(void) {
    trial *t = split_at(batch_new(1, 5, NULL, LIST(4)), 5, 3);
    t->problem.start = SHARDLOSS_RANK_ORDER;
    t->problem.vocab_size = 0;
    trial_run(t, LOSS_GRAD);
    expect_loss(t, 1.609438);
}

static void masked_shard_or_first_block(void) {
    trial *t = run(batch_new(1, 4, LIST(-INFINITY, -INFINITY, 0, 0), LIST(2)), 2);
    expect_loss(t, 0.693147);
    expect_row(t, 0, LIST(0, 0, -.5, .5), 1e-6);
    batch *wide = batch_new(1, 5000, NULL, LIST(4999));
    for (int j = 0; j < 4998; j++)
        wide->logits[j] = -INFINITY;
    expect_loss(run(wide, 1000), 0.693147);
}

static void max_and_log_sum_stay_apart(void) {
    trial *t = run(batch_new(1, 2, LIST(1e8, 1e8), LIST(0)), 1);
    expect_loss(t, 0.693147);
    expect_row(t, 0, LIST(-.5, .5), 1e-6);
}

static void max_is_not_clamped(void) {
    static const double levels[] = {-300, -0x1p127, 0x1p127};
    for (size_t i = 0; i < COUNT(levels); i++) {
        double x = levels[i];
        expect_loss(run(batch_new(1, 4, LIST(x, x, x, x), LIST(0)), 2), 1.386294);
    }
}

/* A peak that the search for the max missed would overflow. */
static void max_of_16_bit_logits_of_either_sign(void) {
    enum { ROWS = 12, VOCAB = 1503 };
    const double peaks[] = {-256, -0.0, 256}, rests[] = {-8192, -512};
    for (int is_half = 0; is_half < 2; is_half++) {
        batch *b = batch_new(ROWS, VOCAB, NULL, (double[ROWS]){0});
        b->type = b->dense_type = is_half ? F16 : BF16;
        for (int row = 0; row < ROWS; row++) {
            int label = row * 137 % VOCAB;
            for (int j = 0; j < VOCAB; j++)
                b->logits[row * VOCAB + j] = j == label ? peaks[row % 3] : rests[j / 5 % 2];
            b->labels[row] = label;
        }
        expect_true(run(b, 700)->results.loss == 0);
    }
}

static void long_sums_are_blocked(void) {
    batch *b = batch_new(1, 1000000, NULL, LIST(0));
    for (int j = 1; j < b->vocab; j++)
        b->logits[j] = -12.5;
    expect_loss(run(b, 999000), log(1 + 999999 * exp(-12.5)));
}

static void gradient_is_rounded_once(void) {
    batch *b = batch_new(1, 2, LIST(8, 0), LIST(0));
    b->type = BF16;
    b->d_loss = 1000;
    double rounded = round_to(BF16, 0.33535);
    expect_row(run(b, 1), 0, LIST(-rounded, rounded), 0);
}

static void upstream_gradient_is_per_row(void) {
    batch *b = batch_new(2, 2, NULL, LIST(0, 0));
    b->d_loss = 0;
    b->d_row_loss = LIST(0, 2);
    trial *t = run(b, 1);
    expect_row(t, 0, LIST(0, 0), 0);
    expect_row(t, 1, LIST(-1, 1), 1e-6);
}

static void upstream_gradient_of_stride_zero(void) {
    batch *b = batch_new(3, 2, NULL, LIST(0, 0, 1));
    b->d_loss = 0;
    b->d_row_loss = LIST(4, 4, 4);
    trial *t = split_at(b, 2, 1);
    layout broadcast = {.strides = (int64_t[]){0}};
    t->upstream.row_loss =
        dl(tensor_from(F32, (dimensions){1, {3}, NO_AXIS}, broadcast, b->d_row_loss));
    trial_run(t, LOSS_GRAD);
    expect_row(t, 2, LIST(2, -2), 1e-6);
}

static void null_upstream_means_one(void) {
    trial *t = split_at(batch_new(1, 2, NULL, LIST(0)), 2, 1);
    expect_ok(t->context, shardloss_loss_grad(t->context, &t->problem, NULL, NULL, dl(t->output)));
    expect_row(t, 0, LIST(-.5, .5), 1e-6);
}

/* trial_run checks that the gaps, which hold NaN, and a separate output's input are untouched. */
static void every_stride_counts(void) {
    rng random = {1};
    batch *b = draw_batch(&random, (recipe){F32, F32, LABEL}, (dimensions){2, {7, 301}, 1});
    shard mine = even_shard(b->vocab);
    const int64_t strides[][2] = {
        {mine.columns + 3, 1}, {1, b->rows}, {-mine.columns, 1}, {301, -1}};
    for (size_t i = 0; i < 2 * COUNT(strides); i++) {
        placement where = {mine, PLAIN_CONTEXT, {.strides = strides[i / 2]}, .in_place = i % 2};
        trial_run(trial_new(b, where), LOSS_GRAD);
    }
}

static void parts_of_a_mean_add_up(void) {
    batch *first = batch_new(1, 2, NULL, LIST(0)), *rest = batch_new(3, 4, NULL, LIST(0, 1, 3));
    first->options.denominator = rest->options.denominator = 4;
    double total = run(first, 1)->results.loss;
    total += run(rest, 2)->results.loss;
    expect_near("total", 0, total, 1.213008, 1e-5);
}

static void smoothing_spans_the_vocabulary(void) {
    batch *b = batch_new(1, 4, LIST(0, 1, 2, 3), LIST(3));
    b->options.label_smoothing = 0.1;
    expect_loss(run(b, 2), 0.590190);
    b->options.smoothing_spares_label = 1;
    expect_loss(run(b, 2), 0.640190);
}

static void no_logarithm_of_an_underflow(void) {
    batch *b = batch_new(1, 2, LIST(0, -200), LIST(0));
    b->options.label_smoothing = 0.1;
    expect_loss(run(b, 1), 10.0);
}

static void entropy_skips_masks(void) {
    batch *b = batch_new(1, 3, LIST(0, 0, -INFINITY), LIST(0));
    b->wants_entropy = b->wants_argmax = true;
    b->d_loss = 0;
    b->d_entropy = LIST(1);
    trial *t = run(b, 2);
    expect_near("entropy", 0, tensor_get(t->rows[ROW_ENTROPY], 0, 0), 0.693147, 1e-5);
    expect_row(t, 0, LIST(0, 0, 0), 1e-6);
}

static void label_weights_need_not_sum_to_one(void) {
    batch *b = batch_new(1, 4, NULL, NULL);
    b->labels_per_row = 2;
    b->labels = LIST(0, 3);
    b->label_weights = LIST(2, 1);
    trial *t = run(b, 2);
    expect_loss(t, 4.158883);
    expect_row(t, 0, LIST(-1.25, .75, .75, -.25), 1e-6);
}

static void accuracy_without_argmax(void) {
    batch *b = batch_new(3, 4, LIST(0, 7, 7, 0, 0, 7, 7, 0, 0, 0, 0, 1), LIST(1, 2, 3));
    b->wants_entropy = true;
    trial *t = split_at(b, 4, 2);
    t->results.want_accuracy = 1;
    trial_run(t, LOSS_GRAD);
    expect_true(t->results.correct == 2);
}

/* Rows 0 to 2 get NaN, 3 to 5 +inf, first, midway and last; row 6 is all masks; row 7 is sound. */
static batch *broken_rows(DLDataType type, int64_t vocab, bool labelled) {
    batch *b = batch_new(8, vocab, NULL, labelled ? LIST(1, 1, 1, 1, 1, 1, 1, 1) : NULL);
    b->type = b->dense_type = type;
    for (int row = 0; row < 6; row++)
        b->logits[row * vocab + row % 3 * (vocab - 1) / 2] = row < 3 ? NAN : INFINITY;
    for (int j = 0; j < vocab; j++)
        b->logits[6 * vocab + j] = -INFINITY;
    return b;
}

static void broken_rows_give_nan_on_every_rank(void) {
    const DLDataType types[] = {F32, BF16, F16, F64};
    for (size_t i = 0; i < COUNT(types); i++)
        for (int64_t vocab = 5; vocab < 2000; vocab += 1498) {
            describe("type %zu, %lld classes", i, (long long)vocab);
            trial *t = run(broken_rows(types[i], vocab, true), vocab / 2);
            for (int row = 0; row < 8; row++)
                expect_near("row", row, tensor_get(t->rows[ROW_LOSS], row, 0),
                            row < 7 ? NAN : log((double)vocab), 1e-5);
        }
}

static void softcap_hides_no_broken_row(void) {
    batch *b = broken_rows(F32, 1503, true);
    b->options.softcap = 30;
    expect_true(isnan(run(b, 700)->results.loss));
}

static void broken_rows_have_no_best_class(void) {
    batch *b = broken_rows(F32, 1503, true);
    b->wants_entropy = b->wants_argmax = true;
    expect_true(tensor_get(run(b, 700)->rows[ROW_ARGMAX], 0, 0) == -1);
    trial *t = split_at(broken_rows(F32, 1503, false), 1503, 700);
    trial_ask_top(t, 3);
    trial_run(t, TOPK);
    expect_true(tensor_get(t->top_classes, 0, 2) == -1 && tensor_get(t->top_classes, 7, 2) == 2);
}

static void target_on_a_mask_gives_infinity(void) {
    batch *b = batch_new(1, 4, LIST(0, 0, 0, -INFINITY), LIST(3));
    expect_loss(run(b, 2), INFINITY);
    b->labels[0] = 0;
    b->options.label_smoothing = 0.1;
    expect_loss(run(b, 2), INFINITY);
}

static batch *drawn(DLDataType type, unsigned features, int64_t rows, int64_t vocab) {
    rng random = {7};
    return draw_batch(&random, (recipe){type, type, features}, (dimensions){2, {rows, vocab}, 1});
}

static void top_classes_labels_and_log_softmax_have_the_same_bits(void) {
    enum { ROWS = 40, K = 20 };
    for (int variant = 0; variant < 4; variant++) {
        batch *b = drawn(F32, variant == 3 ? SOFTCAP : 0, ROWS, variant == 2 ? 40 : 3001);
        b->number_type = F32;
        b->options.temperature = variant ? 0.7 : 1;
        trial *all = split_at(b, b->vocab, b->vocab / 3),
              *top = split_at(b, b->vocab, b->vocab / 3);
        trial_run(all, LOG_SOFTMAX);
        trial_ask_top(top, K);
        trial_run(top, TOPK);
        b->labels = scratch(ROWS, sizeof *b->labels);
        for (int row = 0; row < ROWS; row++)
            b->labels[row] = tensor_get(top->top_classes, row, K - 1);
        trial *labelled = run(b, b->vocab / 3);
        for (int i = 0; i < ROWS * K; i++) {
            double value = tensor_get(top->top_log_probs, i / K, i % K);
            int64_t j =
                (int64_t)tensor_get(top->top_classes, i / K, i % K) - all->placement.shard.start;
            if (j >= 0 && j < all->output->columns)
                expect_near("log-softmax", i, tensor_get(all->output, i / K, j), value, 0);
            if (i % K == K - 1)
                expect_near("log_probs", i, tensor_get(labelled->rows[LOG_PROBS], i / K, 0), value,
                            0);
        }
    }
}

static void divergence_is_zero_for_equal_logits_and_never_negative(void) {
    static const unsigned kinds[] = {FORWARD_KL, REVERSE_KL, JENSEN_SHANNON};
    for (size_t i = 0; i < 2 * COUNT(kinds); i++) {
        batch *b = drawn(F32, kinds[i / 2], 30, i % 2 ? 5003 : 2);
        b->options.temperature = 0.7;
        for (int64_t at = 0; at < b->rows * b->vocab; at++)
            b->teacher[at] = round_to(F32, b->logits[at] * (at / b->vocab % 2 ? 1 + 1e-6 : 1));
        trial *t = run(b, b->vocab / 2);
        for (int row = 0; row < b->rows; row++) {
            double loss = tensor_get(t->rows[ROW_LOSS], row, 0);
            expect(row % 2 ? loss >= 0 : loss == 0, "kind %zu: row %d has %g", i / 2, row, loss);
        }
    }
}

static void jensen_shannon_of_disjoint_rows_and_at_its_ends(void) {
    batch *b = batch_new(1, 2, LIST(0, -INFINITY), NULL);
    b->teacher = LIST(-INFINITY, 0);
    b->options.divergence = SHARDLOSS_JENSEN_SHANNON;
    expect_loss(run(b, 1), log(2));
    b->logits = LIST(0, 0);
    b->teacher = LIST(0, 1);
    b->options.beta = 0;
    expect_loss(run(b, 1), 0.110944);
    b->options.beta = 1;
    expect_loss(run(b, 1), 0.120115);
}

static void options_at_the_ends_of_their_range(void) {
    batch *b = drawn(F32, LABEL, 9, 700);
    b->options.softcap = 1e12;
    run(b, 300);
    b->options.temperature = 1e12;
    b->options.logit_scale = 1e-12;
    run(b, 300);
    b->options.softcap = 0;
    b->options.temperature = 1e-12;
    run(b, 300);
}

/* At a cosine of 1 the label is nearly all of the sum. */
static void margin_at_the_ends_and_past_pi(void) {
    batch *b = batch_new(3, 2, LIST(1, 0, -1, 0, -0.875, 0), LIST(0, 0, 0));
    b->options.margin[1] = 0.75;
    b->options.logit_scale = 64;
    trial *t = run(b, 1);
    const double logits[] = {cos(0.75), cos(0.75) - 2, -cos(acos(-0.875) + 0.75) - 2};
    for (int row = 0; row < 3; row++)
        expect_near("row", row, tensor_get(t->rows[ROW_LOSS], row, 0),
                    log1p(exp(-64 * logits[row])), 1e-4);
}

int main(int argc, char **argv) {
    const test tests[] = {
        TEST(gradient_reaches_the_rank_without_the_label),
        TEST(ignored_rows_are_left_out_of_the_mean),
        TEST(ignore_index_may_lie_inside_or_past_the_vocabulary),
        TEST(every_row_ignored),
        TEST(no_rows),
        TEST(rows_of_no_weight),
        TEST(label_that_no_rank_owns),
        TEST(padding_is_no_class),
        TEST(uneven_shards),
        TEST(width_that_nothing_divides),
        TEST(vocabulary_size_may_be_left_out),
        TEST(masked_shard_or_first_block),
        TEST(max_and_log_sum_stay_apart),
        TEST(max_is_not_clamped),
        TEST(max_of_16_bit_logits_of_either_sign),
        TEST(long_sums_are_blocked),
        TEST(gradient_is_rounded_once),
        TEST(upstream_gradient_is_per_row),
        TEST(upstream_gradient_of_stride_zero),
        TEST(null_upstream_means_one),
        TEST(every_stride_counts),
        TEST(parts_of_a_mean_add_up),
        TEST(smoothing_spans_the_vocabulary),
        TEST(no_logarithm_of_an_underflow),
        TEST(entropy_skips_masks),
        TEST(label_weights_need_not_sum_to_one),
        TEST(accuracy_without_argmax),
        TEST(broken_rows_give_nan_on_every_rank),
        TEST(softcap_hides_no_broken_row),
        TEST(broken_rows_have_no_best_class),
        TEST(target_on_a_mask_gives_infinity),
        TEST(top_classes_labels_and_log_softmax_have_the_same_bits),
        TEST(divergence_is_zero_for_equal_logits_and_never_negative),
        TEST(jensen_shannon_of_disjoint_rows_and_at_its_ends),
        TEST(options_at_the_ends_of_their_range),
        TEST(margin_at_the_ends_and_past_pi),
    };
    return run_in_both_shapes(argc, argv, tests, COUNT(tests));
}
